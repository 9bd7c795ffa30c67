// The address holds all that is shown, so links, reload and Back work. Its keys are the API's, and
// `image` (an upload that this browser keeps) and `item` (the one whose details are open).

import { parameters } from "./api.js";
import { element } from "./dom.js";

const KEYS = ["text", "id", "image", "from", "to", "top", "item"];
const VISIBLE = /[^\p{Z}\p{C}]/u;
let listener = () => {};
/** While a dialog is open over the page: the place that was last chosen in it, and its end. */
let over = null;

export function current() {
  const given = new URLSearchParams(location.search);
  const place = Object.fromEntries(KEYS.map((key) => [key, given.get(key) || null]));
  return { ...place, text: VISIBLE.test(place.text ?? "") ? place.text.trim() : null, where: given.getAll("where") };
}

/** This place with some changes. Other results start again from their first page. */
export const changed = (changes) => ({ ...current(), top: null, item: null, ...changes });

/** Another query, or none, under the same filters. */
export const asking = (query) => changed({ text: null, id: null, image: null, from: null, ...query });

export function href(place) {
  const keys = parameters(place).toString();
  return keys ? `?${keys}` : location.pathname;
}

export function go(place, { replace = false, state = null } = {}) {
  const isSame = href(place) === href(current());
  history[replace || isSame || over ? "replaceState" : "pushState"](state, "", href(place));
  if (over) over.place = place;
  listener({ again: isSame });
}

/** A dialog that is one step in the history. Back closes it, and keeps what was chosen in it. */
export function openOver(dialog, onClosed) {
  if (over) return;
  history.pushState(null, "");
  over = { place: current(), dialog };
  dialog.onclose = () => {
    onClosed();
    if (over) history.back();
  };
  dialog.showModal();
}

export function onChange(show) {
  listener = show;
  addEventListener("popstate", () => {
    if (!over) return show({ returning: true });
    const { place, dialog } = over;
    over = null;
    if (href(place) !== href(current())) history.pushState(null, "", href(place));
    dialog.close();
  });
}

/** A real link, which also opens in another tab. `place` is a function, since the address moves on. */
export function link(place, attributes, ...children) {
  const { state, ...others } = attributes;
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(place(), { state });
  };
  return element("a", { href: href(place()), onclick, ...others }, ...children);
}
