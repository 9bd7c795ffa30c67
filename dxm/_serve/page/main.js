// Joins the parts: whenever the address changes, the page shows what it holds.

import { asking, current, go, onChange } from "./address.js";
import { json } from "./api.js";
import { showDetails } from "./details.js";
import { button, byId, fill, message } from "./dom.js";
import { showFilters } from "./filters.js";
import { showCollection, showSearch, takes } from "./header.js";
import { Results } from "./results.js";
import { Search } from "./search.js";
import { keep, onImage } from "./uploads.js";

const words = byId("words");
const scrolls = new Map();
let collection = null;
let results = null;
let loading = null;

async function show({ again = false, returning = false } = {}) {
  if (collection === null) return;
  const search = new Search(current(), collection);
  if (again || search.key !== results?.search.key) loading = showResults(search, returning);
  const shown = results;
  if (search.place.item !== null) await loading;
  if (shown === results) showDetails(current().item, results, collection);
}

async function showResults(search, returning) {
  const isFirst = results === null;
  results?.abandon();
  if (!isFirst) scrolls.set(results.search.key, scrollY);
  const shown = (results = new Results(search, collection));
  showSearch(collection, search);
  showFilters(collection, search);
  if (!isFirst) refreshCollection();
  await shown.load();
  if (shown === results && !isFirst) scrollTo(0, returning ? (scrolls.get(search.key) ?? 0) : 0);
}

/** The index may have changed since the page was opened. */
async function refreshCollection() {
  const newest = await json("collection").catch(() => collection); // the results show a failure
  if (JSON.stringify(newest) === JSON.stringify(collection)) return;
  collection = newest;
  showCollection(collection);
  showFilters(collection, results.search);
}

async function start() {
  fill(byId("message"));
  try {
    collection = await json("collection");
  } catch (error) {
    const title = "The collection can't be opened";
    return fill(byId("message"), message("alert", title, error.message, button("Try again", start)));
  }
  showCollection(collection);
  if (takes(collection, "image")) {
    onImage((file) => go(asking({ image: keep(file, collection.limits.upload) })));
  }
  show();
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  if (collection === null) return;
  const typed = words.value.trim() || null;
  go(asking(takes(collection, "text") ? { text: typed } : { id: typed }));
  if (matchMedia("(pointer: coarse)").matches) words.blur(); // or the keys would hide the results
};

byId("skip").onclick = () => (document.querySelector(".card .open") ?? byId("results")).focus();

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog")) return;
  event.preventDefault();
  words.select();
  words.focus();
});

onChange(show);
start();
