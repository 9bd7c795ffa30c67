// The address's conditions: writing them, reading them out, and changing those of one key.

import { changed, current } from "./address.js";

const PLAIN_WORDS = /^\p{L}([\p{L}\p{N} _-]*[\p{L}\p{N}])?$/u;
const SIGNS = { "=": ": ", "!=": " is not ", "<=": " up to ", ">=": " from ", "~": " has ", "!~": " lacks " };

/** In quotes, a value means itself, and not a date, a part of a text or the lack of a value. */
export function equal(key, value) {
  const isPlain = ["label", "split"].includes(key) && PLAIN_WORDS.test(value) && value !== "null";
  return isPlain ? `${key}=${value}` : `${key}="${value}"`;
}

/** Before ~, `text` and `any` are dxm's own keys. */
export const holding = (key, words) => `${["text", "any"].includes(key) ? "metadata." : ""}${key}~${words}`;

export const isOn = (key, condition) =>
  [key, `metadata.${key}`].some((name) => condition.startsWith(name) && /^\s*(!?[=~]|[<>])/.test(condition.slice(name.length)));

/** This place with some conditions on a key, which replace the key's others unless `adding`. */
export function chosen(key, conditions, adding = false) {
  const others = current().where.filter((one) => adding || !isOn(key, one));
  return changed({ where: [...new Set([...others, ...conditions])] });
}

export const without = (condition) => changed({ where: current().where.filter((one) => one !== condition) });

export const worded = (condition) =>
  condition.replace(/="(.*)"$/s, "=$1").replace(/[!<>]=|!?~|[=<>]/, (sign) => SIGNS[sign] ?? ` ${sign} `);
