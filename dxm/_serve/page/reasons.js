// Why an item matched: the parts of its score, and what carries them.

import { element, fill } from "./dom.js";
import { score } from "./wording.js";

const PARTS = { class: "Its kind (class)", pair: "Itself (pair)" };
const SIDES = { query: "The query", hit: "This item" };

/** The rank and score are there at once, and the rest comes from the server. */
export function reasons(results, position, signal) {
  const { id, score: total } = results.items[position];
  const summary = element("p", {}, `Rank ${position + 1}, with a score of ${score(total)}.`);
  const whole = element("div", { class: "reasons" }, summary);
  results.search.explained(id, signal).then(
    (hit) => hit && fill(whole, summary, explanation(hit.explanation)),
    (error) => fill(whole, summary, remark(error.message)),
  );
  return whole;
}

const remark = (text) => element("p", { class: "quiet" }, text);

function explanation(why) {
  const parts = Object.keys(PARTS).filter((part) => why[part]);
  const atoms = (why.atoms ?? []).map((one) => [named(`Atom ${one.atom}`, one), one.contribution]);
  return [
    parts.length > 1 && bars(parts.map((part) => [PARTS[part], why[part]])),
    why.classes?.length > 0 && classes(why.classes),
    atoms.length > 0 && [remark("The atoms that carry the score"), bars(atoms)],
    why.training_items?.length > 0 && likenesses(why.training_items),
  ];
}

const named = (name, { labels }) => (labels.length ? `${name} (${labels.join(", ")})` : name);

function bars(amounts) {
  const sum = amounts.reduce((total, [, amount]) => total + Math.abs(amount), 0);
  const rows = amounts.map(([name, amount]) => {
    const look = { class: amount < 0 ? "against" : null, "--share": `${(100 * Math.abs(amount)) / sum}%` };
    return [
      element("span", {}, name),
      element("div", { class: "track" }, element("div", look)),
      element("span", { class: "amount" }, score(amount)),
    ];
  });
  return element("div", { class: "parts" }, rows);
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, line("th", headings), rows.map((cells) => line("td", cells)));
}

function classes(shared) {
  const rows = shared.map((one) => [one.label, score(one.query), score(one.hit)]);
  return table(["Score as", "Query", "Item"], rows);
}

function likenesses(items) {
  const nameOf = ({ id, row }) => id ?? (row === null ? "A training item" : `Row ${row}`);
  const tables = Object.entries(SIDES).map(([side, subject]) => {
    const own = items.filter((one) => one.side === side);
    const rows = own.map((one) => [named(nameOf(one), one), score(one.weight)]);
    return rows.length > 0 && table([`${subject} is like`, "Weight"], rows);
  });
  return element("details", {}, element("summary", {}, "Training items behind the match"), tables);
}
