// Drawing one pane. Its `left`, `top` and `scale` place the pair's outer corner and pixels on the screen.

import { apply, IDENTITY, inverse } from "./affine.js";
import { brightened, coloured } from "./pictures.js";
import { state } from "./state.js";

const SQUARES_ACROSS = 8;
const CAPTION_BOTTOM = 42;
export const RESIDUAL_GAIN = 5;

export const toScreen = (pane, [x, y]) => [pane.left + (x + 0.5) * pane.scale, pane.top + (y + 0.5) * pane.scale];
export const toPair = (pane, [x, y]) => [(x - pane.left) / pane.scale - 0.5, (y - pane.top) / pane.scale - 0.5];

/** Where each picture's pixels are drawn. The one that the boxes were drawn on stays put. */
export const placings = ({ matrix = IDENTITY, pinned }) => (pinned === "ir" ? { rgb: inverse(matrix), ir: IDENTITY } : { rgb: IDENTITY, ir: matrix });

export function paint(context, pane, swipe) {
  context.save();
  context.clip(rectangle(pane.x, 0, pane.width, pane.height));
  if (pane.pictures.rgb) {
    paintPictures(context, pane, swipe);
    for (const box of pane.boxes ?? []) paintBox(context, pane, box);
    if (pane.ties) paintTies(context, pane);
    for (const mark of pane.marks ?? []) paintMark(context, pane, mark);
  } else if (pane.pictures.preview) {
    const { preview } = pane.pictures;
    const scale = Math.min(pane.width / preview.width, 2);
    const [width, height] = [preview.width * scale, preview.height * scale];
    context.drawImage(preview, pane.x + (pane.width - width) / 2, (pane.height - height) / 2, width, height);
  }
  label(context, pane.caption, pane.x + 10, 10, "#e6eaf0", 13, 7);
  context.restore();
}

function rectangle(...sides) {
  const path = new Path2D();
  path.rect(...sides);
  return path;
}

function paintPictures(context, pane, swipe) {
  const { pictures, mode, left, top } = pane;
  const [width, height] = [pane.pair.width * pane.scale, pane.pair.height * pane.scale];
  const placed = placings(pane);
  const draw = (image, matrix, alpha = 1, within = rectangle(left, top, width, height)) => {
    const [a, b, , d, e] = matrix;
    context.save();
    context.clip(within);
    context.globalAlpha = alpha;
    context.transform(a, d, b, e, ...toScreen(pane, apply(matrix, [-0.5, -0.5])));
    context.drawImage(image, 0, 0, width, height);
    context.restore();
  };
  const thermal = (...rest) => draw(state.palette ? coloured(pictures) : pictures.ir, placed.ir, ...rest);
  if (mode === "thermal") return thermal();
  draw(state.brighten[pictures.light] ? brightened(pictures) : pictures.rgb, placed.rgb, mode === "edges" ? 0.85 : 1);
  if (mode === "edges") draw(pictures.edges, placed.ir, 0.75);
  if (mode === "blend") thermal(0.5);
  if (mode === "swipe") {
    const x = Math.min(Math.max(pane.x + swipe * pane.width, left), left + width);
    thermal(1, rectangle(x, top, left + width - x, height));
    context.fillStyle = "#fff";
    context.fillRect(x - 0.5, top, 1, height);
  }
  if (mode === "checker") {
    const [squares, side] = [new Path2D(), Math.max(width, height) / SQUARES_ACROSS];
    for (let row = 0; row * side < height; row++) {
      for (let column = 1 - (row % 2); column * side < width; column += 2) {
        squares.rect(left + column * side, top + row * side, Math.min(side, width - column * side), Math.min(side, height - row * side));
      }
    }
    thermal(1, squares);
  }
}

function paintBox(context, pane, { box: [, cx, cy, w, h, corners], colour, text, dashed, thin, textInside }) {
  const outline = corners ?? [cx - w / 2, cy - h / 2, cx + w / 2, cy - h / 2, cx + w / 2, cy + h / 2, cx - w / 2, cy + h / 2];
  const at = (x, y) => toScreen(pane, [x * pane.pair.width - 0.5, y * pane.pair.height - 0.5]);
  context.beginPath();
  for (let place = 0; place < 8; place += 2) context.lineTo(...at(outline[place], outline[place + 1]));
  context.closePath();
  stroke(context, colour, thin ? 1 : 2, dashed);
  const [x, y] = at(cx - w / 2, cy - h / 2);
  if (text) label(context, text, textInside ? x + 4 : x - 1, textInside ? Math.max(y + 4, CAPTION_BOTTOM) : y - 17, colour, textInside ? 13 : 11, 2);
}

function paintTies(context, pane) {
  const placed = placings(pane).ir;
  for (const [x, y, dx, dy] of pane.ties.points) {
    const off = Math.hypot(dx, dy) / pane.ties.enlargement;
    const [left, top] = toScreen(pane, apply(placed, [x, y]));
    context.beginPath();
    context.arc(left, top, 2, 0, 2 * Math.PI);
    context.moveTo(left, top);
    context.lineTo(left + dx * pane.scale * RESIDUAL_GAIN, top + dy * pane.scale * RESIDUAL_GAIN);
    stroke(context, off < 1 ? "#62f294" : off < 2 ? "#ffd35b" : "#ff6b62", 1.5);
  }
}

function paintMark(context, pane, { at, text }) {
  const [x, y] = toScreen(pane, at);
  context.beginPath();
  for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(x + 3 * dx, y + 3 * dy);
    context.lineTo(x + 10 * dx, y + 10 * dy);
  }
  stroke(context, "#ffe14d", 2);
  label(context, text, x + 8, y - 24, "#ffe14d", 12, 2);
}

/** With a dark rim, so that it shows on any ground. */
function stroke(context, colour, width, dashed = false) {
  for (const [style, lineWidth, dash] of [["#0009", width + 2, []], [colour, width, dashed ? [5, 4] : []]]) {
    Object.assign(context, { strokeStyle: style, lineWidth });
    context.setLineDash(dash);
    context.stroke();
  }
}

function label(context, text, x, y, colour, size, padding) {
  Object.assign(context, { font: `${size}px system-ui, sans-serif`, textBaseline: "middle", fillStyle: "#101318cc" });
  context.beginPath();
  context.roundRect(x, y, context.measureText(text).width + 2 * padding + 2, size + 2 * padding, 4);
  context.fill();
  context.fillStyle = colour;
  context.fillText(text, x + padding + 1, y + padding + size / 2 + 1);
}
