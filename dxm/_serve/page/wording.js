// Names and numbers as the page writes them.

const PLURALS = new Map([["image", "images"], ["text", "texts"]]);

export const number = (count) => count.toLocaleString("en");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const plural = (modality) => PLURALS.get(modality) ?? `${modality} items`;
export const tabName = (modality) => capital(PLURALS.get(modality) ?? modality);

export function counted(count, modality) {
  const name = count === 1 ? plural(modality).slice(0, -1) : plural(modality);
  return `${number(count)} ${name}`;
}
