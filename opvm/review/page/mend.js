// Mending a pair, and measuring its tie points. The correction takes the thermal picture to the visible one.

import { apply, chained, fitted, IDENTITY, inverse, shift, turnAbout } from "./affine.js";
import { ask } from "./api.js";
import { toast } from "./dom.js";
import { placings } from "./painting.js";
import { changed, state } from "./state.js";

let latest = 0;
let waiting;

/** Gives what was measured, or nothing if the pair or its correction changed meanwhile. */
export async function measure() {
  const { shown, mend } = state;
  if (!shown?.pictures.rgb) return;
  const turn = ++latest;
  const { measured, enlargement } = await ask("ties", { id: shown.pair.id, matrix: mend?.matrix ?? shown.pair.waiting?.matrix ?? IDENTITY });
  if (turn !== latest || shown !== state.shown) return;
  changed({ measured: { points: measured?.ties, error: measured?.error_px, best: measured?.best, enlargement } });
  return state.measured;
}

export function measureSoon() {
  latest++;
  clearTimeout(waiting);
  if (state.mend || state.ties) waiting = setTimeout(() => measure().catch((error) => toast(error.message, true)), 200);
}

export async function begin() {
  const { shown } = state;
  if (shown.pair.missing) throw new Error(shown.pair.missing);
  if (shown.pair.waiting) throw new Error("Its last mend is still being carried out. Undo that mend, or wait.");
  const { pinned } = await ask("pinned", { id: shown.pair.id });
  if (pinned === "both") throw new Error("Its boxes were drawn on both pictures, so neither may move. Accept it as it is, or reject it.");
  if (shown === state.shown) update({ pinned, matrix: IDENTITY, matches: [], half: {}, pointing: false });
}

function update(changes) {
  changed({ mend: { ...state.mend, ...changes }, measured: null });
  measureSoon();
}

/** `motion` is what the picture that may move does on the screen. */
function move(motion) {
  const { matrix, pinned } = state.mend;
  update({ matrix: pinned === "ir" ? chained(inverse(motion), matrix) : chained(matrix, motion) });
}

export const nudge = (x, y) => move(shift(x, y));
export const turn = (scale, degrees) => move(turnAbout([state.shown.pair.width / 2, state.shown.pair.height / 2], scale, (degrees * Math.PI) / 180));
export const togglePointing = () => changed({ mend: { ...state.mend, pointing: !state.mend.pointing, half: {} } });

export async function snap() {
  clearTimeout(waiting);
  const measured = state.measured ?? (await measure());
  if (!measured || !state.mend) return;
  if (!measured.best) throw new Error("No tie points match here. Bring the pictures closer first.");
  update({ matrix: measured.best });
}

export function pointAt(pane, point) {
  if (point[0] < 0 || point[1] < 0 || point[0] > pane.pair.width || point[1] > pane.pair.height) return;
  const half = { ...state.mend.half, [pane.camera]: apply(inverse(placings(pane)[pane.camera]), point) };
  if (half.rgb && half.ir) refit([...state.mend.matches, half]);
  else changed({ mend: { ...state.mend, half } });
}

export function stepBack() {
  const { matches, half } = state.mend;
  refit(half.rgb || half.ir ? matches : matches.slice(0, -1));
}

function refit(matches) {
  const matrix = matches.length ? fitted(matches.map(({ ir, rgb }) => [ir, rgb]), state.shown.pair.width) : IDENTITY;
  if (!(matrix[0] * matrix[4] - matrix[1] * matrix[3] > 0.01)) {
    changed({ mend: { ...state.mend, half: {} } });
    return toast("That point does not fit the others. Click it again.", true);
  }
  update({ matches, matrix, half: {} });
}
