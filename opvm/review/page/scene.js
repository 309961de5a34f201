// From the page's state to the panes that the stage draws.

import { apply } from "./affine.js";
import { disputeBoxes } from "./dispute.js";
import { placings } from "./painting.js";
import { state } from "./state.js";

const CLASS_COLOURS = ["#ffd84d", "#ff8ad8", "#9dff6b", "#ff9d4d", "#c9a4ff", "#ffffff"];
const CAPTIONS = { visible: "Visible", thermal: "Thermal", blend: "Blend", swipe: "Visible | thermal", checker: "Checker", edges: "Thermal edges on visible" };
const FINDING_COLOUR = "#ff6b62";
const MOST_LABELS = 12; // more would hide the picture

function boxesOf({ boxes, objects_apart: objects = [] }) {
  const apart = new Set(objects.map(({ box }) => `${box}`)); // these are drawn as findings
  const colourOf = (label) => CLASS_COLOURS[state.classes.indexOf(label) % CLASS_COLOURS.length] ?? "#fff";
  return boxes.filter((box) => !apart.has(`${box}`)).map((box) => ({ box, colour: colourOf(box[0]), text: boxes.length <= MOST_LABELS && box[0], thin: boxes.length > MOST_LABELS }));
}

/** What sent the pair to review: a region that is not aligned, and each object in both of its places. */
function findingsOf({ misaligned_region: region, objects_apart: objects = [], width, height }) {
  const outlines = objects.flatMap(({ box, offset_px: [dx, dy], drawn_on }) => {
    const text = `${box[0]}: ${Math.hypot(dx, dy).toFixed(0)} px apart`;
    if (drawn_on === "both") return [{ box, colour: FINDING_COLOUR, text }]; // nothing tells which image it fits
    const sign = drawn_on === "rgb" ? 1 : -1;
    const shift = [(sign * dx) / width, (sign * dy) / height];
    const [label, cx, cy, w, h, corners] = box;
    const other = [label, cx + shift[0], cy + shift[1], w, h, corners?.map((value, place) => value + shift[place % 2])];
    const [visible, thermal] = sign > 0 ? [box, other] : [other, box];
    const isVisibleHigher = visible[2] <= thermal[2];
    return [
      { box: thermal, colour: FINDING_COLOUR, dashed: true, text: !isVisibleHigher && text },
      { box: visible, colour: FINDING_COLOUR, text: isVisibleHigher && text },
    ];
  });
  if (!region) return outlines;
  const [left, top, right, bottom] = region;
  const box = ["", (left + right) / 2, (top + bottom) / 2, right - left, bottom - top];
  return [{ box, colour: FINDING_COLOUR, dashed: true, text: "Not aligned here", textInside: true }, ...outlines];
}

function paneOf({ pair, pictures }, title) {
  const caption = [title, pictures.rgb ? CAPTIONS[state.mode] : pictures.preview ? "Preview" : "No picture"].filter(Boolean).join(": ");
  return { pair, pictures, caption, mode: state.mode, boxes: state.boxes ? [...boxesOf(pair), ...findingsOf(pair)] : [], ...pair.waiting };
}

export function panes() {
  const { shown, mend, measured } = state;
  if (!shown || state.sheet) return [];
  const isBeside = shown.keeper && !mend;
  const pane = { ...paneOf(shown, isBeside && "Duplicate"), ...(mend && { matrix: mend.matrix, pinned: mend.pinned }) };
  if (state.choice && state.boxes && !mend) pane.boxes = [...disputeBoxes(), ...findingsOf(shown.pair)];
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
