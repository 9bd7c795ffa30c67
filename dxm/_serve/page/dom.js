// Making elements. Text goes in as text only, and the page's policy forbids every other way.

export const byId = (id) => document.getElementById(id);

/** Attributes that start with "on" are listeners, and those with "--" are CSS variables. */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null) continue;
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) made.style.setProperty(name, value);
    else made.setAttribute(name, value);
  }
  fill(made, ...children);
  return made;
}

/** Children may be nested lists. Those that are false, null or empty are left out. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** As `fill`, but the keyboard stays on the control that has the same `data-key` as before. */
export function refill(parent, ...children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  fill(parent, ...children);
  const controls = [...parent.querySelectorAll("[data-key]")];
  controls.find((control) => control.dataset.key === key)?.focus({ preventScroll: true });
}

export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const use = document.createElementNS(svg.namespaceURI, "use");
  use.setAttribute("href", `#i-${name}`);
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

export function message(symbol, title, text, action) {
  const role = symbol === "alert" ? "alert" : null;
  const parts = [icon(symbol), element("h2", {}, title), element("p", {}, text), action];
  return element("div", { class: "message", role }, parts);
}

export const note = (text) => element("p", { class: "note" }, text);

export const button = (text, onclick) =>
  element("button", { class: "button", type: "button", onclick }, text);

/** A click beside a dialog has the dialog itself as its target. */
export function onClickOutside(dialog, close) {
  dialog.addEventListener("mousedown", (event) => event.target === dialog && close());
}
