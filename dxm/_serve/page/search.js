// From an address to requests.

import { hasQuery } from "./address.js";
import { Failure, json, request } from "./api.js";
import { kept } from "./uploads.js";

/** An index may hold images alone, or texts alone. One that is empty still needs a tab. */
export function shownModalities(collection) {
  const all = Object.keys(collection.modalities);
  const filled = all.filter((name) => collection.modalities[name].items > 0);
  return filled.length ? filled : all;
}

export class Search {
  constructor(place, collection) {
    const modalities = shownModalities(collection);
    this.place = place;
    this.limits = collection.limits;
    this.isRanked = hasQuery(place);
    this.target = place.to ?? (modalities.includes("image") ? "image" : modalities[0]);
    this.source = place.from ?? this.target;
    if (place.text) this.source = "text";
    else if (place.image) this.source = "image";
    this.image = place.image && !place.text ? kept(place.image) : null;
    /** Equal for two places that differ only in how much of the same results they show. */
    this.key = JSON.stringify({ ...place, to: this.target, top: null, item: null });
  }

  /** The items from `offset` up to `top`, the server's warnings, and in browsing the `total`. */
  async stretch(offset, top, signal) {
    const found = await json(...(await this.#asked(top, { offset, previews: true }, signal)));
    return { ...found, items: found.items ?? found.results[0].hits };
  }

  async csv(top) {
    const reply = await request(...(await this.#asked(top, { offset: 0, format: "csv" })));
    return reply.blob();
  }

  /** One item as a hit, with the reasons for its score. */
  async explained(id, signal) {
    const found = await json(...(await this.#asked(1, { where: `id="${id}"`, explain: true }, signal)));
    return found.results[0].hits[0];
  }

  async #asked(top, more, signal) {
    const { text, id, where } = this.place;
    if (!this.isRanked) {
      return ["items", { modality: this.target, where, count: top - more.offset, ...more }, { signal }];
    }
    const query = text ? { text } : this.image ? {} : { id };
    const keys = { ...query, from: this.source, to: this.target, top, where, ...more };
    return ["search", keys, { signal, image: this.image && (await this.#upload()) }];
  }

  async #upload() {
    const file = await this.image;
    if (!file) {
      const text = "This search was by an image, which stays in the browser that it was chosen in.";
      throw new Failure(`${text} Choose the image again.`, 410);
    }
    if (file.size > this.limits.upload) {
      throw new Failure(`An image may have up to ${this.limits.upload / 1e6} MB.`, 413);
    }
    return file;
  }
}
