// Every host and card with its slots and occupants, the pools, and what the broker has done.

import { call, get } from "./api.js";
import { badge, button, h, poll, redraw, table } from "./dom.js";
import { limitRules } from "./limit-rules.js";
import { WAITING_FOR, when } from "./words.js";

const TONES = { ok: "good", cordoned: "warn", sick: "bad", missing: "bad" };

export function operator(session, signal) {
  const page = h("");
  const refresh = poll(update, () => (document.hidden ? 120000 : 10000), signal);

  async function update() {
    const paths = ["cards", "pools", "events?limit=25", "automation", "harvest"];
    const answers = await Promise.all(paths.map((path) => get(`/v1/${path}`)));
    const { cards, pools, events, paused, harvest } = Object.assign({}, ...answers);
    const toggle = () => call("PUT", "/v1/automation", { paused: !paused }).then(refresh);
    redraw(
      page,
      paused && h("p.notice", {}, "Automatic actions are paused: nothing boots, expires or is replaced."),
      figures(cards, pools, harvest),
      h("h2", {}, "Hosts"),
      h(".tiles", {}, [...Map.groupBy(cards, (card) => card.host)].map(hostTile)),
      h("h2", {}, "Pools"),
      table(
        ["Pool", "In use", "Ready", "Starting", "Queued", "Maximum", "Waiting because"],
        pools.map((p) => [p.name, p.in_use, p.ready, p.starting, p.queued, p.maximum, WAITING_FOR[p.waiting_for]]),
      ),
      harvesting(harvest),
      h(
        ".row",
        {},
        h("h2.grow", {}, "Recent actions"),
        button(paused ? "Resume automatic actions" : "Pause automatic actions", toggle, { key: "pause" }),
      ),
      table(
        ["When", "Pool", "By", "Action", "Subject", "Reason"],
        events.map((e) => [when(e.at), e.pool, e.actor ?? "broker", e.action, e.subject, e.reason]),
      ),
    );
  }

  return h("main", {}, page, limitRules(session, signal).element);
}

function figures(cards, pools, harvest) {
  const sum = (items, count) => items.reduce((total, item) => total + count(item), 0);
  const figure = (value, text) => h(".tile", {}, h("strong", {}, value), h("span.quiet", {}, text));
  return h(
    ".figures",
    {},
    figure(`${sum(cards, (c) => c.used ?? 0)} of ${sum(cards, (c) => c.slots)}`, "slots in use"),
    figure(`${sum(cards, (c) => Number(c.state === "ok"))} of ${cards.length}`, "cards in service"),
    figure(sum(pools, (pool) => pool.in_use), "desktops in use"),
    figure(sum(pools, (pool) => pool.ready), "warm spares"),
    figure(sum(pools, (pool) => pool.queued), "users waiting"),
    figure(harvest.recovered_gpu_hours.toFixed(1), "GPU-hours recovered"),
  );
}

function harvesting({ mode, rule, servers }) {
  const counts = Object.entries(servers).filter(([, count]) => count);
  const summary = counts.map(([state, count]) => `${count} ${state}`).join(", ") || "none";
  return [
    h("h2", {}, "Harvesting"),
    h("p.quiet", {}, `Harvest servers: ${summary}. `, mode !== "on" && badge(mode, "warn")),
    table(
      ["Slot", "Ordinary", "Desktops", "Spares", "Harvest", "Reserve", "Free", "All"],
      rule.map((r) => [r.kind, r.ordinary, r.desktops, r.spares, r.harvest, r.reserve, r.free, r.slots]),
    ),
  ];
}

function hostTile([name, cards]) {
  return h("article.tile", { "aria-label": `Host ${name}` }, h("h3", {}, name), cards.map(cardRow));
}

function cardRow(card) {
  const taken = card.occupants.map(({ server, role, user_name, harvest, renderer }) => {
    const kind = harvest ? "harvest" : role;
    const title = `${kind}: ${server}${renderer ? `, renderer: ${renderer}` : ""}`;
    return h(`li.slot.${kind}`, { title }, user_name ?? (role === "server" ? server : role));
  });
  const inSoftware = card.occupants.filter(({ renderer }) => renderer === "software").length;
  const rest = card.used === null ? "unknown" : card.state === "ok" ? "free" : "held";
  const free = Array.from({ length: card.slots - (card.used ?? 0) }, () => h("li.slot", {}, rest));
  return h(
    ".card",
    {},
    h(
      ".row",
      {},
      h("strong", {}, card.model),
      h("span.quiet.grow", { title: card.mode }, card.address),
      inSoftware > 0 && badge(`${inSoftware} drawing in software`, "warn"),
      badge(card.state, TONES[card.state]),
    ),
    h("ul.slots", { "aria-label": "Slots" }, taken, free),
  );
}
