// Images as queries: chosen, dropped or pasted. The browser keeps the last few, for reload and Back.

import { byId } from "./dom.js";

const KEPT = 8;
const inMemory = new Map();

const finished = (operation) =>
  new Promise((resolve, reject) => {
    operation.onsuccess = () => resolve(operation.result);
    operation.onerror = () => reject(operation.error);
  });

async function shelf() {
  const opening = indexedDB.open("dxm");
  opening.onupgradeneeded = () => opening.result.createObjectStore("images");
  const database = await finished(opening);
  return database.transaction("images", "readwrite").objectStore("images");
}

async function store(key, file) {
  const copy = new File([await file.arrayBuffer()], file.name, { type: file.type });
  const images = await shelf();
  images.put(copy, key);
  const keys = await finished(images.getAllKeys());
  for (const old of keys.slice(0, -KEPT)) images.delete(old);
}

/** Returns its key for the address. A browser that stores nothing still has it until a reload. */
export function keep(file, mostBytes) {
  const key = Date.now().toString(36);
  inMemory.set(key, file);
  if (file.size <= mostBytes) store(key, file).catch(console.warn);
  return key;
}

export async function kept(key) {
  const stored = async () => finished((await shelf()).get(key));
  return inMemory.get(key) ?? stored().catch(console.warn);
}

export function onImage(use) {
  const [picker, veil] = ["file", "dropping"].map(byId);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const take = (event, files) => {
    if (!files.length) return;
    event.preventDefault();
    use(files[0]);
  };
  byId("choose").onclick = () => picker.click();
  picker.onchange = (event) => {
    take(event, picker.files);
    picker.value = ""; // so that the same file can be chosen again
  };
  addEventListener("paste", (event) => {
    // A spreadsheet adds a picture of the cells that were copied. A file manager adds the file's name.
    const { files } = event.clipboardData;
    const text = event.clipboardData.getData("text/plain").trim();
    if (!text || (files.length && text.endsWith(files[0].name))) take(event, files);
  });
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    veil.hidden = false;
  });
  addEventListener("dragleave", (event) => (veil.hidden ||= !event.relatedTarget));
  addEventListener("drop", (event) => {
    veil.hidden = true;
    take(event, event.dataTransfer.files);
  });
}
