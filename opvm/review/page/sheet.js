// The contact sheet.

import { pictureUrl } from "./api.js";
import { $, element, fill } from "./dom.js";
import { STATUS_NAMES } from "./panel.js";
import { goTo, titleOf, toggleSheet } from "./queue.js";
import { state } from "./state.js";

let drawn = {};
let images = new Map(); // kept across decisions, so that the sheet does not flicker

function tile(pair, place, image) {
  const said = pair.own ? `${pair.own === "accept" ? "✓" : "✕"} Yours` : pair.label_issue && pair.status === "review" ? "Labels" : STATUS_NAMES[pair.status];
  const unmeasured = pair.stored && pair.verdict ? "not measured" : titleOf(pair);
  const caption = [element("span", {}, pair.error_px == null ? unmeasured : `${pair.error_px.toFixed(2)} px`), element("span", { class: pair.status }, said)];
  const attributes = { class: "tile", title: pair.id, "data-own": pair.own, onclick: () => goTo(place), ondblclick: toggleSheet };
  return element("div", attributes, image, element("div", {}, caption));
}

export function drawSheet() {
  const { sheet, mode, place } = state;
  $("sheet").hidden = !sheet;
  if (!sheet) return;
  const layer = `tile-${mode === "visible" || mode === "thermal" ? mode : "edges"}`;
  if (drawn.sheet !== sheet || drawn.layer !== layer) {
    drawn = { sheet, layer };
    images = new Map(sheet.tiles.map((pair) => pictureUrl(pair, layer)).map((src) => [src, images.get(src) ?? element("img", { src, alt: "", onerror: (event) => (event.target.style.visibility = "hidden") })]));
    fill($("sheet"), sheet.tiles.map((pair, offset) => tile(pair, sheet.start + offset, images.get(pictureUrl(pair, layer)))));
  }
  [...$("sheet").children].forEach((node, offset) => node.setAttribute("aria-current", sheet.start + offset === place));
}
