// Everything that reaches the page goes in as text nodes, so names and notes can never become markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter(Boolean));
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;

let fading;
export function toast(text, isFault = false) {
  $("toast").textContent = text;
  $("toast").className = isFault ? "shown fault" : "shown";
  clearTimeout(fading);
  fading = setTimeout(() => $("toast").classList.remove("shown"), isFault ? 9000 : 1500);
}
