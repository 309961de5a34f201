// The list of pairs, moving through it, and saving decisions. The page moves on only once the server has the decision on disk.

import { ask } from "./api.js";
import { chosenBoxes, firstChoice } from "./dispute.js";
import { $, counted, toast } from "./dom.js";
import { measureSoon } from "./mend.js";
import { picturesOf } from "./pictures.js";
import { fit } from "./stage.js";
import { changed, state } from "./state.js";

export const SHEET_COLUMNS = 4;
export const SHEET_SIZE = 3 * SHEET_COLUMNS;
const AHEAD = 3;
const loaded = new Map();
let latest = 0;
let unconfirmed = {};

export const titleOf = ({ name, rgb_frame: frame }) => (frame == null ? name : `Frame ${frame}`);
export const isDropped = (pair) => !["kept", "review"].includes(pair.status);

/** A second try covers a mend that was carried out between the two requests. */
async function fetchPair(id, isLastTry = false) {
  const pair = await ask("pair", { id });
  try {
    return { pair, pictures: await picturesOf(pair) };
  } catch (error) {
    return isLastTry ? { pair: { ...pair, missing: error.message }, pictures: {} } : fetchPair(id, true);
  }
}

function load(id) {
  if (!loaded.has(id)) {
    const loading = fetchPair(id).then(async (one) => ({ ...one, keeper: one.pair.status === "duplicate" && (await fetchPair(one.pair.duplicate_of).catch(() => null)) }));
    loading.catch(() => loaded.delete(id));
    loaded.set(id, loading);
  }
  return loaded.get(id);
}

export async function go(wanted, { afresh = false } = {}) {
  const { ids } = state;
  const [place, turn] = [Math.max(Math.min(wanted, ids.length - (state.sheet ? 1 : 0)), 0), ++latest];
  if (afresh) loaded.clear();
  if (place !== state.place) $("note").value = "";
  changed({ place, loading: true });
  const start = place - (place % SHEET_SIZE);
  const isSameSheet = !afresh && state.sheet?.start === start;
  const sheet = state.sheet && (isSameSheet ? state.sheet : { start, tiles: await ask("tiles", { ids: ids.slice(start, start + SHEET_SIZE) }) });
  const shown = !sheet && place < ids.length ? await load(ids[place]) : null;
  if (turn !== latest) return;
  fit();
  changed({ shown, sheet, loading: false, mend: null, measured: null, choice: shown && firstChoice(shown.pair) });
  measureSoon();
  const near = sheet ? [] : ids.slice(Math.max(place - 1, 0), place + 1 + AHEAD);
  for (const id of loaded.keys()) if (!near.includes(id)) loaded.delete(id);
  for (const id of near.slice(near.indexOf(ids[place]) + 1)) if (turn === latest) await load(id).catch(() => {});
}

/** Shows the pair, and leaves the next ones loading behind it. */
export function goTo(place, options) {
  go(place, options).catch((error) => {
    if (state.loading) changed({ shown: null, mend: null, choice: null });
    toast(error.message, true);
  });
}

export async function list(changes = {}) {
  const filters = Object.assign(state.filters, changes);
  sessionStorage.filters = JSON.stringify(filters);
  changed({ loading: true });
  const asked = JSON.stringify(filters);
  const { ids, ...news } = await ask("queue", filters);
  if (asked !== JSON.stringify(state.filters)) return;
  Object.assign(state, news, { ids });
  goTo(0, { afresh: true });
}

/** Tells the server that this reviewer is still here, and hears what the others did. */
export async function poll() {
  const [wasOffline, { team, generation }] = [state.offline, state];
  changed(await ask("progress"));
  if (generation !== state.generation) loaded.clear();
  if (state.filters.list === "share" && (`${team}` !== `${state.team}` || state.place === state.ids.length) && !state.sheet) await reshare();
  const isCarriedOut = state.shown?.pair.waiting && state.shown.pair.generation < state.generation;
  if (state.loading ? wasOffline : isCarriedOut) goTo(state.place, { afresh: true });
}

/** The pairs behind the reviewer stay, so that going back still works. */
async function reshare() {
  const before = state.ids;
  const { ids } = await ask("queue", state.filters);
  if (before !== state.ids) return;
  const passed = new Set(before.slice(0, state.place + 1));
  changed({ ids: [...passed, ...ids.filter((id) => !passed.has(id))] });
  if (!state.shown && !state.sheet && state.place < state.ids.length) goTo(state.place);
}

export const currentPair = () => (state.sheet ? state.sheet.tiles[state.place - state.sheet.start] : state.shown?.pair);

async function save(pairs, action, extra = {}) {
  // Overruling others takes a deliberate act: deciding a disagreement, or restoring from the list of rejects.
  const settles = (pair) => pair.disputed || state.filters.list === "rejected";
  const seen = pairs.map((pair) => ({ id: pair.id, generation: pair.generation, geometry: pair.geometry, last_mend: pair.last_mend, settles: settles(pair) }));
  const verdict = { action, pairs: seen, note: $("note").value.trim(), ...extra };
  const text = JSON.stringify(verdict);
  // An answer may be lost after the decision was written, so a second try is the same step.
  if (unconfirmed.text !== text) unconfirmed = { text, step: [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(16).padStart(8, "0")).join("") };
  try {
    const { ids } = await ask("decide", { ...verdict, step: unconfirmed.step });
    unconfirmed = {};
    $("note").value = "";
    for (const id of ids) loaded.delete(id);
    pollSoon();
    return ids;
  } catch (error) {
    if (!state.offline && !state.mend) goTo(state.place, { afresh: true });
    throw new Error(`Not saved. ${error.message}`);
  }
}

let polling;
function pollSoon() {
  polling ??= setTimeout(() => ((polling = null), poll().catch(() => {})), 700);
}

export async function decide(action) {
  const pair = currentPair();
  if (action === "reject" && isDropped(pair) && !pair.own) return goTo(state.place + 1);
  if (action === "accept" && pair.missing) throw new Error(pair.missing);
  if (action === "accept" && state.sheet && !isPlain(pair)) return toggleSheet();
  await save([pair], action, action === "accept" && state.choice ? { choice: { seen: pair.label_digest, boxes: chosenBoxes() } } : {});
  toast(`${action === "reject" ? "Rejected" : isDropped(pair) ? "Restored" : "Accepted"} ${titleOf(pair)}`);
  goTo(state.place + 1, { afresh: Boolean(state.sheet) });
}

export async function saveMend(reach) {
  const ids = await save([state.shown.pair], "accept", { matrix: state.mend.matrix, reach });
  toast(reach ? `Mended it and ${counted(ids.length - 1, "neighbour")}` : "Mended");
  goTo(state.place + (state.choice ? 0 : 1)); // its boxes are still to be chosen
}

/** Whether a thumbnail is enough to accept it on. */
const isPlain = (pair) => pair.stored && !(pair.label_issue && pair.status === "review");

export async function acceptSheet() {
  const { start, tiles } = state.sheet;
  if (![...$("sheet").querySelectorAll("img")].every((image) => image.complete)) throw new Error("The sheet is still loading.");
  const open = tiles.filter((pair) => isPlain(pair) && !pair.own && !pair.disputed && !isDropped(pair));
  if (open.length) await save(open, "accept");
  toast(`Accepted ${counted(open.length, "pair")}`);
  goTo(start + SHEET_SIZE, { afresh: true });
}

export async function undo() {
  const { ids } = await ask("undo");
  if (!state.ids.includes(ids[0])) state.ids = state.ids.toSpliced(state.place, 0, ids[0]);
  toast(ids.length > 1 ? `Undid ${counted(ids.length, "decision")}` : "Undone");
  goTo(state.ids.indexOf(ids[0]), { afresh: true });
  pollSoon();
}

export function toggleSheet() {
  Object.assign(state, { sheet: state.sheet ? null : { start: -1, tiles: [] }, shown: null, choice: null });
  goTo(state.place);
}
