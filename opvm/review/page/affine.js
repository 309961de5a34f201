// Corrections are [a, b, c, d, e, f]: x' = ax + by + c, y' = dx + ey + f, with pixel centres at whole numbers.

export const IDENTITY = [1, 0, 0, 0, 1, 0];

export const apply = ([a, b, c, d, e, f], [x, y]) => [a * x + b * y + c, d * x + e * y + f];

export function inverse([a, b, c, d, e, f]) {
  const det = a * e - b * d;
  return [e, -b, b * f - c * e, -d, a, c * d - a * f].map((value) => value / det);
}

/** `first`, and then `second`. */
export function chained(first, second) {
  const [a, b, , d, e] = second;
  const [c, f] = apply(second, [first[2], first[5]]);
  return [a * first[0] + b * first[3], a * first[1] + b * first[4], c, d * first[0] + e * first[3], d * first[1] + e * first[4], f];
}

export const shift = (x, y) => [1, 0, x, 0, 1, y];

export function turnAbout([x, y], scale, radians) {
  const [cos, sin] = [scale * Math.cos(radians), scale * Math.sin(radians)];
  return chained(chained(shift(-x, -y), [cos, -sin, 0, sin, cos, 0]), shift(x, y));
}

/** Least squares over [from, to] matches. It fits only what their number and spread can fix: a shift, then scale and roll, then all six. */
export function fitted(matches, side) {
  const mean = (end) => [0, 1].map((axis) => matches.reduce((sum, match) => sum + match[end][axis], 0) / matches.length);
  const [from, to] = [mean(0), mean(1)];
  const centred = matches.map(([p, q]) => [p[0] - from[0], p[1] - from[1], q[0] - to[0], q[1] - to[1]]);
  const sum = (i, j) => centred.reduce((total, row) => total + row[i] * row[j], 0);
  const [xx, xy, yy] = [sum(0, 0), sum(0, 1), sum(1, 1)];
  const [det, least] = [xx * yy - xy * xy, (side / 10) ** 2];
  let linear = IDENTITY;
  if (matches.length >= 5 && det / (xx + yy) > 4 * least) {
    const row = (axis) => [(sum(0, axis) * yy - sum(1, axis) * xy) / det, (sum(1, axis) * xx - sum(0, axis) * xy) / det, 0];
    linear = [...row(2), ...row(3)];
  } else if (xx + yy > least) {
    const [cos, sin] = [(sum(0, 2) + sum(1, 3)) / (xx + yy), (sum(0, 3) - sum(1, 2)) / (xx + yy)];
    linear = [cos, -sin, 0, sin, cos, 0];
  }
  return chained(chained(shift(-from[0], -from[1]), linear), shift(...to));
}
