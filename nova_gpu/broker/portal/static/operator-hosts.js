// Every host with its cards, a page at a time.

import { get } from "./api.js";
import { badge, button, h, tiles } from "./dom.js";
import { cardRow, hasShapes, hostTroubles } from "./operator-card.js";
import { DRAIN_STATES, drains, isInForce, startDrain } from "./operator-drains.js";
import { pager, searchBox, slotFigures, staleHosts } from "./operator-parts.js";
import { section } from "./section.js";

// A search or a turn of the page need not wait for another reading of the whole cloud.
const BROWSING_AGE_S = 30;

export function hostsPage(signal, search) {
  let maxAge = 0;
  let plans;
  const browse = () => ((maxAge = BROWSING_AGE_S), part.refresh());
  const anew = () => ((pages.offset = 0), browse());
  const pages = pager(12, "host", browse);
  const box = searchBox("hosts", "Search hosts, cards, users and servers", search, anew, signal);
  const onlyTrouble = h("input", { type: "checkbox", onchange: anew });
  const controls = [box, h("label.inline", {}, onlyTrouble, "Only those in trouble")];
  const query = () => `${new URLSearchParams({ search: box.value, trouble: onlyTrouble.checked, offset: pages.offset, limit: pages.size })}`;
  const drained = drains(signal, () => part.refresh());
  const part = section("Hosts and cards", { controls, content, signal, subject: query });

  async function content() {
    const [asked, age] = [pages.offset, maxAge];
    maxAge = 0;
    const answer = await get(`/v1/hosts?${query()}&max_age=${age}`);
    if (asked === pages.offset && pages.settle(answer.found) !== asked) return content();
    const wantsPlans = !answer.stale && answer.hosts.some((host) => host.cards.some(hasShapes));
    if (!(age && plans)) plans = wantsPlans ? await get("/v1/shapes").catch(() => null) : null;
    const planOf = (card) => plans?.shapes.find(({ host, address }) => host === card.host && address === card.address);
    return [
      staleHosts(answer),
      wantsPlans && !plans && h("p.error", {}, "When the cards are to change their shapes cannot be read just now."),
      slotFigures(answer.totals),
      tiles(answer.hosts.map((host) => tile(host, planOf)), answer.totals.hosts ? "No host matches." : "No host has reported GPUs. Start nova-gpu-agent on the GPU hosts."),
      pages.buttons(answer.found),
    ];
  }

  function tile(host, planOf) {
    const { name, zone, in_use, free, out_of_service } = host;
    const drain = drained.of(name);
    const start = button("Drain", () => startDrain(name).then(drained.refresh), { key: `drain ${name}`, "aria-label": `Drain ${name}` });
    const counts = [`${in_use} in use`, `${free} free`, out_of_service > 0 && `${out_of_service} out of service`].filter(Boolean).join(", ");
    return h(
      "article.tile",
      { "aria-label": `Host ${name}` },
      h(".row", {}, h("h3.grow", {}, name), hostTroubles(host), isInForce(drain) ? badge(...DRAIN_STATES[drain.state]) : start),
      h("p.quiet", {}, `Slots: ${counts}.`, zone && ` Zone: ${zone}.`),
      host.cards.map((card) => cardRow(card, planOf(card), part.refresh)),
    );
  }

  return [drained.element, part.element];
}
