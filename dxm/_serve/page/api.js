// Requests to the server. The token travels in a header, and is kept for this tab only.

import { byId } from "./dom.js";

const TOKEN = "dxm token";
const SENDABLE = /^[!-~]+$/;
let entering = null;

export class Failure extends Error {
  constructor(text, status = 0) {
    super(text);
    this.status = status;
  }
}

/** Keys with lists are repeated, and those without a value are left out. */
export function parameters(keys) {
  const pairs = Object.entries(keys).flatMap(([key, value]) =>
    [value ?? []].flat().map((one) => [key, one]),
  );
  return new URLSearchParams(pairs);
}

/** With an `image`, it is a POST. It waits for the token if the server wants one. */
export async function request(route, keys = {}, { image, signal } = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    if (image) headers["Content-Type"] = "application/octet-stream";
    const options = { method: image ? "POST" : "GET", body: image, headers, signal };
    const reply = await fetch(`api/${route}?${parameters(keys)}`, options).catch((error) => {
      throw signal?.aborted ? error : new Failure("The server can't be reached.");
    });
    if (reply.ok) return reply;
    if (reply.status !== 401) throw new Failure(await reasonOf(reply), reply.status);
    await (entering ??= enterToken(token !== null));
  }
}

export async function json(...asked) {
  const reply = await request(...asked);
  const warnings = JSON.parse(reply.headers.get("DXM-Warnings") ?? "[]");
  return { ...JSON.parse(await reply.text(), keepingDigits), warnings };
}

/** A catalogue number may have more digits than JavaScript's numbers. */
function keepingDigits(key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? context.source : value;
}

async function reasonOf(reply) {
  const body = await reply.json().catch(() => ({}));
  return body.error ?? `The server answered with the status ${reply.status}.`;
}

function enterToken(wasWrong) {
  const [door, field, error] = ["door", "token", "door-error"].map(byId);
  const refuse = () => (error.textContent = "That token is not the right one.");
  sessionStorage.removeItem(TOKEN);
  error.textContent = "";
  if (wasWrong) refuse();
  door.onclose = () => entering && !door.open && door.showModal(); // there is nothing behind it
  door.showModal();
  return new Promise((resolve) => {
    byId("door-form").onsubmit = (event) => {
      event.preventDefault();
      if (!SENDABLE.test(field.value.trim())) return refuse();
      sessionStorage.setItem(TOKEN, field.value.trim());
      field.value = "";
      entering = null;
      door.close();
      resolve();
    };
  });
}
