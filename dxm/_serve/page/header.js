// What stands above the results: the collection's name, the search bar, the query and the tabs.

import { asking, changed, link } from "./address.js";
import { json } from "./api.js";
import { colourLabels, thumbnail } from "./cards.js";
import { byId, element, icon, refill } from "./dom.js";
import { shownModalities } from "./search.js";
import { counted, number, tabName } from "./wording.js";

const banner = byId("query");
let shown = null;
let imageAddress = null;

export const takes = (collection, modality) => Boolean(collection.modalities[modality]?.encoder);

export function showCollection(collection) {
  const [modality] = shownModalities(collection);
  const { items } = collection.modalities[modality];
  const facts = [
    takes(collection, modality) ? counted(items, modality) : `${number(items)} items`,
    collection.gallery && `${collection.gallery} split`,
    collection.synthetic && "synthetic",
  ];
  byId("name").textContent = collection.name;
  byId("counts").textContent = facts.filter(Boolean).join(" · ");
  byId("home").title = `${collection.name}, ranked by ${collection.method}`;
  colourLabels(Object.keys(collection.keys.label?.values ?? {}).sort());
  byId("choose").hidden = !takes(collection, "image");
  byId("words").placeholder = takes(collection, "text") ? "Describe what to find" : "Search from an item's id";
  byId("words").maxLength = collection.limits.text;
}

function segments(modalities, chosen, key, name) {
  return modalities.map((modality) => {
    const attributes = { "aria-current": modality === chosen ? "true" : null, "data-key": modality };
    return link(() => changed(key(modality)), attributes, name(modality));
  });
}

export function showSearch(collection, search) {
  const { place, source, target } = search;
  const modalities = shownModalities(collection);
  // An item stays the same query when the results change to another modality.
  const to = (modality) => ({ to: modality, from: place.id ? source : null });
  refill(byId("tabs"), segments(modalities, target, to, tabName));
  byId("toolbar").hidden = false;
  byId("words").value = (takes(collection, "text") ? place.text : place.id) ?? "";
  const subject = place.text ?? place.id;
  document.title = subject ? `${subject} · ${collection.name}` : collection.name;
  shown = search;
  banner.hidden = Boolean(place.text) || !search.isRanked;
  if (!banner.hidden) (search.image ? showUpload : showItem)(search);
}

function showBanner(picture, kind, words, ...controls) {
  const about = [element("p", { class: "quiet" }, kind), element("p", { dir: "auto" }, words)];
  const clear = link(() => asking({}), { class: "round", "aria-label": "End this search" }, icon("close"));
  refill(banner, picture, element("div", { class: "about" }, about), controls, clear);
}

async function showUpload(search) {
  const file = await search.image;
  if (shown !== search) return;
  banner.hidden = !file;
  if (!file) return;
  URL.revokeObjectURL(imageAddress);
  imageAddress = URL.createObjectURL(file);
  const picture = element("img", { src: imageAddress, alt: "", onerror: () => picture.remove() });
  showBanner(picture, "Like your image", file.name);
}

async function showItem(search) {
  const { place, source, target } = search;
  // If it fails, so does the search, which says why.
  const item = await json("item", { modality: source, id: place.id }).catch(() => null);
  if (shown !== search) return;
  banner.hidden = !item;
  if (!item) return;
  const sources = Object.keys(item.searches).filter((name) => item.searches[name].includes(target));
  const choices = segments(sources, source, (from) => ({ from, to: target }), String);
  const using = element(
    "div",
    { class: "using" },
    element("span", { class: "quiet" }, "Going by its"),
    element("nav", { class: "segments", "aria-label": "What to go by" }, choices),
  );
  const labelled = item.labels.length ? `${item.id} (${item.labels.join(", ")})` : item.id;
  const words = (source === "text" && item.previews.text) || labelled;
  showBanner(thumbnail(item), `Like this ${nounFor(source)}`, words, sources.length > 1 && using);
}

const nounFor = (modality) => (["image", "text"].includes(modality) ? modality : "item");
