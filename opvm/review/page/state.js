// What the page shows. Modules change `state` and call `changed()`, which draws everything again.

export const state = {
  reviewer: "",
  classes: [],
  values: {}, // what each filter can be set to
  filters: { list: "share", verdict: "", source: "", split: "", light: "", unseen: true },
  ids: [],
  place: 0,
  shown: null, // {pair, pictures, keeper}, once it is on the screen
  loading: true,
  counts: null,
  decided: 0,
  team: [],
  generation: 0,
  trouble: "",
  offline: false,
  mode: "edges",
  palette: false,
  boxes: true,
  ties: false,
  brighten: { dark: true, lit: false },
  measured: null, // tie points under the present correction
  mend: null,
  choice: null,
  sheet: null,
  reach: 5,
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);

export function changed(changes = {}) {
  Object.assign(state, changes);
  for (const listener of listeners) listener();
}
