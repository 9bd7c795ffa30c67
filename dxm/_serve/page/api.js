// Requests to the server. Each one ends, and its failure is told in a visitor's words.
// The token travels in a header, and is kept for this tab only.

import { byId } from "./dom.js";

const TOKEN = "dxm token";
const SENDABLE = /^[!-~]+$/;
/** How many milliseconds the server may be silent. An upload adds to that, at this many bytes each. */
const PATIENCE = 20_000;
const SLOWEST_UPLOAD = 100;

const SILENT = "The collection took too long to answer.";
const CUT_OFF = "The collection can't be reached. Check your connection.";
const GARBLED = "The answer didn't come from the collection, or was damaged. Your network may want you to sign in.";
const REFUSED = "The link may be mistyped or out of date, or this collection can't be searched in that way.";
export const NO_PICTURE = "This file is not a picture, or it is damaged. Try another, such as a JPEG or a PNG.";
const TOLD = {
  404: "It is not in the collection, or not any more.",
  408: "The picture took too long to send. Try a smaller one.",
  409: "The collection is being changed just now.",
  413: "This picture is too large. Try a smaller copy of it.",
  415: NO_PICTURE,
  503: "The collection is busy or unavailable just now. Try again in a moment.",
};
let entering = null;

export class Failure extends Error {
  /** The server's own `error` is for programs. It may name the `condition` that is at fault. */
  constructor(text, status = 0, { error, condition } = {}) {
    super(text);
    Object.assign(this, { status, condition, detail: error });
  }
}

/** Keys with lists are repeated, and those without a value are left out. */
export function parameters(keys) {
  const pairs = Object.entries(keys).flatMap(([key, value]) =>
    [value ?? []].flat().map((one) => [key, one]),
  );
  return new URLSearchParams(pairs);
}

/** A status and a whole body. A slow line may take long, as long as something arrives. */
async function exchange(route, keys, token, { method = "GET", image, signal } = {}) {
  const stop = new AbortController();
  let timer;
  const wait = (milliseconds) => {
    clearTimeout(timer);
    timer = setTimeout(() => stop.abort(), milliseconds);
  };
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (image) headers["Content-Type"] = "application/octet-stream";
  signal?.throwIfAborted();
  signal?.addEventListener("abort", () => stop.abort());
  wait(PATIENCE + (image?.size ?? 0) / SLOWEST_UPLOAD);
  try {
    const reply = await fetch(`api/${route}?${parameters(keys)}`, { method, body: image, headers, signal: stop.signal });
    const reader = reply.body.getReader();
    const pieces = [];
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      pieces.push(piece.value);
      wait(PATIENCE);
    }
    return { status: reply.status, body: new Blob(pieces, { type: reply.headers.get("Content-Type") ?? "" }) };
  } catch {
    signal?.throwIfAborted();
    throw new Failure(stop.signal.aborted ? SILENT : CUT_OFF);
  } finally {
    clearTimeout(timer);
  }
}

async function checked({ status, body }, type) {
  if (status === 200 && body.type.startsWith(type)) return body;
  const said = await body.text().then(JSON.parse).catch(() => null);
  if (status >= 500) throw new Failure(TOLD[503], status);
  if (said?.error || status === 413) throw new Failure(TOLD[status] ?? REFUSED, status, said ?? {});
  throw new Failure(GARBLED);
}

/** The body, which must be of this media type. It waits for the token if the server wants one. */
export async function request(type, route, keys = {}, options = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const reply = await exchange(route, keys, token, options);
    if (reply.status !== 401) return checked(reply, type);
    if (token === sessionStorage.getItem(TOKEN)) await (entering ??= enterToken(token !== null));
  }
}

export async function json(...asked) {
  const text = await (await request("application/json", ...asked)).text();
  try {
    return JSON.parse(text, keepingDigits);
  } catch {
    throw new Failure(GARBLED);
  }
}

/** A catalogue number may have more digits than JavaScript's numbers. */
function keepingDigits(key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? context.source : value;
}

async function checkToken(token) {
  const reply = SENDABLE.test(token) && (await exchange("collection", {}, token));
  if (!reply || reply.status === 401) throw new Failure("That token is not the right one.");
  await checked(reply, "application/json");
}

function enterToken(hadOne) {
  const [door, field, error, open] = ["door", "token", "door-error", "door-open"].map(byId);
  sessionStorage.removeItem(TOKEN);
  byId("door-renewed").hidden = !hadOne;
  door.onclose = () => entering && !door.open && door.showModal(); // there is nothing behind it
  door.showModal();
  return new Promise((resolve) => {
    byId("door-form").onsubmit = async (event) => {
      event.preventDefault();
      const token = field.value.trim();
      error.textContent = "";
      open.textContent = "Checking…";
      try {
        await checkToken(token);
        sessionStorage.setItem(TOKEN, token);
        field.value = "";
        entering = null;
        door.close();
        resolve();
      } catch (failure) {
        error.textContent = failure.message;
        field.select();
      }
      open.textContent = "Open";
    };
  });
}
