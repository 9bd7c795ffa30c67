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

/** As `fill`, but children that stay are not touched, so they keep the focus and a click under way. */
export function arrange(parent, children) {
  const wanted = children.filter(Boolean);
  for (const child of [...parent.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, place) => parent.children[place] === child || parent.insertBefore(child, parent.children[place] ?? null));
}

/** A field that follows the address, unless it holds typing that hasn't been sent. */
export class Draft {
  #settled = "";

  constructor(field) {
    this.field = field;
  }

  send() {
    return (this.#settled = this.field.value).trim();
  }

  show(text) {
    if (this.field.value === this.#settled || !this.field.value) this.field.value = text;
    this.#settled = text;
  }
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

export function message(symbol, title, text, ...actions) {
  const role = symbol === "alert" ? "alert" : null;
  const parts = [icon(symbol), element("h2", {}, title), element("p", {}, text), actions];
  return element("div", { class: "message", role }, parts);
}

export const note = (...parts) => element("p", { class: "note" }, parts);

/** The style sheet shows the second sentence only after some seconds. */
export const waiting = (text) =>
  element("div", { class: "wait" }, text && element("p", {}, text), element("p", { class: "late" }, "This is taking longer than usual."));

export const button = (text, onclick) =>
  element("button", { class: "button", type: "button", onclick }, text);

/** A click beside a dialog has the dialog itself as its target. */
export function onClickOutside(dialog, close) {
  dialog.addEventListener("mousedown", (event) => event.target === dialog && close());
}
