// The help desk: a search of everyone's desktops, and one desktop with what can be done to it.

import { get } from "./api.js";
import { button, h, table } from "./dom.js";
import { desktopPage, HELP_DESK_API, stateBadge } from "./help-desk-desktop.js";
import { section } from "./section.js";
import { when } from "./words.js";

const PAGE = 25;
const TYPING_MS = 250;

// Where "back" from a desktop leads.
let searched = "";

const addressOf = (text) => (text ? `#/help-desk/search/${encodeURIComponent(text)}` : "#/help-desk");

export function helpDesk(session, signal, [first, text = ""]) {
  return first && first !== "search" ? desktopPage(first, addressOf(searched), signal) : searchPage(text, signal);
}

function searchPage(text, signal) {
  let offset = 0;
  let typing;
  searched = text;
  const input = h("input", {
    type: "search",
    value: text,
    maxlength: 255,
    autofocus: true,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: () => {
      clearTimeout(typing);
      typing = setTimeout(search, TYPING_MS);
    },
  });
  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  const query = () => new URLSearchParams({ search: searched, limit: PAGE, offset }).toString();
  const found = section("Desktops", { content, signal, subject: query });

  function search() {
    clearTimeout(typing);
    if (signal.aborted) return;
    [searched, offset] = [input.value.trim().toWellFormed(), 0];
    history.replaceState(null, "", addressOf(searched));
    found.refresh();
  }

  async function content() {
    const [from, wanted] = [offset, searched];
    const { desktops, total } = await get(`${HELP_DESK_API}?${query()}`);
    if (!desktops.length && from && from === offset) {
      offset = 0;
      return content();
    }
    if (!desktops.length) {
      return h("p.empty", { role: "status" }, wanted ? `No desktop matches “${wanted}”.` : "Nobody has a desktop.");
    }
    const turn = (label, to) =>
      button(label, () => ((offset = to), found.refresh()), { repeats: true, disabled: to < 0 || to >= total });
    const count = `${from + 1} to ${from + desktops.length} of ${total.toLocaleString()}`;
    return [
      table(["User", "Desktop", "State", "Server", "Last in use"], desktops.map(row)),
      h(
        ".row",
        {},
        h("p.quiet.grow", { role: "status" }, count),
        total > PAGE && [turn("Previous", from - PAGE), turn("Next", from + PAGE)],
      ),
    ];
  }

  return h(
    "main.help-desk.search",
    {},
    h("form", { role: "search", onsubmit }, h("label", {}, "Find a user, a desktop or a server", input)),
    found.element,
  );
}

function row(desktop) {
  return [
    h("a", { href: `#/help-desk/${desktop.id}`, "data-key": desktop.id }, desktop.user_name),
    desktop.title,
    stateBadge(desktop),
    desktop.server_name,
    when(desktop.last_used_at),
  ];
}
