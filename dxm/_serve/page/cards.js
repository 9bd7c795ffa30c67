// An item as a card, and the pieces that its own view shares with that.

import { asking, current, link } from "./address.js";
import { element, icon } from "./dom.js";
import { plural } from "./wording.js";

const CARD_LABELS = 3;
const CARD_FACTS = 3;
const STEPS = 5;
const OWN_KEYS = { text: "caption", id: "name", label: "label" };
const GOLDEN_ANGLE = 137.5;
const hues = new Map();

/** "pictures", "texts" or "features": how a modality's items are best shown. */
export function lookOf(modality, collection) {
  const hasPreviews = Object.hasOwn(collection.modalities, modality) && collection.modalities[modality].encoder;
  if (!hasPreviews) return "features";
  return modality === "image" ? "pictures" : "texts";
}

export function thumbnail(item, alt = "") {
  const src = item.previews?.image;
  return src?.startsWith("data:image/") && element("img", { src, alt, draggable: false });
}

/** Each new label gets the hue that is furthest from those before it. */
export function hueOf(label) {
  if (!hues.has(label)) hues.set(label, (220 + hues.size * GOLDEN_ANGLE) % 360);
  return hues.get(label);
}

export const colourLabels = (labels) => labels.forEach(hueOf);

export const presentFacts = (item) => Object.entries(item.metadata).filter(([, value]) => value !== null);

function written(value) {
  if (Array.isArray(value)) return value.map(written).join(", ");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

export function facts(entries) {
  const rows = entries.map(([key, value]) => [
    element("dt", {}, key),
    element("dd", { dir: "auto" }, written(value)),
  ]);
  return entries.length > 0 && element("dl", { class: "facts" }, rows);
}

function labels(names) {
  const shown = names.slice(0, CARD_LABELS);
  const others = names.length - shown.length;
  const tags = shown.map((name) => element("span", { class: "label", "--hue": hueOf(name) }, name));
  return element("div", { class: "labels" }, tags, others > 0 && element("span", { class: "quiet" }, `+${others}`));
}

/** One of five steps, as rising bars and by name. */
export function closeness({ closeness: { step, name } }, ending = "") {
  const bars = Array.from({ length: STEPS }, (_, n) => element("i", { class: n < step ? "lit" : null }));
  const title = `${name} match: ${step} of ${STEPS}`;
  return element("span", { class: "closeness", title }, element("span", { "aria-hidden": true }, bars), name + ending);
}

/** Every second piece is one of the visitor's words. */
const marked = ({ pieces }) => pieces.map((piece, n) => (n % 2 ? element("mark", {}, piece) : piece));

export function foundIn(cell) {
  const key = element("span", { class: "quiet" }, `${cell.own ? OWN_KEYS[cell.key] : cell.key}: `);
  return element("p", { class: "found" }, key, element("bdi", {}, marked(cell)));
}

export function card(item, modality, look) {
  const caption = look !== "features" && item.previews.text;
  const found = item.found ?? [];
  const inTitle = found.find(({ own, key }) => own && key === (caption ? "text" : "id"));
  const about = element(
    "div",
    { class: "about" },
    element("p", { class: "words", dir: "auto" }, inTitle ? marked(inTitle) : caption || item.id),
    found.filter((cell) => cell !== inTitle).map(foundIn),
    look === "features" && facts(presentFacts(item).slice(0, CARD_FACTS)),
    element("div", { class: "foot" }, labels(item.labels), item.closeness && closeness(item)),
  );
  const opened = () => ({ ...current(), item: item.id });
  const similar = () => asking({ id: item.id, from: modality, to: modality });
  const title = `Similar ${plural(modality)}`;
  return element(
    "li",
    { class: "card", "data-id": item.id },
    link(opened, { class: "open", state: { depth: 1 } }, thumbnail(item), about),
    link(similar, { class: "round similar", title, "aria-label": title, tabindex: -1 }, icon("search")),
  );
}
