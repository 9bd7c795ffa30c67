// Why an item matched: how close it is, a sentence, and the training items behind that.

import { current, link } from "./address.js";
import { closeness, foundIn, thumbnail } from "./cards.js";
import { button, element, fill } from "./dom.js";
import { number } from "./wording.js";

const WEAK_STEPS = 2;
const remark = (text) => element("p", { class: "quiet" }, text);

/** What the list knows is there at once, and the rest comes from the server. */
export function reasons(search, hit, position, signal) {
  const rest = element("div", { class: "reasons" });
  const load = async () => {
    fill(rest, remark("Finding the reasons…"));
    try {
      fill(rest, explanation(await search.reasons(hit.id, signal)));
    } catch (error) {
      fill(rest, remark(`The reasons can't be shown. ${error.message}`), button("Try again", load));
    }
  };
  const isByMethod = Boolean(hit.closeness) || !hit.literal;
  if (isByMethod) load();
  return element(
    "div",
    { class: "reasons" },
    hit.closeness && element("p", { class: "standing" }, closeness(hit, " match"), `Number ${number(position + 1)} in the list`),
    hit.closeness?.step <= WEAK_STEPS && element("p", {}, "It doesn't fit well, so the likeness below is only slight."),
    hit.literal && element("div", {}, element("p", {}, "It has your words."), hit.found.map(foundIn)),
    isByMethod && rest,
  );
}

function explanation({ sentence, examples, elsewhere }) {
  return [
    element("p", {}, sentence),
    examples.map(({ of, items }) => [
      remark(`Examples that are like ${of}`),
      element("div", { class: "examples" }, items.map(example)),
    ]),
    elsewhere && !examples.length && remark("The examples that the search learnt from are not in this collection."),
  ];
}

/** It opens over the hit, so Back returns to that. */
function example(item) {
  const depth = history.state?.depth;
  const name = item.labels.join(", ") || item.id;
  const attributes = { title: item.id, state: depth && { depth: depth + 1 } };
  const shown = thumbnail(item, item.previews.text ?? item.id) || element("q", {}, item.previews.text ?? item.id);
  return link(() => ({ ...current(), item: item.id }), attributes, shown, element("small", {}, name));
}
