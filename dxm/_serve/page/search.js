// From an address to requests.

import { Failure, NO_PICTURE, json, request } from "./api.js";
import { kept } from "./uploads.js";

export const takes = (collection, modality) => Boolean(collection.modalities[modality]?.encoder);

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
    this.collection = collection;
    /** Words that no encoder takes are only looked for. */
    this.isRanked = place.text ? takes(collection, "text") : Boolean(place.id || place.image);
    this.target = place.to ?? (modalities.includes("image") ? "image" : modalities[0]);
    this.source = place.from ?? this.target;
    if (place.text) this.source = "text";
    else if (place.image) this.source = "image";
    /** Words set a chosen picture aside, and don't discard it. */
    this.image = place.image && kept(place.image);
    /** Equal for two places that differ only in how much of the same results they show. */
    this.key = JSON.stringify({ ...place, to: this.target, top: null, item: null });
  }

  /** The items from `offset` up to `top`, if the collection is still at this `version`. */
  async stretch(offset, top, version, signal) {
    return json("page/results", ...(await this.#asked({ offset, top, version }, signal)));
  }

  async csv(top, version) {
    return request("text/csv", "page/table", ...(await this.#asked({ top, version })));
  }

  async reasons(item, signal) {
    return json("page/reasons", ...(await this.#asked({ item }, signal)));
  }

  /** The filters, with as many items beside each value as a click on it would give. */
  async filters(signal) {
    const { text, id, image, where } = this.place;
    const words = text && !this.isRanked ? [`any~${text}`] : [];
    const item = id && !text && !image ? { id, from: this.source } : {};
    return json("page/filters", { ...item, to: this.target, where: [...where, ...words] }, { signal });
  }

  async #asked(more, signal) {
    const { text, id, where } = this.place;
    const image = !text && this.image ? await this.#upload() : null;
    const query = text ? { text } : image ? {} : { id, from: id && this.source };
    return [{ ...query, to: this.target, where, ...more }, { method: "POST", image, signal }];
  }

  async #upload() {
    const file = await this.image;
    const most = this.collection.limits.upload;
    if (!takes(this.collection, "image")) throw new Failure("This collection can't be searched by a picture.", 405);
    if (!file) throw new Failure("This search was by a picture, which stays in the browser that it was chosen in.", 410);
    if (file.size === 0) throw new Failure(NO_PICTURE, 415);
    if (file.size > most) throw new Failure(`This picture is too large. It may have up to ${most / 1e6} MB.`, 413);
    return file;
  }
}
