// What stands above the results: the collection's name, the search bar, the query and the tabs.

import { asking, changed, current, go, link } from "./address.js";
import { json } from "./api.js";
import { colourLabels, thumbnail } from "./cards.js";
import { Draft, byId, element, icon, refill } from "./dom.js";
import { shownModalities, takes } from "./search.js";
import { counted, number, tabName } from "./wording.js";

const [banner, words] = ["query", "words"].map(byId);
const draft = new Draft(words);
let shown = null;
let imageAddress = null;

/** Without words, a search from a picture or an item stands. With them, the picture is set aside. */
byId("search").onsubmit = (event) => {
  event.preventDefault();
  const text = draft.send() || null;
  const isIdGone = shown !== null && !takes(shown.collection, "text"); // the bar held it
  go(text || isIdGone ? asking({ text, image: current().image }) : changed({ text }));
  if (matchMedia("(pointer: coarse)").matches) words.blur(); // or the keys would hide the results
};

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog")) return;
  event.preventDefault();
  words.select();
  words.focus();
});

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
  words.placeholder = takes(collection, "text") ? "Describe what to find, or type a name" : "Type a name, or an item's id";
  words.maxLength = collection.limits.text;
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
  draft.show(place.text ?? (takes(collection, "text") ? "" : (place.id ?? "")));
  const subject = place.text ?? place.id;
  document.title = subject ? `${subject} · ${collection.name}` : collection.name;
  shown = search;
  const isFromItem = place.id && !place.text;
  if (!place.image && !isFromItem) banner.hidden = true;
  else (place.image ? showUpload : showItem)(search);
}

function showBanner(picture, lines, control, end) {
  const about = lines.map((line, n) => line && element("p", { class: n === 1 ? "subject" : "quiet", dir: "auto" }, line));
  const clear = link(end, { class: "round", "aria-label": "End this search" }, icon("close"));
  refill(banner, picture, element("div", { class: "about" }, about), control, clear);
}

async function showUpload(search) {
  const file = await search.image;
  if (shown !== search) return;
  banner.hidden = !file;
  if (!file) return;
  URL.revokeObjectURL(imageAddress);
  imageAddress = URL.createObjectURL(file);
  const picture = element("img", { src: imageAddress, alt: "", onerror: () => picture.remove() });
  const again = link(() => changed({ text: null }), { class: "button" }, "Search with it");
  const end = () => changed({ image: null });
  if (search.place.text) showBanner(picture, ["Set aside while you search by words", file.name], again, end);
  else showBanner(picture, ["Like your picture", file.name, "It stays in this browser, so a link to this search won't work for others."], null, end);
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
  const subject = (source === "text" && item.previews.text) || labelled;
  showBanner(thumbnail(item), [`Like this ${nounFor(source)}`, subject], sources.length > 1 && using, () => asking({}));
}

const nounFor = (modality) => (["image", "text"].includes(modality) ? modality : "item");
