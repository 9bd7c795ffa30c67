// Joins the parts: whenever the address changes, the page shows what it holds.

import { asking, current, go, onChange } from "./address.js";
import { json } from "./api.js";
import { showDetails } from "./details.js";
import { button, byId, fill, message, waiting } from "./dom.js";
import { showFilters } from "./filters.js";
import { showCollection, showSearch } from "./header.js";
import { Results } from "./results.js";
import { Search } from "./search.js";
import { keep, onImage } from "./uploads.js";

const scrolls = new Map();
let collection = null;
let results = null;

async function show({ again = false, returning = false } = {}) {
  if (collection === null) return;
  const search = new Search(current(), collection);
  if (again || search.key !== results?.search.key) showResults(search, returning);
  const shown = results;
  if (search.place.item !== null && !shown.items.length) await shown.loading;
  if (shown === results) showDetails(current().item, results, collection);
}

async function showResults(search, returning) {
  const isFirst = results === null;
  results?.abandon();
  if (!isFirst) scrolls.set(results.search.key, scrollY);
  const shown = (results = new Results(search, followVersion));
  showSearch(collection, search);
  showFilters(search);
  await shown.load(search.place.top);
  if (shown === results && !isFirst) scrollTo(0, returning ? (scrolls.get(search.key) ?? 0) : 0);
}

/** The index may have changed since the page was opened. */
async function followVersion(version) {
  if (version === collection.version) return;
  collection = await json("collection").catch(() => collection); // the next results will try again
  showCollection(collection);
  showSearch(collection, results.search);
  showFilters(results.search);
}

async function start() {
  fill(byId("message"), waiting("Opening the collection…"));
  try {
    collection = await json("collection");
  } catch (error) {
    const title = "The collection can't be opened";
    return fill(byId("message"), message("alert", title, error.message, button("Try again", start)));
  }
  showCollection(collection);
  show();
}

byId("skip").onclick = () => (document.querySelector(".card .open") ?? byId("results")).focus();
onImage((file) => go(asking({ image: keep(file, collection?.limits.upload ?? Infinity) })));
onChange(show);
start();
