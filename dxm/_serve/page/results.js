// The list of results: waiting for it, showing more of it, and having none or an error instead.

import { asking, changed, current, go, href } from "./address.js";
import { card, lookOf } from "./cards.js";
import { button, byId, element, fill, message, note } from "./dom.js";
import { counted, number, plural } from "./wording.js";

const PAGE = 60; // fills rows of two to six cards
const PLACEHOLDERS = 12;
const [list, status, more, download] = ["results", "status", "more", "download"].map(byId);

export class Results {
  items = [];
  #fetched = 0;
  #total = null;
  #isWhole = false;
  #isLoading = false;
  #stop = new AbortController();

  constructor(search, collection) {
    this.search = search;
    this.look = lookOf(search.target, collection);
    more.hidden = true;
    more.onclick = () => this.#showMore();
    download.disabled = true;
    download.onclick = () => this.#download();
    fill(byId("notes"));
  }

  abandon() {
    this.#stop.abort();
  }

  /** Resolves to whether the address's `top` items, or all that there are, are now shown. */
  async load(top = this.search.place.top) {
    const { signal } = this.#stop;
    const { isRanked, limits } = this.search;
    const wanted = Math.min(Math.max(parseInt(top) || PAGE, 1), isRanked ? limits.top : Infinity);
    this.#setWaiting(true);
    try {
      while (this.#fetched < wanted && !this.#isWhole) {
        const end = Math.min(wanted, this.#fetched + limits.previews);
        const found = await this.search.stretch(this.#fetched, end, signal);
        signal.throwIfAborted();
        this.#add(found, end);
      }
      this.#setWaiting(false);
      this.#sumUp();
    } catch (error) {
      if (signal.aborted) return;
      this.#setWaiting(false);
      this.#fail(error, () => this.load(top));
    }
  }

  #setWaiting(isWaiting) {
    const isFirst = this.#fetched === 0;
    this.#isLoading = isWaiting;
    list.setAttribute("aria-busy", isWaiting && isFirst);
    more.setAttribute("aria-disabled", isWaiting);
    more.textContent = isWaiting ? "Loading…" : "Show more";
    if (!isWaiting) return;
    fill(byId("message"));
    if (isFirst) status.textContent = this.search.isRanked ? "Searching…" : "Loading…";
    if (!list.children.length) {
      list.className = this.look;
      fill(list, Array.from({ length: PLACEHOLDERS }, () => element("li", { class: "waiting" })));
    }
  }

  #add({ items, total, warnings }, end) {
    const { isRanked, limits, target } = this.search;
    if (this.#fetched === 0) {
      list.className = this.look;
      fill(list);
      fill(byId("notes"), items.length > 0 && warnings.map(note));
      this.warnings = warnings;
    }
    const known = new Set(this.items.map((item) => item.id)); // the index may have changed since
    const fresh = items.filter((item) => !known.has(item.id));
    this.items.push(...fresh);
    list.append(...fresh.map((item) => card(item, target, this.look)));
    this.#fetched += items.length;
    this.#total = total;
    this.#isWhole = this.#fetched < end || this.#fetched >= (isRanked ? limits.top : total);
  }

  #sumUp() {
    const { isRanked, place, target } = this.search;
    const count = this.items.length;
    more.hidden = this.#isWhole;
    download.disabled = count === 0;
    if (count === 0) {
      status.textContent = `No ${plural(target)}`;
      fill(byId("message"), this.#nothing(place.where.length > 0));
    } else if (isRanked) {
      status.textContent = `${counted(count, target)}, best match first`;
    } else {
      const part = this.#isWhole ? "" : `${number(count)} of `;
      status.textContent = part + counted(this.#total, target);
    }
  }

  #nothing(isFiltered) {
    const kind = plural(this.search.target);
    if (!isFiltered) return message("search", "Nothing here", `There are no ${kind} to show.`);
    const slips = this.warnings.filter((text) => text.startsWith("There is no"));
    const text = slips.join(" ") || `No ${kind} meet all of the filters. Try with fewer.`;
    const clear = button("Clear the filters", () => go(changed({ where: [] })));
    return message("filter", "Nothing matches", text, clear);
  }

  #fail(error, again) {
    const isOfTheRequest = error.status >= 400 && error.status < 500;
    const title = isOfTheRequest ? "This search can't be made" : "Something went wrong";
    const browse = () => go(asking({ where: [], to: null }));
    const action = isOfTheRequest ? button("Browse the collection", browse) : button("Try again", again);
    if (this.#fetched === 0) fill(list);
    status.textContent = "";
    more.hidden = true;
    fill(byId("message"), message("alert", title, error.message, action));
  }

  async #showMore() {
    if (this.#isLoading) return;
    const first = this.items.length;
    const top = this.#fetched + PAGE;
    history.replaceState(history.state, "", href({ ...current(), top }));
    await this.load(top);
    if (!this.#stop.signal.aborted) this.focus(first, { preventScroll: true });
  }

  focus(position, options) {
    list.children[position]?.querySelector(".open")?.focus(options);
  }

  /** A ranking is saved as far as it is shown, and a part of the collection whole. */
  async #download() {
    const { isRanked, limits, target } = this.search;
    const count = isRanked ? this.#fetched : Math.min(this.#total, limits.count);
    try {
      const table = await this.search.csv(count);
      if (!isRanked && count < this.#total) {
        const text = `The table has the first ${number(count)} of ${counted(this.#total, target)}.`;
        fill(byId("notes"), note(`${text} Filters can narrow them down.`));
      }
      const address = URL.createObjectURL(table);
      element("a", { href: address, download: `${isRanked ? "results" : plural(target)}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
    } catch (error) {
      fill(byId("notes"), note(`The table can't be saved. ${error.message}`));
    }
  }
}

/** The arrow keys move among the cards as they lie. */
list.addEventListener("keydown", (event) => {
  const columns = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const cards = [...list.children];
  const next = cards[cards.indexOf(event.target.closest(".card")) + step];
  if (!next || event.altKey || event.metaKey) return;
  event.preventDefault();
  next.querySelector(".open")?.focus();
});
