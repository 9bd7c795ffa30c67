// Why an item matched.

import { element } from "./dom.js";
import { score } from "./wording.js";

export function reasons(results, position) {
  return element("p", {}, `Rank ${position + 1}, with the score ${score(results.items[position].score)}.`);
}
