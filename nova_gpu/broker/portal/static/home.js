// A user's desktops, and the pools that they can take one from.

import { destroy, enterProject, otherWays, release } from "./actions.js";
import { act, call, get } from "./api.js";
import { badge, button, h, poll, redraw, tiles } from "./dom.js";
import * as words from "./words.js";

export function home(session, signal) {
  const page = h("main");
  const refresh = poll(update, () => (document.hidden ? 30000 : 4000), signal);

  async function update() {
    const [{ desktops }, { pools }] = await Promise.all([get("/v1/desktops"), get("/v1/pools")]);
    const open = pools.filter((pool) => pool.entitled);
    redraw(
      page,
      !session.shows_desktops &&
        h("p.notice", {}, `Desktops cannot be shown until an operator runs: ${session.missing_client}`),
      h("h2", {}, "My desktops"),
      tiles(desktops.map(desktopTile), "You have no desktop yet. Choose one below."),
      h("h2", {}, "Pools"),
      tiles(open.map(poolTile), "No pool is open to you in this project."),
    );
  }

  async function inItsProject(desktop, work) {
    const before = session.project_id;
    await enterProject(session, desktop);
    try {
      await work();
    } finally {
      if (session.project_id === before) refresh();
      else dispatchEvent(new Event("hashchange"));
    }
  }

  function desktopTile(desktop) {
    const action = (label, work, style) =>
      button(label, () => inItsProject(desktop, work), { style, key: label + desktop.id });
    const kept = desktop.pool && desktop.server_id && !words.releaseDestroys(desktop);
    const canLeave = desktop.ended || (desktop.pool && !desktop.delete_at && !desktop.state.startsWith("shelv"));
    const link = { href: `#/desktop/${desktop.id}`, "data-key": desktop.id };
    return h(
      "article.tile",
      { "aria-label": `Desktop ${desktop.title}` },
      h(".row", {}, h("h3.grow", {}, desktop.title), badge(...words.state(desktop))),
      h("p.quiet", {}, words.progress(desktop)),
      desktop.renderer && h("p.quiet", {}, words.drawing(desktop)),
      desktop.notice && h("p.notice", { role: "status" }, words.warning(desktop)),
      h(
        ".row",
        {},
        !desktop.ended && h("a.button.primary", link, "Open"),
        desktop.extensions_left > 0 && action("Extend", () => act(desktop, "extend")),
        desktop.server_id && action("More", () => otherWays(desktop)),
        h(".grow"),
        canLeave && action(words.leave(desktop), () => release(desktop), kept ? "" : ".danger"),
        kept && action("Destroy", () => destroy(desktop), ".danger"),
      ),
    );
  }

  return page;
}

function poolTile(pool) {
  async function take() {
    const { desktop } = await call("POST", "/v1/desktops", { pool: pool.id });
    location.hash = `#/desktop/${desktop.id}`;
  }
  const kept = pool.discard_ephemeral ? "Keeps your files, except on its scratch disk" : "Keeps your files";
  const keeps = pool.kind === "personal" ? kept : "Erased after use";
  return h(
    "article.tile",
    { "aria-label": `Pool ${pool.name}` },
    h(".row", {}, h("h3.grow", {}, pool.name), badge(...words.availability(pool))),
    pool.description && h("p", {}, pool.description),
    h("p.quiet", {}, `${keeps} · ${pool.in_use} of ${pool.maximum} seats in use`),
    !pool.ready && pool.waiting_for && h("p.quiet", {}, `${words.WAITING_FOR[pool.waiting_for]}.`),
    h(".row", {}, button("Get a desktop", take, { style: ".primary", key: pool.id, disabled: pool.closing })),
  );
}
