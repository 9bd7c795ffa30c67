// One item over the results: its picture, texts and metadata, and why it matched.

import { asking, current, go, link } from "./address.js";
import { json, request } from "./api.js";
import { facts, hueOf, presentFacts, thumbnail } from "./cards.js";
import { chosen, equal } from "./conditions.js";
import { button, byId, element, fill, icon, message, onClickOutside, waiting } from "./dom.js";
import { reasons } from "./reasons.js";
import { plural } from "./wording.js";

const [dialog, body, previous, next] = ["details", "details-body", "previous", "next"].map(byId);
let stop = new AbortController();
let pictureAddress = null;

const section = (title, ...content) => element("section", {}, element("h3", {}, title), content);
const open = (item) => go({ ...current(), item: item.id }, { replace: true, state: history.state });

export async function showDetails(id, results, collection) {
  stop.abort();
  if (id === null) return dialog.close();
  const { signal } = (stop = new AbortController());
  const { search, items } = results;
  const position = items.findIndex((item) => item.id === id);
  const hit = items[position];
  const isLast = position === items.length - 1;
  byId("details-title").textContent = id;
  aim(previous, position > 0, () => open(items[position - 1]));
  aim(next, hit && (!isLast || results.hasMore), () => (isLast ? goBeyond(results, hit, signal) : open(items[position + 1])));
  dialog.onclose = () => hit && !dialog.open && results.focus(position);
  const early = hit && thumbnail(hit);
  setBody(early && element("figure", {}, early), waiting("Loading…"), collection.pictures);
  if (!dialog.open) dialog.showModal();
  try {
    const item = await json("item", { modality: search.target, id }, { signal });
    signal.throwIfAborted();
    const why = (hit?.score !== undefined || hit?.literal) && section("Why it matched", reasons(search, hit, position, signal));
    draw(item, search.target, why, collection, signal);
  } catch (error) {
    const again = error.status !== 404 && button("Try again", () => showDetails(id, results, collection));
    if (!signal.aborted) setBody(null, message("alert", "This item can't be shown", error.message, again));
  }
}

function aim(arrow, isEnabled, move) {
  if (!isEnabled && document.activeElement === arrow) byId("close-details").focus();
  arrow.disabled = !isEnabled;
  arrow.onclick = move;
}

/** To the item after the last that is loaded. The list may be renewed on the way, and lose `last`. */
async function goBeyond(results, last, signal) {
  const earlier = new Set(results.items.map((item) => item.id));
  next.onclick = null;
  setBody(null, waiting("Loading…"));
  const error = await results.loadMore();
  if (signal.aborted) return;
  if (!error) return open(results.items.find((item) => !earlier.has(item.id)) ?? results.items.at(-1) ?? last);
  next.onclick = () => goBeyond(results, last, signal);
  setBody(null, message("alert", "The next item can't be shown", error.message, button("Try again", next.onclick)));
}

/** Without a figure the dialog is smaller. It keeps its size while it waits, so the arrows stay put. */
function setBody(figure, about, isLarge) {
  const hadFocus = body.contains(document.activeElement);
  if (figure || !about.matches(".wait")) dialog.className = figure ? `pictured${isLarge ? "" : " thumbnails"}` : "";
  fill(body, figure, about);
  body.scrollTop = 0;
  if (hadFocus) byId("close-details").focus();
}

function draw(item, modality, why, collection, signal) {
  const rows = [item, ...item.companions];
  const texts = [...new Set(rows.map((row) => row.previews.text).filter(Boolean))];
  const picture = thumbnail(item, texts[0] ?? item.id);
  const others = item.companions.filter((row) => row.previews.image !== item.previews.image);
  const metadata = presentFacts(item);
  const about = element(
    "div",
    { class: "about" },
    element("div", { class: "actions" }, searches(item, modality)),
    texts.length > 0 &&
      section(
        texts.length > 1 ? "Texts" : "Text",
        texts.map((text) => element("p", { class: "text", dir: "auto" }, text)),
      ),
    why,
    item.labels.length > 0 && section("Labels", element("div", { class: "labels" }, item.labels.map(label))),
    metadata.length > 0 && section("Details", facts(metadata)),
    others.length > 0 &&
      section("Other images", element("div", { class: "others" }, others.map((row) => thumbnail(row, row.id)))),
  );
  setBody(picture && element("figure", {}, picture), about, collection.pictures);
  if (picture && collection.pictures) enlarge(picture, item.id, signal);
}

function searches(item, from) {
  const targets = Object.hasOwn(item.searches, from) ? item.searches[from] : [];
  return targets.map((to) => {
    const text = `${to === from ? "Similar" : "Matching"} ${plural(to)}`;
    return link(() => asking({ id: item.id, from, to }), { class: "button" }, icon("search"), text);
  });
}

function label(name) {
  const filtered = () => chosen("label", [equal("label", name)]);
  return link(filtered, { class: "label", "--hue": hueOf(name), title: "Show only this label" }, name);
}

async function enlarge(picture, id, signal) {
  try {
    const content = await request("image/jpeg", "picture", { id }, { signal });
    URL.revokeObjectURL(pictureAddress);
    picture.src = pictureAddress = URL.createObjectURL(content);
  } catch (error) {
    const cause = error.status === 404 ? "is missing" : "couldn't be fetched";
    picture.parentNode.classList.add("small");
    picture.after(element("figcaption", { class: "quiet" }, `The full picture ${cause}, so this is a small copy.`));
  }
}

/** Opening it from a card, and each example from there, was a step in the history. Closing undoes them. */
function close() {
  if (history.state?.depth) history.go(-history.state.depth);
  else go({ ...current(), item: null }, { replace: true });
}

byId("close-details").onclick = close;
onClickOutside(dialog, close);
dialog.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey) return;
  if (event.key === "ArrowLeft") previous.click();
  if (event.key === "ArrowRight") next.click();
});
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  close();
});
