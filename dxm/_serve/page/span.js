// A filter's fields "from" and "to". They take text, so that a year, a month or a whole span will do.

import { current, go } from "./address.js";
import { chosen, isOn } from "./conditions.js";
import { Draft, element } from "./dom.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?$/i;
const DATE = /^\d{4}(-(0[1-9]|1[0-2])(-[0-3]\d([ T]\d\d:\d\d(:\d\d)?)?)?)?$/;
const BETWEEN = /[-–—]|\.\.+|\bto\b/g;
const ENDS = [[">=", "from"], ["<=", "to"]];

export class Span {
  constructor(key) {
    this.key = key;
    const fields = ENDS.map(([, word]) => element("input", { "aria-label": `${key} ${word}`, onchange: () => this.#apply() }));
    this.drafts = fields.map((field) => new Draft(field));
    this.hint = element("p", { class: "hint", role: "alert", hidden: "" });
    this.form = element("form", { class: "span", onsubmit: (event) => event.preventDefault() }, fields, this.hint);
  }

  show(span, several) {
    this.isDate = span.kind === "date";
    this.several = several;
    this.examples = [span.min, span.max].map((end) => this.#shortened(end, span));
    this.form.classList.toggle("long", this.examples.some((end) => end.length > 5));
    ENDS.forEach(([sign, word], side) => {
      const prefix = this.key + sign;
      this.drafts[side].field.placeholder = `${word} ${this.examples[side]}`;
      this.drafts[side].show(current().where.find((one) => one.startsWith(prefix))?.slice(prefix.length) ?? "");
    });
    return this.form;
  }

  /** With enough digits to tell a hundred places between the ends. */
  #shortened(end, { kind, min, max }) {
    if (kind === "date") return end.slice(0, "2020-05-17".length);
    if (kind === "integer" || min === max) return String(end);
    const decimals = 2 - Math.floor(Math.log10(max - min));
    return String(Number(Number(end).toFixed(Math.min(Math.max(decimals, 0), 100))));
  }

  /** No end, one, or the two of a span such as 2015-2018. Null if the text is none of these. */
  #endsIn(typed) {
    const text = typed.normalize("NFKC").replaceAll("−", "-").trim();
    const isEnd = (part) => (this.isDate ? DATE : NUMBER).test(part);
    if (!text || isEnd(text)) return [text];
    for (const { index, 0: sign } of text.matchAll(BETWEEN)) {
      const [from, to] = [text.slice(0, index).trim(), text.slice(index + sign.length).trim()];
      if (isEnd(from) && isEnd(to) && (this.isDate || Number(from) <= Number(to))) return [from, to];
    }
    return null;
  }

  #apply() {
    const typed = this.drafts.map(({ field }) => this.#endsIn(field.value));
    const [min, max] = this.examples;
    const advice = this.isDate ? `a year, or a date such as ${max}` : `a number such as ${min}, or a span such as ${min} to ${max}`;
    this.hint.textContent = `This isn't applied yet. Type ${advice}.`;
    this.hint.hidden = !typed.includes(null);
    this.drafts.forEach(({ field }, side) => field.setAttribute("aria-invalid", typed[side] === null));
    if (!this.hint.hidden) return;

    const ends = typed.find((some) => some.length === 2) ?? typed.flat();
    const prefixes = ENDS.map(([sign]) => this.key + sign);
    const isEnd = (one) => prefixes.some((prefix) => one.startsWith(prefix));
    const kept = current().where.filter((one) => this.several && isOn(this.key, one) && !isEnd(one));
    for (const draft of this.drafts) draft.send();
    go(chosen(this.key, [...kept, ...ends.flatMap((end, side) => (end ? prefixes[side] + end : []))]));
  }
}
