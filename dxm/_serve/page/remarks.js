// What the page says of a list of results, or in its place. `about` is the server's account of it.

import { asking, changed, current, go, link } from "./address.js";
import { chosen, equal, without, worded } from "./conditions.js";
import { button, byId, element, icon, message, note } from "./dom.js";
import { counted, number, plural } from "./wording.js";

const unfiltered = () => changed({ where: [] });
const withoutFilters = () => link(unfiltered, { class: "action" }, "Search without the filters");
const have = (count, target) => `${counted(count, target)} ${count === 1 ? "has" : "have"}`;

export function summary(about, count, { isRanked, place, target }) {
  if (count === 0) return `No ${plural(target)}`;
  const amount = (count < about.total ? `${number(count)} of ` : "") + counted(about.total, target);
  if (!isRanked) return place.text ? `${amount} with your words` : amount;
  if (about.literal) return `${amount}, those with your words first`;
  return `${amount}, ${about.weak ? "nearest" : "best match"} first`;
}

/** By position, the headings that stand before the list's items. */
export function headings(about, { isRanked, target }) {
  const heading = (title, text) =>
    element("li", { class: "heading" }, element("h2", {}, title), element("p", { class: "quiet" }, text));
  if (!about.literal || !isRanked) return new Map();
  const others = about.weak
    ? heading("Nothing else fits well", `These are the nearest other ${plural(target)}.`)
    : heading(`Other ${plural(target)} that fit`, "They lack your words. The best come first.");
  const literal = heading(`${have(about.literal, target)} your words`, "In a caption, a name, a label or other details.");
  return new Map([[0, literal], [about.literal, others]]);
}

export function remarks(about, { target }) {
  const isWeak = about.weak && !about.literal;
  const offers = about.offers.map(offer).filter(Boolean);
  return [
    (isWeak || about.hidden > 0) &&
      note(
        isWeak && element("strong", {}, about.better_unfiltered ? "Nothing fits well under these filters." : "Nothing fits well."),
        isWeak && ` These are the nearest ${plural(target)}. `,
        about.hidden > 0 && `The filters hide ${counted(about.hidden, target)} with your words. `,
        (about.hidden > 0 || about.better_unfiltered) && withoutFilters(),
      ),
    about.read_up_to !== null && note(`Your text is too long. What comes after “…${about.read_up_to}” doesn't count towards what fits.`),
    about.left_out.map(({ key, count, example }) =>
      note(`${have(count, target)} a value of ${key} that can't be compared, such as “${example}”. The filter leaves ${count === 1 ? "it" : "them"} out.`),
    ),
    offers.length > 0 && element("p", { class: "offers" }, element("span", { class: "quiet" }, "Show only"), offers),
  ];
}

/** The words are one of a filter's values. */
function offer({ key, value, count, several, in_span }) {
  const condition = in_span ? `${key}=${value}` : equal(key, value);
  if (current().where.includes(condition)) return null;
  const parts = [icon("filter"), worded(condition), element("small", {}, number(count))];
  return link(() => chosen(key, [condition], several), { class: "button" }, parts);
}

export function nothing({ isRanked, place, target }) {
  const kind = plural(target);
  if (place.where.length) {
    const clear = button("Clear the filters", () => go(unfiltered()));
    return message("filter", "Nothing matches", `There are no such ${kind} under these filters. Try with fewer.`, clear);
  }
  if (place.text && !isRanked) return message("search", "Nothing matches", `No ${kind} have all of these words.`);
  return message("search", "Nothing here", `There are no ${kind} to show.`);
}

export function failure(error, again) {
  const { status, condition, detail } = error;
  const refused = (...parts) => message("alert", "This search can't be made", ...parts);
  if (condition) {
    const remove = button("Remove this filter", () => go(without(condition)));
    return refused(`The filter “${worded(condition)}” doesn't suit this collection.`, remove);
  }
  if ([410, 413, 415].includes(status)) return refused(error.message, button("Choose a picture", () => byId("file").click()));
  if (![400, 404, 405].includes(status)) return message("alert", "Something went wrong", error.message, button("Try again", again));
  const browse = button("Browse the collection", () => go(asking({ to: null })));
  return refused(error.message, browse, detail && element("details", {}, element("summary", {}, "For the collection's keeper"), detail));
}
