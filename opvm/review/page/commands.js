// Every action once: its keys, when it applies, and its words on the buttons and on the list of keys.

import { choose } from "./dispute.js";
import { $, element, toast } from "./dom.js";
import * as mend from "./mend.js";
import * as queue from "./queue.js";
import { fit, show, zoomBy } from "./stage.js";
import { changed, state } from "./state.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space", Escape: "Esc", Backspace: "⌫", PageUp: "PgUp", PageDown: "PgDn" };

const seen = () => !state.loading && Boolean(queue.currentPair());
const deciding = () => seen() && !state.mend;
const mending = () => seen() && Boolean(state.mend);
const browsing = () => !state.mend;
const onSheet = () => Boolean(state.sheet);
const onPair = () => !state.sheet;
const disputing = () => deciding() && Boolean(state.choice);
const mode = (key, name, text) => ({ keys: [key], text, when: onPair, isOn: () => state.mode === name, run: () => changed({ mode: name }) });
const toggle = (key, name, text) => ({ keys: [key], text, when: onPair, isOn: () => state[name], run: () => (changed({ [name]: !state[name] }), mend.measureSoon()) });
const light = () => state.shown?.pictures.light;
const stride = (event) => (event.shiftKey ? 10 : event.altKey ? 0.25 : 1);
const sign = (event, up) => (event.key === up ? 1 : -1);

export const GROUPS = {
  Deciding: {
    accept: { keys: ["a"], text: "Accept, or restore a dropped pair", when: deciding, saves: true, run: () => queue.decide("accept") },
    reject: { keys: ["r"], text: "Reject", when: deciding, saves: true, run: () => queue.decide("reject") },
    undo: { keys: ["u"], text: "Undo", when: browsing, saves: true, run: queue.undo },
    back: { keys: ["ArrowLeft"], text: "Previous pair", when: browsing, run: () => queue.goTo(state.place - 1) },
    skip: { keys: ["ArrowRight"], text: "Next pair, without deciding", when: browsing, run: () => queue.goTo(state.place + 1) },
    note: { keys: ["n"], text: "Write a note", when: seen, run: () => $("note").focus() },
    help: { keys: ["?"], text: "This list", run: () => $("keys").showModal() },
  },
  "Label disputes": {
    annotator: { keys: [..."123456789"], shown: ["1–9"], text: "Take that annotator's boxes", when: disputing, run: (event) => choose(event.key - 1) },
    vote: { keys: ["v"], text: "Take the vote's boxes", when: disputing, run: () => choose(null) },
  },
  "Contact sheet": {
    sheet: { keys: ["g"], text: "Open or close it", when: browsing, isOn: onSheet, run: queue.toggleSheet },
    rows: { keys: ["ArrowUp", "ArrowDown"], text: "Move by a row", when: onSheet, run: (event) => queue.goTo(state.place + sign(event, "ArrowDown") * queue.SHEET_COLUMNS) },
    pages: { keys: ["PageUp", "PageDown"], text: "Move by a sheet", when: onSheet, run: (event) => queue.goTo(state.place + sign(event, "PageDown") * queue.SHEET_SIZE) },
    open: { keys: ["Enter", "Escape"], shown: ["Enter"], text: "Open the pair", when: onSheet, run: queue.toggleSheet },
    acceptAll: { keys: ["Shift+a"], text: "Accept the rest of the sheet", when: () => onSheet() && seen(), saves: true, run: queue.acceptSheet },
  },
  Looking: {
    flip: { keys: [" "], text: "Flip between visible and thermal", isOn: () => ["visible", "thermal"].includes(state.mode), run: () => changed({ mode: state.mode === "thermal" ? "visible" : "thermal" }) },
    edges: { ...mode("e", "edges", "Thermal edges on the visible"), when: undefined },
    blend: mode("b", "blend", "Blend"),
    swipe: mode("s", "swipe", "Swipe, following the pointer"),
    checker: mode("c", "checker", "Checker"),
    brighten: { keys: ["l"], text: "Brighten the visible", when: light, isOn: () => state.brighten[light()], run: () => changed({ brighten: { ...state.brighten, [light()]: !state.brighten[light()] } }) },
    palette: toggle("p", "palette", "Thermal palette"),
    ties: toggle("t", "ties", "Tie points and residuals"),
    boxes: toggle("x", "boxes", "Boxes"),
    zoom: { keys: ["+", "=", "-"], shown: ["+", "-"], text: "Zoom, or scroll. Drag to pan", when: onPair, run: (event) => zoomBy(1.5 ** -sign(event, "-")) },
    whole: { keys: ["0"], text: "The whole picture", run: () => (fit(), show()) },
  },
  Mending: {
    mend: { keys: ["m"], text: "Start", when: () => deciding() && onPair(), saves: true, run: mend.begin },
    nudge: { keys: Object.keys(ARROWS), text: "Nudge by a pixel. With Shift ten, with Alt a quarter", when: mending, run: (event) => mend.nudge(...ARROWS[event.key].map((way) => way * stride(event))) },
    roll: { keys: ["[", "]"], text: "Turn", when: mending, run: (event) => mend.turn(1, 0.1 * sign(event, "]")) },
    scale: { keys: [",", "."], text: "Shrink, enlarge", when: mending, run: (event) => mend.turn(1.002 ** sign(event, "."), 0) },
    points: { keys: ["k"], text: "Click matching points", when: mending, isOn: () => state.mend?.pointing, run: mend.togglePointing },
    snap: { keys: ["f"], text: "Fit to the tie points", when: mending, saves: true, run: mend.snap },
    stepBack: { keys: ["Backspace"], text: "Remove the last point, or start again", when: mending, run: mend.stepBack },
    saveAll: { keys: ["Shift+Enter"], text: "Save for the neighbours too", when: mending, saves: true, run: () => queue.saveMend(state.reach) },
    save: { keys: ["Enter", "a"], shown: ["Enter"], text: "Save and accept", when: mending, saves: true, run: () => queue.saveMend(0) },
    cancel: { keys: ["Escape"], text: "Cancel", when: mending, run: () => queue.goTo(state.place, { afresh: true }) },
  },
};
export const COMMANDS = Object.assign({}, ...Object.values(GROUPS));

let isSaving = false;

/** Nothing else is taken while a decision is on its way, so that no key lands on a pair that was not seen. */
async function perform(command, event) {
  if (isSaving || (command.saves && event.repeat) || (command.when && !command.when())) return;
  isSaving = Boolean(command.saves);
  try {
    await command.run(event);
  } catch (error) {
    toast(error.message, true);
  } finally {
    if (command.saves) isSaving = false;
  }
}

export function onKey(event) {
  const isTyping = event.target.matches("input:not([type=checkbox])");
  if (document.querySelector("dialog[open]")) return event.key === "?" && $("keys").close();
  if (isTyping) return ["Enter", "Escape"].includes(event.key) && event.target.blur();
  if (event.target.matches("button, select, input") && [" ", "Enter", "ArrowUp", "ArrowDown"].includes(event.key)) return;
  const isChord = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (isChord && event.key !== "z") return;
  const key = isChord ? "u" : event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const find = (wanted) => Object.values(COMMANDS).find(({ keys, when }) => keys.includes(wanted) && (!when || when()));
  const command = (event.shiftKey && find(`Shift+${key}`)) || find(key);
  if (!command) return;
  event.preventDefault();
  perform(command, event);
}

export function keyCaps({ keys, shown = keys }) {
  return shown.map((key) => element("kbd", {}, KEY_NAMES[key] ?? key.replace(/\b[a-z]$/, (letter) => letter.toUpperCase()).replace("Shift+", "⇧ ")));
}

export function button(name, text, look) {
  const command = COMMANDS[name];
  const attributes = { class: look, title: command.text, "data-command": name, "aria-pressed": command.isOn && Boolean(command.isOn()) };
  return element("button", { ...attributes, onclick: (event) => perform(command, event) }, text, keyCaps(command));
}
