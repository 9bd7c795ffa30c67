// The list of results: waiting for it, showing more of it, saving it, and failing to get it.

import { current, go, href } from "./address.js";
import { card, lookOf } from "./cards.js";
import { byId, element, fill, note, waiting } from "./dom.js";
import { failure, headings, nothing, remarks, summary } from "./remarks.js";
import { counted, number, plural } from "./wording.js";

const PAGE = 60; // fills rows of two to six cards
const PLACEHOLDERS = 12;
const RENEWALS = 3;
const CHANGED = "The collection has changed meanwhile, so this list was renewed.";
const [list, more, end, download, saving] = ["results", "more", "end", "download", "saving"].map(byId);

function tell(status, inSheet = status) {
  byId("status").textContent = status;
  byId("sheet-status").textContent = inSheet;
}

export class Results {
  items = [];
  /** Resolves, to a failure or to null, when the latest load ends. */
  loading = null;
  /** What the server says of the whole list. */
  #about = null;
  #isLoading = false;
  #stop = new AbortController();

  /** `onVersion` is told the version of the collection that the items are from. */
  constructor(search, onVersion) {
    this.search = search;
    this.onVersion = onVersion;
    this.look = lookOf(search.target, search.collection);
    this.most = search.place.text || search.isRanked ? search.collection.limits.top : Infinity;
    more.hidden = true;
    more.onclick = () => this.#showMore();
    download.onclick = () => this.#download();
    for (const old of [byId("notes"), saving, end]) fill(old);
  }

  abandon() {
    this.#stop.abort();
  }

  get hasMore() {
    return this.items.length < Math.min(this.#about?.total ?? 0, this.most);
  }

  load(top) {
    if (!this.#isLoading) this.loading = this.#load(Math.min(Math.max(parseInt(top) || PAGE, 1), this.most));
    return this.loading;
  }

  loadMore() {
    const top = this.items.length + PAGE;
    history.replaceState(history.state, "", href({ ...current(), top }));
    return this.load(top);
  }

  async #load(top) {
    this.#setWaiting(true);
    try {
      const found = await this.#fetch(top, this.#about, this.items.length);
      this.#stop.signal.throwIfAborted();
      this.#setWaiting(false);
      this.#show(found);
      return null;
    } catch (error) {
      if (!this.#stop.signal.aborted) this.#fail(error);
      return error;
    }
  }

  /** The items from `start` on. If the collection changes on the way, they begin at the first. */
  async #fetch(top, about, start, renewals = RENEWALS) {
    const items = [];
    try {
      do {
        const offset = start + items.length;
        const stop = Math.min(top, offset + this.search.collection.limits.previews);
        const found = await this.search.stretch(offset, stop, about?.version, this.#stop.signal);
        about ??= found;
        items.push(...found.items);
        if (!found.items.length) break;
      } while (start + items.length < Math.min(top, about.total));
    } catch (error) {
      if (error.status !== 409 || !renewals) throw error;
      return this.#fetch(top, null, 0, renewals - 1);
    }
    return { about, start, items };
  }

  #setWaiting(isWaiting) {
    const isFirst = this.#about === null;
    this.#isLoading = isWaiting;
    list.setAttribute("aria-busy", isWaiting && isFirst);
    list.inert = isWaiting && isFirst; // its cards are those of another search
    more.setAttribute("aria-disabled", isWaiting);
    more.textContent = isWaiting ? "Loading…" : "Show more";
    fill(byId("message"));
    fill(byId("slow"), isWaiting && isFirst && waiting(""));
    if (!isWaiting || !isFirst) return;
    tell(this.search.place.text || this.search.isRanked ? "Searching…" : "Loading…");
    if (!list.children.length) {
      list.className = this.look;
      fill(list, Array.from({ length: PLACEHOLDERS }, () => element("li", { class: "waiting" })));
    }
  }

  #show({ about, start, items }) {
    const { search } = this;
    if (about.is_an_id) return go({ ...current(), id: search.place.text, text: null }, { replace: true });
    const isRenewed = start === 0 && this.#about !== null;
    this.#about = about;
    this.items.splice(start, Infinity, ...items);
    if (start === 0) {
      list.className = this.look;
      fill(list);
      fill(byId("notes"), remarks(about, search));
    }
    const above = headings(about, search);
    list.append(...items.flatMap((item, n) => [above.get(start + n) ?? [], card(item, search.target, this.look)]).flat());

    const count = this.items.length;
    const isCutOff = !this.hasMore && count < about.total;
    const cutOff = `The list ends after ${number(count)} of ${counted(about.total, search.target)}. Filters or more words can narrow it down.`;
    fill(end, isRenewed && note(CHANGED), isCutOff && note(cutOff));
    fill(byId("message"), count === 0 && nothing(search));
    more.hidden = !this.hasMore;
    tell(summary(about, count, search), counted(about.total, search.target));
    this.onVersion(about.version);
  }

  #fail(error) {
    this.#setWaiting(false);
    if (this.#about === null) {
      fill(list);
      tell("", error.message);
      fill(byId("message"), failure(error, () => go(current(), { state: history.state })));
    } else {
      fill(end, note(`No more can be shown just now. ${error.message}`));
      more.textContent = "Try again";
    }
  }

  async #showMore() {
    if (this.#isLoading) return;
    const first = this.items.length;
    if (!(await this.loadMore())) this.focus(first, { preventScroll: true });
  }

  focus(position, options) {
    list.querySelectorAll(".open")[position]?.focus(options);
  }

  /** A ranking is saved as far as it is shown, and a part of the collection whole. */
  async #download() {
    const { collection, target } = this.search;
    const say = (text) => this.#stop.signal.aborted || fill(saving, text && note(text));
    say("Making the table…");
    await this.loading; // the click may have been what sent a typed filter
    if (!this.items.length) return say("There are no results to save.");
    const { total, version } = this.#about;
    const isBrowsing = this.most === Infinity;
    const count = isBrowsing ? Math.min(total, collection.limits.count) : this.items.length;
    try {
      const address = URL.createObjectURL(await this.search.csv(count, version));
      element("a", { href: address, download: `${isBrowsing ? plural(target) : "results"}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
      const part = `The table has the first ${number(count)} of ${counted(total, target)}. Filters can narrow them down.`;
      say(isBrowsing && count < total && part);
    } catch (error) {
      const failed = error.status === 409 ? await this.load(this.items.length) : error;
      say(failed ? `The table can't be saved. ${failed.message}` : `${CHANGED} Choose CSV again to save it.`);
    }
  }
}

/** The arrow keys move among the cards as they lie. */
list.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
  const from = event.target.closest(".card");
  if (!step || !from || event.altKey || event.metaKey) return;
  const isUpOrDown = ["ArrowUp", "ArrowDown"].includes(event.key);
  const cards = [...list.querySelectorAll(".card")].filter((one) => !isUpOrDown || one.offsetLeft === from.offsetLeft);
  const next = cards[cards.indexOf(from) + step];
  if (!next) return;
  event.preventDefault();
  next.querySelector(".open").focus();
});
