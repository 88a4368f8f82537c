// A user's desktops, and the pools that they can take one from.

import { destroy, extend, more, release } from "./actions.js";
import { call, get } from "./api.js";
import { badge, button, h, poll, redraw, tiles } from "./dom.js";
import { messages } from "./messages.js";
import * as words from "./words.js";

export function home(session, signal) {
  const page = h("main.home", {}, h("h2", {}, "My desktops"), h("p.empty", {}, "Loading…"));
  const refresh = poll(update, () => (document.hidden ? 30000 : 4000), signal);
  const projectName = (id) => session.projects.find((project) => project.id === id)?.name;
  const hasSeveralProjects = session.projects.length > 1;

  async function update() {
    const [{ desktops }, { pools }] = await Promise.all([get("/v1/desktops"), get("/v1/pools")]);
    const open = pools.filter((pool) => pool.entitled);
    const elsewhere = hasSeveralProjects ? "Choose another project above, or ask" : "Ask";
    redraw(
      page,
      !session.shows_desktops &&
        h("p.notice", {}, `Desktops cannot be shown until an operator runs: ${session.missing_client}`),
      h("h2", {}, "My desktops"),
      tiles(desktops.map(desktopTile), `You have no desktop yet.${open.length ? " Choose one below." : ""}`),
      h("h2", {}, "Pools", hasSeveralProjects && h("span.quiet", {}, ` of project ${projectName(session.project_id)}`)),
      tiles(
        open.map((pool) => poolTile(pool, desktops)),
        `No pool is open to you in this project. ${elsewhere} your operators for access.`,
      ),
    );
  }

  function desktopTile(desktop, _, all) {
    const action = (label, work, style) =>
      button(label, () => work(desktop).finally(refresh), { style, key: label + desktop.id });
    const kept = desktop.pool && desktop.server_id && !words.releaseDestroys(desktop);
    const link = { href: `#/desktop/${desktop.id}`, "data-key": desktop.id };
    const hasNamesake = all.some((other) => other !== desktop && other.title === desktop.title);
    const title = hasNamesake ? `${desktop.title} (${desktop.id.slice(0, 6)})` : desktop.title;
    const project = hasSeveralProjects && projectName(desktop.project_id);
    const [state, tone] = words.state(desktop);
    return h(
      "article.tile",
      { "aria-label": `Desktop ${title}` },
      heading(`.desktop.${tone ?? "resting"}`, title, [words.keeps(desktop), project && `Project ${project}`], badge(state, tone)),
      h("p", {}, words.progress(desktop)),
      desktop.renderer && words.isUp(desktop) && h("p.quiet", {}, words.drawing(desktop)),
      messages(desktop, refresh),
      desktop.hook === "skipped" && h("p.notice", {}, words.WITHOUT_FILES),
      desktop.notice && h("p.notice", { role: "status" }, words.warning(desktop)),
      !desktop.ended &&
        h(".row.opening", {}, h("a.button.primary.grow", link, "Open"), words.canExtend(desktop) && action("Extend", extend)),
      h(
        ".row.actions",
        {},
        words.isUp(desktop) && action("More", more),
        words.canLeave(desktop) && action(words.leave(desktop), release, words.releaseDestroys(desktop) ? ".danger" : ""),
        kept && action("Destroy", destroy, ".danger"),
      ),
    );
  }

  return page;
}

function heading(icon, title, facts, status) {
  const lines = facts.filter(Boolean).map((fact) => h("p.quiet", {}, fact));
  return h(".tile-heading", {}, h(`.icon${icon}`), h(".grow", {}, h(".row", {}, h("h3.grow", {}, title), status), lines));
}

function poolTile(pool, desktops) {
  const held = desktops.filter((desktop) => desktop.pool === pool.name && !desktop.ended).length;
  async function take() {
    const { desktop } = await call("POST", "/v1/desktops", { pool: pool.id, held });
    location.hash = `#/desktop/${desktop.id}`;
  }
  const seats = h("span.quiet", {}, `${pool.in_use} of ${words.counted(pool.maximum, "seat")} in use`);
  return h(
    "article.tile",
    { "aria-label": `Pool ${pool.name}` },
    heading(".pool", pool.name, [words.keeps(pool)], badge(...words.availability(pool))),
    pool.description && h("p", {}, pool.description),
    !pool.ready && pool.waiting_for && h("p.quiet", {}, `${words.reason(pool)}.`),
    h(".row.spread", {}, button("Get a desktop", take, { style: ".primary", key: pool.id, disabled: pool.closing }), seats),
  );
}
