// Filters made from the labels and the metadata. Each control adds or removes a condition.
// Controls stay from one search to the next, so that no typing, Tab or click is lost on them.

import { current, go, link, openOver } from "./address.js";
import { chosen, equal, holding, without, worded } from "./conditions.js";
import { arrange, button, byId, element, icon, onClickOutside, refill } from "./dom.js";
import { Span } from "./span.js";
import { number } from "./wording.js";

const FEW_VALUES = 8;
const LISTED_VALUES = 40;
const OPEN_KEYS = 5;
const [panel, sheet] = ["filters", "sheet"].map(byId);
const groups = new Map();
let stop = new AbortController();

const alike = new Intl.Collator(undefined, { sensitivity: "base", ignorePunctuation: true });

/** One key's controls. `about` is the server's account of it. */
class Group {
  #buttons = new Map();
  #isExpanded = false;

  constructor(key, isOpen) {
    this.key = key;
    this.span = new Span(key);
    this.more = element("button", { class: "value all", onclick: () => this.#expand() }, "More…");
    this.options = element("datalist", { id: `values-${groups.size}` });
    this.field = element("input", { list: this.options.id, placeholder: "Type a value", "aria-label": key });
    this.form = element("form", { onsubmit: (event) => this.#chooseTyped(event) }, this.field, this.options);
    this.title = element("summary", {}, element("h3", {}, key));
    this.root = element("details", { open: isOpen ? "" : null });
  }

  show(about = this.about) {
    const { span, values, distinct, unique, several } = about;
    const { where } = current();
    if (about !== this.about) refill(this.options, values.map(([value]) => element("option", { value })));
    this.about = about;
    const isTyped = distinct > LISTED_VALUES;
    const few = this.key === "label" ? LISTED_VALUES / 2 : FEW_VALUES;
    const offered = unique && isTyped ? 0 : Math.min(values.length, LISTED_VALUES); // titles aren't listed
    const limit = this.#isExpanded || offered <= few + 2 ? offered : few;
    const shown = values.filter(([value], rank) => rank < limit || where.includes(equal(this.key, value)));
    shown.sort(([a], [b]) => a.localeCompare(b, undefined, { numeric: true }));
    const buttons = shown.map(([value, count]) => this.#button(value, count, where));
    arrange(this.root, [this.title, span && this.span.show(span, several), ...buttons, limit < offered && this.more, isTyped && this.form]);
    return this.root;
  }

  #button(value, count, where) {
    const condition = equal(this.key, value);
    if (!this.#buttons.has(value)) {
      const onclick = () => go(current().where.includes(condition) ? without(condition) : this.#with(condition));
      const parts = [element("span", {}, value), element("small")];
      this.#buttons.set(value, element("button", { class: "value", title: value, onclick }, parts));
    }
    const made = this.#buttons.get(value);
    made.setAttribute("aria-pressed", where.includes(condition));
    made.classList.toggle("none", count === 0);
    made.lastChild.textContent = number(count);
    return made;
  }

  #with(condition) {
    return chosen(this.key, [condition], this.about.several);
  }

  #expand() {
    this.#isExpanded = true;
    this.show().querySelector(".value").focus();
  }

  /** The one value that is spelt like this, or else all that have these words. */
  #chooseTyped(event) {
    event.preventDefault();
    const typed = this.field.value.trim();
    if (!typed) return;
    const values = this.about.values.map(([value]) => value).filter((value) => alike.compare(value, typed) === 0);
    const isExact = values.length === 1 || !/[\p{L}\p{N}]/u.test(typed);
    go(this.#with(isExact ? equal(this.key, values[0] ?? typed) : holding(this.key, typed)));
  }
}

function chip(condition) {
  const text = worded(condition);
  const attributes = { class: "condition", "aria-label": `Remove the filter ${text}` };
  return link(() => without(condition), attributes, text, icon("close"));
}

function showKeys(keys) {
  const shown = keys.map((about, position) => {
    if (!groups.has(about.key)) groups.set(about.key, new Group(about.key, position < OPEN_KEYS));
    return groups.get(about.key).show(about);
  });
  arrange(panel, shown);
  panel.hidden = byId("open-filters").hidden = keys.length === 0;
  panel.classList.remove("stale");
}

/** Counts are hidden while they are those of another search. */
export async function showFilters(search) {
  stop.abort();
  const { signal } = (stop = new AbortController());
  refill(byId("conditions"), search.place.where.map(chip));
  for (const group of groups.values()) group.show();
  panel.classList.add("stale");
  try {
    const { keys } = await search.filters(signal);
    if (!signal.aborted) showKeys(keys);
  } catch (error) {
    if (signal.aborted || error.status === 400 || panel.querySelector("details")) return;
    arrange(panel, [element("p", { class: "quiet" }, "The filters can't be shown."), button("Load them again", () => showFilters(search))]);
    panel.hidden = byId("open-filters").hidden = false;
  }
}

// On a narrow screen, the same panel moves into a sheet.
byId("open-filters").onclick = () => {
  sheet.append(panel);
  openOver(sheet, () => document.querySelector(".columns").prepend(panel));
};
byId("close-filters").onclick = () => sheet.close();
onClickOutside(sheet, () => sheet.close());
