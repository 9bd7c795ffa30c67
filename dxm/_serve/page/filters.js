// Filters made from the labels and the metadata. Each control adds or removes a condition.

import { changed, current, go, link } from "./address.js";
import { byId, element, icon, onClickOutside, refill } from "./dom.js";
import { number } from "./wording.js";

const FEW_VALUES = 8;
const LISTED_VALUES = 40;
const OPEN_KEYS = 5;
const PLAIN_WORDS = /^\p{L}([\p{L}\p{N} _-]*[\p{L}\p{N}])?$/u;
const [panel, sheet] = ["filters", "sheet"].map(byId);
const expanded = new Set();
const opened = new Map();
/** The panel is then not drawn again, or the Tab or click that left the field would be lost. */
let isLeavingField = false;

/** In quotes, a value means itself, and not a date, a part of a text or the lack of a value. */
export function equal(key, value) {
  const isPlain = ["label", "split"].includes(key) && PLAIN_WORDS.test(value) && value !== "null";
  return isPlain ? `${key}=${value}` : `${key}="${value}"`;
}

function replace(prefixes, conditions) {
  const others = current().where.filter((one) => !prefixes.some((start) => one.startsWith(start)));
  go(changed({ where: [...others, ...conditions] }));
}

const without = (condition) => changed({ where: current().where.filter((one) => one !== condition) });

function choices(key, about, view) {
  const counts = Object.entries(about.values);
  const isMultiple = about.kind === "list" || counts.reduce((sum, [, count]) => sum + count, about.missing) > view.rows;
  const choose = (condition) => {
    if (view.where.includes(condition)) go(without(condition));
    else replace(isMultiple ? [] : [`${key}=`], [condition]);
  };
  counts.sort(([a, m], [b, n]) => n - m || a.localeCompare(b));
  const most = key === "label" ? LISTED_VALUES / 2 : FEW_VALUES;
  const isCut = !expanded.has(key) && counts.length > most + 2;
  const limit = isCut ? most : LISTED_VALUES;
  const shown = counts.filter(([value], rank) => rank < limit || view.where.includes(equal(key, value)));
  shown.sort(([a], [b]) => a.localeCompare(b, undefined, { numeric: true }));
  const buttons = shown.map(([value, count]) => {
    const condition = equal(key, value);
    const pressed = view.where.includes(condition);
    const attributes = { class: "value", "aria-pressed": pressed, "data-key": condition, title: value };
    return element(
      "button",
      { ...attributes, onclick: () => choose(condition) },
      element("span", {}, value),
      view.showsCounts && element("small", {}, number(count)),
    );
  });
  const expand = () => {
    expanded.add(key);
    view.redraw();
    opened.get(key).querySelector(".value").focus();
  };
  const isUnique = counts[0][1] === 1 && about.distinct > LISTED_VALUES; // such as a title
  if (isUnique) return [typed(key, counts, choose)];
  return [
    buttons,
    isCut && element("button", { class: "value all", onclick: expand }, "More…"),
    about.distinct > LISTED_VALUES && typed(key, counts, choose),
  ];
}

function typed(key, counts, choose) {
  const id = `values of ${key}`;
  const attributes = { list: id, placeholder: "Type a value", "aria-label": key, "data-key": id };
  const field = element("input", attributes);
  const options = counts.map(([value]) => element("option", { value }));
  const onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim()) choose(equal(key, field.value));
  };
  return element("form", { onsubmit }, field, element("datalist", { id }, options));
}

/** Dates are typed as text, so that a year or a month is enough. */
function range(key, about, view) {
  const isDate = about.kind === "date";
  const shortened = (end) => {
    if (isDate) return end.slice(0, "2020-05-17".length);
    return about.kind === "number" ? Number(Number(end).toPrecision(3)) : end;
  };
  const ends = [[">=", "from", about.min], ["<=", "to", about.max]].map(([sign, word, end]) => {
    const prefix = key + sign;
    const field = element("input", {
      type: isDate ? "text" : "number",
      step: "any",
      placeholder: `${word} ${shortened(end)}`,
      value: view.where.find((one) => one.startsWith(prefix))?.slice(prefix.length),
      "aria-label": `${key} ${word}`,
      "data-key": prefix,
    });
    field.onchange = () => {
      isLeavingField = true;
      replace([prefix], field.value.trim() ? [prefix + field.value.trim()] : []);
      isLeavingField = false;
    };
    return field;
  });
  const onsubmit = (event) => event.preventDefault();
  return element("form", { class: isDate ? "dates" : null, onsubmit }, ends);
}

function isUseful([, about]) {
  if (!about.values) return about.min !== null && (about.min !== about.max || about.missing > 0);
  const distinct = Object.values(about.values).filter(Boolean).length;
  return distinct > 1 || (distinct === 1 && about.missing > 0);
}

function group([key, about], position, view) {
  const open = opened.get(key)?.open ?? position < OPEN_KEYS;
  const controls = about.values ? choices(key, about, view) : range(key, about, view);
  const title = element("summary", { "data-key": `all of ${key}` }, element("h3", {}, key));
  opened.set(key, element("details", { open: open ? "" : null }, title, controls));
  return opened.get(key);
}

function chip(condition) {
  const text = condition
    .replace(/="(.*)"$/s, "=$1")
    .replace(/!=|<=|>=|[=<>]/, (sign) => ({ "=": ": ", "!=": " ≠ ", "<=": " ≤ ", ">=": " ≥ " })[sign] ?? ` ${sign} `);
  const attributes = { class: "condition", "aria-label": `Remove the filter ${text}` };
  return link(() => without(condition), attributes, text, icon("close"));
}

export function showFilters(collection, search) {
  const { where } = search.place;
  const view = {
    where,
    rows: collection.rows,
    // Rows are counted, which are not the items where an image has several captions.
    showsCounts: collection.modalities[search.target]?.items === collection.rows,
    redraw: () => showFilters(collection, search),
  };
  const keys = Object.entries(collection.keys).filter(isUseful);
  keys.sort(([a], [b]) => (b === "label") - (a === "label"));
  panel.hidden = byId("open-filters").hidden = keys.length === 0;
  if (!isLeavingField) refill(panel, keys.map((entry, position) => group(entry, position, view)));
  refill(byId("conditions"), where.map(chip));
}

// On a narrow screen, the same panel moves into a sheet.
byId("open-filters").onclick = () => {
  sheet.append(panel);
  sheet.showModal();
};
sheet.onclose = () => document.querySelector(".columns").prepend(panel);
byId("close-filters").onclick = () => sheet.close();
onClickOutside(sheet, () => sheet.close());
