// From the page's state to the panes that the stage draws.

import { apply } from "./affine.js";
import { disputeBoxes } from "./dispute.js";
import { placings } from "./painting.js";
import { state } from "./state.js";

const CLASS_COLOURS = ["#ffd84d", "#ff8ad8", "#9dff6b", "#ff9d4d", "#c9a4ff", "#ffffff"];
const CAPTIONS = { visible: "Visible", thermal: "Thermal", blend: "Blend", swipe: "Visible | thermal", checker: "Checker", edges: "Thermal edges on visible" };
const MOST_LABELS = 12; // more would hide the picture

function boxesOf({ boxes }) {
  const colourOf = (label) => CLASS_COLOURS[state.classes.indexOf(label) % CLASS_COLOURS.length] ?? "#fff";
  return boxes.map((box) => ({ box, colour: colourOf(box[0]), text: boxes.length <= MOST_LABELS && box[0], thin: boxes.length > MOST_LABELS }));
}

function paneOf({ pair, pictures }, title) {
  const caption = [title, pictures.rgb ? CAPTIONS[state.mode] : pictures.preview ? "Preview" : "No picture"].filter(Boolean).join(": ");
  return { pair, pictures, caption, mode: state.mode, boxes: state.boxes ? boxesOf(pair) : [], ...pair.waiting };
}

export function panes() {
  const { shown, mend, measured } = state;
  if (!shown || state.sheet) return [];
  const isBeside = shown.keeper && !mend;
  const pane = { ...paneOf(shown, isBeside && "Duplicate"), ...(mend && { matrix: mend.matrix, pinned: mend.pinned }) };
  if (state.choice && state.boxes && !mend) pane.boxes = disputeBoxes();
  if (state.ties && measured?.points) pane.ties = measured;
  if (mend?.pointing) return [pointingPane(pane, "rgb"), pointingPane(pane, "ir")];
  return isBeside ? [pane, paneOf(shown.keeper, "Kept")] : [pane];
}

function pointingPane(pane, camera) {
  const { matches, half } = state.mend;
  const marks = [...matches, half].flatMap((match, place) => (match[camera] ? [{ at: apply(placings(pane)[camera], match[camera]), text: `${place + 1}` }] : []));
  const overlay = matches.length && state.mode !== "thermal" ? state.mode : "visible";
  const mode = camera === "ir" ? "thermal" : overlay;
  return { ...pane, camera, mode, marks, boxes: [], caption: CAPTIONS[mode] };
}
