// The side panel: what is known of the pair, and what can be done with it.

import { apply } from "./affine.js";
import { button } from "./commands.js";
import { disputeSections } from "./dispute.js";
import { counted, element } from "./dom.js";
import { RESIDUAL_GAIN } from "./painting.js";
import { currentPair, isDropped, titleOf } from "./queue.js";
import { state } from "./state.js";

export const STATUS_NAMES = { kept: "Kept", review: "In review", rejected: "Rejected", duplicate: "Duplicate", low_quality: "Low quality" };

const ERROR_BASES = { "tie points": "From its own tie points.", rig: "From its rig's other frames.", "dark frames": "From the flight's dark frames." };

const section = (...children) => element("section", {}, ...children);
const soft = (text) => element("p", { class: "soft" }, text);
const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}`;

function errorFigures(title, thermal, output) {
  const figure = (value, unit) => element("div", {}, element("b", { class: thermal >= 2 ? "review" : null }, value?.toFixed(2) ?? "–"), element("small", {}, unit));
  return [element("h3", {}, title), element("div", { class: "figures" }, figure(thermal, "thermal px"), figure(output, "output px"))];
}

function errorSection({ error_px, error_output_px, error_basis, stored }) {
  if (error_px != null) return section(errorFigures("Estimated error", error_px, error_output_px), error_basis && soft(ERROR_BASES[error_basis]));
  return stored && section(element("h3", {}, "Estimated error"), element("p", {}, "Not measured"));
}

function objectsSection({ objects_apart }) {
  const line = ({ box, offset_px }) => element("p", {}, `${box[0]}: ${Math.hypot(...offset_px).toFixed(1)} px`);
  const key = objects_apart[0].drawn_on === "both" ? "Outlined in red. Flip to see them jump." : "Solid red in the visible image, dashed in the thermal one.";
  return section(element("h3", {}, "Objects that lie apart"), objects_apart.map(line), soft(key));
}

function measuredSection() {
  const { points, error, enlargement } = state.measured ?? {};
  const found = points ? `${counted(points.length, "tie point")}.${state.ties ? ` Lines are ${RESIDUAL_GAIN} times the residual.` : ""}` : "No tie points match here.";
  return section(errorFigures("Measured now", points && error / enlargement, error), soft(state.measured ? found : "Measuring…"));
}

function mendSections({ width, height }) {
  const { matrix, pinned, pointing, matches, half } = state.mend;
  const [x, y] = apply(matrix, [width / 2, height / 2]);
  const moves = `${(x - width / 2).toFixed(1)}, ${(y - height / 2).toFixed(1)} px · ${((Math.atan2(matrix[3], matrix[0]) * 180) / Math.PI).toFixed(1)}° · ×${Math.hypot(matrix[0], matrix[3]).toFixed(3)}`;
  const next = half.rgb ? "Now click the same spot in the thermal picture." : half.ir ? "Now click the same spot in the visible picture." : "Click a sharp spot in either picture. Three far apart are enough.";
  return [
    section(element("h3", {}, `Moving the ${pinned === "ir" ? "visible" : "thermal"} picture`), element("p", {}, moves), soft(pointing ? next : "Use the arrow keys, or drag with Shift.")),
    measuredSection(),
    section(button("points", "Click matching points"), button("snap", "Fit to the tie points"), button("stepBack", matches.length ? "Remove the last point" : "Start again")),
  ];
}

function circumstances(pair) {
  const rows = {
    Flight: pair.source,
    Video: pair.rgb_frame != null && pair.name,
    Time: pair.rgb_time_s?.toFixed(2).concat(" s"),
    Height: pair.height_m?.toFixed(0).concat(" m"),
    Light: pair.light,
    Verdict: pair.verdict && pair.verdict + (pair.tie_points === 0 ? ", no tie points" : ""),
    Split: pair.split,
    Boxes: pair.label_digest && pair.boxes && `${pair.boxes.length}`,
    Id: pair.id,
  };
  return element("dl", {}, Object.entries(rows).map(([name, value]) => value && [element("dt", {}, name), element("dd", {}, value)]));
}

function word({ by, action, at, note }) {
  const when = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return element("p", {}, `${by} ${action}ed it`, note && `: “${note}”`, element("br", {}), element("small", {}, when));
}

export function facts() {
  const pair = currentPair();
  if (!pair) return [];
  const title = element("div", { class: "line" }, element("h2", {}, titleOf(pair)), element("span", { class: `badge ${pair.status}` }, STATUS_NAMES[pair.status]));
  if (state.mend) return [title, mendSections(pair)];
  const warnings = [pair.missing, pair.problem && `The last change could not be carried out. ${pair.problem}`];
  return [
    section(title, pair.reason && soft(sentence(pair.reason))),
    warnings.map((text) => text && element("p", { class: "warning" }, text)),
    state.choice && disputeSections(),
    pair.objects_apart?.length && objectsSection(pair),
    !pair.waiting && errorSection(pair),
    state.ties && state.shown?.pictures.rgb && measuredSection(),
    pair.words.length && section(element("h3", {}, pair.disputed ? "Your decision settles this" : "Decisions"), pair.words.map(word)),
    circumstances(pair),
  ];
}

function mendActions() {
  const oninput = (event) => (state.reach = Math.min(Math.max(Math.round(event.target.value) || 1, 1), 100));
  const reach = element("input", { type: "number", min: 1, max: 100, value: state.reach, oninput });
  const neighbours = element("label", { class: "line soft wide" }, "Neighbours on each side", reach);
  return [button("save", "Save", "accept"), button("cancel", "Cancel"), button("saveAll", "Save for neighbours too", "wide"), neighbours];
}

export function actions() {
  const pair = currentPair();
  if (state.mend) return mendActions();
  if (!pair) return [button("back", "Back"), button("undo", "Undo")];
  const verdicts = isDropped(pair)
    ? [button("accept", "Restore", "accept"), button("skip", "Leave it")]
    : [button("accept", state.choice ? "Use these" : "Accept", "accept"), button("reject", "Reject", "reject")];
  if (state.sheet) return [verdicts, button("open", "Open"), button("undo", "Undo"), !isDropped(pair) && button("acceptAll", "Accept the rest", "wide")];
  return [verdicts, button("mend", "Mend"), button("undo", "Undo")];
}
