import { ask } from "./api.js";
import { button, GROUPS, keyCaps, onKey } from "./commands.js";
import { clickAt } from "./dispute.js";
import { $, counted, element, fill, toast } from "./dom.js";
import { nudge, pointAt } from "./mend.js";
import { actions, facts } from "./panel.js";
import { list, poll } from "./queue.js";
import { panes } from "./scene.js";
import { drawSheet } from "./sheet.js";
import { listen, show } from "./stage.js";
import { onChange, state } from "./state.js";

const LISTS = { share: "My share", all: "All", disagreements: "Disagreements", labels: "Label disputes", unregistered: "Not registered", duplicates: "Duplicates", quality: "Low quality", rejected: "Rejected" };
const FIRST_VIEWS = { labels: "blend", duplicates: "visible", quality: "swipe" }; // where alignment is not the question
const FILTERS = { verdict: "Any verdict", source: "Any flight", split: "Any split", light: "Day or night" };
const OFFLINE = "The server does not answer. What you decided before is saved. Start `opvm review` again, and carry on here.";
const POLL_MS = 4000;
const number = (count) => count.toLocaleString("en");
const relist = (changes) => list(changes).catch((error) => toast(error.message, true));

/** Leaves a part alone while it would look the same, or a poll would close a menu that is open in it. */
const drawnFrom = {};
function redraw(id, inputs, content) {
  if (drawnFrom[id]?.length === inputs.length && inputs.every((input, place) => input === drawnFrom[id][place])) return;
  drawnFrom[id] = inputs;
  fill($(id), content());
}

function tabs() {
  return Object.entries(LISTS).map(([name, text]) => {
    const [count, isOn] = [state.counts?.[name], state.filters.list === name];
    const attributes = { class: "quiet", "aria-pressed": isOn, "data-list": name, onclick: () => ((state.mode = FIRST_VIEWS[name] ?? "edges"), relist({ list: name })) };
    return (count || isOn || ["share", "all"].includes(name)) && element("button", attributes, text, name !== "share" && count && element("small", {}, number(count)));
  });
}

function tools() {
  const quiet = (names) => Object.entries(names).map(([name, text]) => button(name, text, "quiet"));
  const more = state.sheet ? {} : { blend: "Blend", swipe: "Swipe", checker: "Checker" };
  const aids = state.sheet ? {} : { brighten: "Brighten", palette: "Palette", ties: "Tie points", boxes: "Boxes" };
  return [quiet({ flip: "Flip", edges: "Edges", ...more }), element("i", {}), quiet(aids), element("i", {}), quiet({ sheet: "Contact sheet" })];
}

function emptiness() {
  const others = ["disagreements", "labels", "unregistered"].filter((name) => state.counts?.[name] && name !== state.filters.list);
  const isFiltered = Object.keys(FILTERS).some((name) => state.filters[name]);
  const title = state.ids.length ? "That was the last one" : isFiltered ? "No pair matches these filters" : "Nothing is left here";
  const rest = others.map((name) => `${LISTS[name]} has ${counted(state.counts[name], "pair")}.`);
  return [element("h2", {}, title), element("p", { class: "soft" }, ["Every decision is saved.", ...rest].join(" "))];
}

function draw() {
  const { ids, place, counts, shown, sheet, filters, loading } = state;
  document.body.classList.toggle("loading", loading);
  redraw("lists", [JSON.stringify(counts), filters.list], tabs);
  const others = state.team.filter((name) => name !== state.reviewer);
  $("reviewer").textContent = state.reviewer + (others.length ? `, with ${others.join(", ")}` : "");
  $("place").textContent = place < ids.length ? `${number(place + 1)} of ${number(ids.length)}` : "";
  $("unseen-filter").hidden = !["share", "all"].includes(filters.list);
  Object.assign($("progress"), { max: counts?.all || 1, value: state.decided });
  $("decided").textContent = counts ? `${number(state.decided)} decided` : "";
  $("trouble").textContent = state.offline ? OFFLINE : state.trouble;
  $("trouble").hidden = !$("trouble").textContent;
  $("empty").hidden = loading || place < ids.length;
  fill($("empty"), emptiness());
  $("note").hidden = !$("empty").hidden || Boolean(state.mend);
  $("stage").classList.toggle("pointing", Boolean(state.mend?.pointing));
  const inputs = [shown, sheet, sheet && place, state.mend, state.choice];
  const looks = [state.mode, state.palette, state.boxes, state.ties, state.brighten];
  redraw("facts", [...inputs, state.ties, state.measured], facts);
  redraw("actions", inputs, actions);
  redraw("tools", [shown, sheet, ...looks], tools);
  redraw("stage", [...inputs, ...looks, state.measured], () => show(panes()));
  drawSheet();
}

function drawFilters() {
  fill($("selects"), Object.entries(FILTERS).map(([name, any]) => {
    if (!state.values[name].includes(state.filters[name])) state.filters[name] = "";
    const select = element("select", { "aria-label": name }, ["", ...state.values[name]].map((value) => element("option", { value }, value || any)));
    select.value = state.filters[name];
    select.className = select.value && "set";
    select.onchange = () => ((select.className = select.value && "set"), relist({ [name]: select.value }));
    return select;
  }));
  Object.assign($("unseen"), { checked: state.filters.unseen, onchange: () => relist({ unseen: $("unseen").checked }) });
}

function askName() {
  $("name").value = state.reviewer || (localStorage.reviewer ?? "");
  $("naming").showModal();
  return new Promise((resolve) => {
    $("naming").onclose = () => {
      const name = $("name").value.trim();
      resolve(name ? (state.reviewer = sessionStorage.reviewer = localStorage.reviewer = name) : askName());
    };
  });
}

async function start() {
  history.replaceState(null, "", "/"); // the token is in a cookie by now
  const { name, reviewer, ...rest } = await ask("start");
  Object.assign(state, rest, { reviewer: sessionStorage.reviewer ?? reviewer });
  Object.assign(state.filters, JSON.parse(sessionStorage.filters ?? "{}"));
  document.title = `${($("dataset").textContent = name)}: review`;
  drawFilters();
  if (!state.reviewer) await askName();
  await list();
  const pollQuietly = () => poll().catch(() => {});
  setInterval(pollQuietly, POLL_MS);
  let isFirst = true; // the counts can wait for the first picture
  onChange(() => isFirst && !state.loading && ((isFirst = false), pollQuietly()));
}

fill($("key-list"), Object.entries(GROUPS).map(([title, commands]) => {
  const rows = Object.values(commands).map((command) => [element("dt", {}, keyCaps(command)), element("dd", {}, command.text)]);
  return element("section", {}, element("h3", {}, title), element("dl", {}, rows));
}));
$("help").onclick = () => $("keys").showModal();
$("keys").onclick = () => $("keys").close();
$("reviewer").onclick = () => askName().then(() => relist());
document.addEventListener("keydown", onKey);
// A control that the mouse used hands the keyboard back, or Space would press it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
document.addEventListener("change", (event) => event.target.matches("select") && event.target.blur());
for (const dialog of document.querySelectorAll("dialog")) dialog.addEventListener("close", () => document.activeElement.blur());
listen({
  onClick: (pane, point) => (pane.camera ? pointAt(pane, point) : state.choice && !state.mend && state.boxes && clickAt(point)),
  onDrag: (x, y) => state.mend && (nudge(x, y), true),
});
onChange(draw);
start().catch((error) => toast(error.message, true));
