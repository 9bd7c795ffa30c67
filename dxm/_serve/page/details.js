// One item over the results: its picture, texts and metadata, and why it matched.

import { asking, changed, current, go, link } from "./address.js";
import { json, request } from "./api.js";
import { facts, hueOf, presentFacts, thumbnail } from "./cards.js";
import { byId, element, fill, icon, message, onClickOutside } from "./dom.js";
import { equal } from "./filters.js";
import { reasons } from "./reasons.js";
import { plural } from "./wording.js";

const [dialog, body, previous, next] = ["details", "details-body", "previous", "next"].map(byId);
let stop = new AbortController();
let pictureAddress = null;

const section = (title, ...content) => element("section", {}, element("h3", {}, title), content);

export async function showDetails(id, results, collection) {
  stop.abort();
  if (id === null) return dialog.close();
  const { signal } = (stop = new AbortController());
  const position = results.items.findIndex((item) => item.id === id);
  byId("details-title").textContent = id;
  aim(previous, position >= 0 && results.items[position - 1]);
  aim(next, position >= 0 && results.items[position + 1]);
  dialog.onclose = () => position >= 0 && !dialog.open && results.focus(position);
  try {
    const item = await json("item", { modality: results.search.target, id }, { signal });
    signal.throwIfAborted();
    const why = results.search.isRanked && position >= 0 && reasons(results, position, signal);
    draw(item, results.search.target, why && section("Why it matched", why), collection, signal);
  } catch (error) {
    if (signal.aborted) return;
    dialog.className = "";
    fill(body, message("alert", "This item can't be shown", error.message));
  }
  if (!dialog.open) dialog.showModal();
}

function aim(arrow, item) {
  if (!item && document.activeElement === arrow) byId("close-details").focus();
  arrow.disabled = !item;
  arrow.onclick = () => go({ ...current(), item: item.id }, { replace: true, state: history.state });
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
    item.labels.length > 0 && section("Labels", element("div", { class: "labels" }, item.labels.map(label))),
    why,
    metadata.length > 0 && section("Metadata", facts(metadata)),
    others.length > 0 &&
      section("Other images", element("div", { class: "others" }, others.map((row) => thumbnail(row, row.id)))),
  );
  dialog.className = picture ? "pictured" : "";
  dialog.classList.toggle("thumbnails", Boolean(picture) && !collection.pictures);
  const hadFocus = body.contains(document.activeElement);
  fill(body, picture && element("figure", {}, picture), about);
  if (hadFocus) byId("close-details").focus();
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
  const filtered = () => changed({ where: [...new Set([...current().where, equal("label", name)])] });
  return link(filtered, { class: "label", "--hue": hueOf(name), title: "Show only this label" }, name);
}

async function enlarge(picture, id, signal) {
  try {
    const content = await (await request("picture", { id }, { signal })).blob();
    URL.revokeObjectURL(pictureAddress);
    picture.src = pictureAddress = URL.createObjectURL(content);
  } catch {
    // The thumbnail stays.
  }
}

/** Opening it from a card was a step in the history, and closing takes that step back. */
function close() {
  if (history.state?.overResults) history.back();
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
