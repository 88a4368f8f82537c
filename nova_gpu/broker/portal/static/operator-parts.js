// What the operator's pages share: searching, paging, tables and names.

import { get } from "./api.js";
import { age, button, h, table } from "./dom.js";

const TYPING_MS = 250;

export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (items, count) => items.reduce((total, item) => total + count(item), 0);
export const pathOf = (...parts) => `/v1/${parts.map(encodeURIComponent).join("/")}`;
export const addressOf = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const link = (text, ...parts) => h("a", { href: addressOf(...parts), "data-key": parts.join("/") }, text);
export const agedBy = (seconds) => age(Date.now() - seconds * 1000);

// The page's address keeps the search, for a reload or a colleague.
export function searchBox(page, label, value, changed, signal) {
  let timer;
  function oninput() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (signal.aborted) return;
      history.replaceState(null, "", addressOf("operator", page, ...(box.value ? [box.value] : [])));
      changed();
    }, TYPING_MS);
  }
  const box = h("input", { type: "search", "aria-label": label, placeholder: label, maxlength: 300, value, oninput });
  return box;
}

export function matching(search, items, textsOf) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return items.filter((item) => {
    const text = textsOf(item).join("\n").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

// The place in a long list. `changed` draws the list again.
export function pager(size, noun, changed) {
  const pages = {
    size,
    offset: 0,
    // A list that has shrunk shows its last page.
    settle: (found) => (pages.offset = Math.min(pages.offset, Math.max(Math.ceil(found / size) - 1, 0) * size)),
    slice: (items) => items.slice(pages.settle(items.length), pages.offset + size),
    buttons(found) {
      const { offset } = pages;
      const turn = (label, to) =>
        button(label, () => ((pages.offset = to), changed()), { disabled: to < 0 || to >= found, repeats: true });
      const shown = `${number(offset + 1)} to ${number(Math.min(offset + size, found))} of ${plural(found, noun)}`;
      return found > size && h(".row.pages", {}, h("span.quiet", {}, shown), turn("Previous", offset - size), turn("Next", offset + size));
    },
  };
  return pages;
}

// On a narrow screen each row becomes a block, whose cells are named by their headings.
export function listing(headings, rows, isBad = () => false) {
  const element = table(headings, rows);
  element.classList.add("listing");
  element.querySelectorAll("tbody tr").forEach((row, index) => {
    if (isBad(index)) row.classList.add("bad");
    [...row.cells].forEach((cell, column) => (cell.dataset.label = headings[column]));
  });
  return element;
}

export function figure(value, text, isBad = false) {
  return h(isBad ? ".tile.bad" : ".tile", {}, h("strong", {}, value), " ", h("span.quiet", {}, text));
}

// Resolves to a function from a project's ID to its name. While Keystone is down, the ID will do.
export async function projectNames() {
  const { projects } = await get("/v1/projects").catch(() => ({ projects: [] }));
  const names = new Map(projects.map(({ id, name }) => [id, name]));
  return (id) => names.get(id) ?? id;
}

export function staleHosts({ stale, age_seconds }) {
  return stale && h("p.error", {}, `Placement or Nova does not answer. What you see is from ${agedBy(age_seconds)}.`);
}

// The tiles of /v1/hosts' totals. Slots that are out of service stand apart, here as in the harvest table.
export function slotFigures({ slots, in_use, free, out_of_service, cards, cards_in_service }) {
  return h(
    ".figures",
    {},
    figure(`${number(in_use)} of ${number(in_use + free)}`, "slots in use"),
    figure(number(free), "free"),
    figure(number(out_of_service), `of all ${number(slots)} out of service`, out_of_service > 0),
    figure(`${number(cards_in_service)} of ${number(cards)}`, "cards in service"),
  );
}
