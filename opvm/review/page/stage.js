// The canvas: one pane or two, which share their zoom and pan.

import { $ } from "./dom.js";
import { paint, toPair } from "./painting.js";

const GAP = 6;
const MOST_ZOOM = 40;
const canvas = $("stage");
let view = { zoom: 1, x: 0.5, y: 0.5 }; // the point at the middle, as shares of the picture
let panes = [];
let swipe = 0.5;

export function show(newPanes = panes) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const each = (width - GAP * (newPanes.length - 1)) / newPanes.length;
  panes = newPanes.map((pane, place) => {
    const { width: across, height: down } = pane.pair;
    const [x, scale] = [place * (each + GAP), Math.min(each / across, height / down) * view.zoom];
    return { ...pane, x, width: each, height, scale, left: x + each / 2 - view.x * across * scale, top: height / 2 - view.y * down * scale };
  });
  const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  for (const pane of panes) paint(context, pane, swipe);
  canvas.dataset.panes = JSON.stringify(panes.map(({ pair, mode, left, top, scale }) => ({ id: pair.id, mode, left, top, scale })));
}

export function fit() {
  view = { zoom: 1, x: 0.5, y: 0.5 };
}

const paneAt = ([x]) => panes.findLast((pane) => pane.x <= x) ?? panes[0];

function pan(pane, dx, dy) {
  const within = (share) => (view.zoom === 1 ? 0.5 : Math.min(Math.max(share, 0), 1));
  view.x = within(view.x - dx / pane.scale / pane.pair.width);
  view.y = within(view.y - dy / pane.scale / pane.pair.height);
}

export function zoomBy(factor, at) {
  const pane = at ? paneAt(at) : panes[0];
  if (!pane?.pictures.rgb) return;
  const before = view.zoom;
  view.zoom = Math.min(Math.max(before * factor, 1), MOST_ZOOM);
  const slip = before / view.zoom - 1;
  pan(pane, at ? (at[0] - pane.x - pane.width / 2) * slip : 0, at ? (at[1] - pane.height / 2) * slip : 0);
  show();
}

/** `onClick` gets a pane and a point in its pair. `onDrag` gets a move in the pair's pixels, and says whether it used it. */
export function listen({ onClick, onDrag }) {
  const spot = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  let press = null;
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), spot(event));
  };
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    press = { last: spot(event), isDrag: false };
  };
  canvas.onpointermove = (event) => {
    const at = spot(event);
    const pane = paneAt(at);
    if (!pane?.pictures.rgb) return;
    if (press) {
      const [dx, dy] = [at[0] - press.last[0], at[1] - press.last[1]];
      if (!press.isDrag && Math.hypot(dx, dy) < 4) return;
      press = { last: at, isDrag: true };
      if (event.shiftKey && onDrag(dx / pane.scale, dy / pane.scale)) return;
      pan(pane, dx, dy);
    } else if (pane.mode === "swipe") swipe = (at[0] - pane.x) / pane.width;
    else return;
    show();
  };
  canvas.onpointerup = (event) => {
    const pane = paneAt(spot(event));
    if (press && !press.isDrag && pane) onClick(pane, toPair(pane, spot(event)));
    press = null;
  };
  new ResizeObserver(() => show()).observe(canvas);
}
