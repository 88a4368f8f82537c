// The cloud at a glance, and what needs an operator.

import { get } from "./api.js";
import { badge, h } from "./dom.js";
import { eventTable } from "./operator-events.js";
import { harvesting } from "./operator-harvest.js";
import { historyCharts } from "./operator-history.js";
import { cardReasons, hostTroubles } from "./operator-card.js";
import { figure, link, number, slotFigures, staleHosts, sum } from "./operator-parts.js";
import { section } from "./section.js";
import { WAITING_FOR } from "./words.js";

const SHOWN = 6;

export function overviewPage(signal) {
  const latest = async () => [eventTable((await get("/v1/events?limit=8")).events), h("p", {}, link("All events", "operator", "events"))];
  return [
    section("GPUs", { content: gpus, signal }),
    section("Desktops", { content: desktops, signal }),
    historyCharts(signal),
    harvesting(signal),
    section("Latest events", { content: latest, signal }),
  ].map((part) => part.element);
}

async function gpus() {
  const answer = await get(`/v1/hosts?trouble=true&limit=${SHOWN}`);
  const more = answer.found > SHOWN && link(`${number(answer.found - SHOWN)} more hosts`, "operator", "hosts");
  return [staleHosts(answer), slotFigures(answer.totals), attention(answer.hosts.map(hostLine), more)];
}

function hostLine(host) {
  const out = host.cards.filter((card) => card.state !== "ok").map((card) => [`${card.address} is ${card.state}`, ...cardReasons(card)].join(": "));
  return [link(host.name, "operator", "hosts", host.name), hostTroubles(host), h("span.quiet", {}, out.join("; "))];
}

async function desktops() {
  const { pools } = await get("/v1/pool-counts");
  const all = (key) => sum(pools, (pool) => pool[key]);
  const broken = pools.flatMap((pool) => pool.broken.map((desktop) => ({ ...desktop, pool: pool.name })));
  const lines = [
    ...broken.map(({ desktop_id, user_name, pool }) => [link(`${user_name}'s desktop in ${pool}`, "help-desk", desktop_id), badge("In error", "bad")]),
    ...pools
      .filter((pool) => pool.closing || (pool.waiting_for && pool.waiting_for !== "paused"))
      .map((pool) => [link(pool.name, "operator", "pools", pool.name), badge(pool.closing ? "Closing" : WAITING_FOR[pool.waiting_for], "warn")]),
  ];
  return [
    h(
      ".figures",
      {},
      figure(number(all("in_use")), "in use"),
      figure(number(broken.length), "of them in error", broken.length > 0),
      figure(number(all("ready")), "ready as spares"),
      figure(number(all("asleep")), "asleep"),
      figure(number(all("queued")), "in a queue"),
    ),
    attention(lines.slice(0, SHOWN), lines.length > SHOWN && link(`${number(lines.length - SHOWN)} more, among the pools`, "operator", "pools")),
  ];
}

function attention(lines, more) {
  const items = [...lines, more].filter(Boolean).map((line) => h("li.row", {}, line));
  return items.length > 0 && h("ul.attention", { "aria-label": "Needs attention" }, items);
}
