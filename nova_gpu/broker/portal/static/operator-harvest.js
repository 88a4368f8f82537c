// Who holds each kind of slot, as the broker's last plan counted them.

import { get } from "./api.js";
import { age, badge, h } from "./dom.js";
import { listing, number, sum } from "./operator-parts.js";
import { section } from "./section.js";

const TERMS = { ordinary: "Ordinary", desktops: "Desktops", spares: "Spares", harvest: "Harvest", reserve: "Free, in reserve", free: "Free to lend", slots: "In use or free" };

export function harvesting(signal) {
  async function content() {
    const { mode, as_of, rule, servers, recovered_gpu_hours } = (await get("/v1/harvest?limit=0")).harvest;
    const counts = Object.entries(servers).filter(([, count]) => count);
    const summary = counts.map(([state, count]) => `${number(count)} ${state}`).join(", ") || "none";
    const row = (name, kinds) => [name, ...Object.keys(TERMS).map((term) => number(sum(kinds, (kind) => kind[term])))];
    return [
      h("p", {}, `Harvest servers: ${summary}. ${recovered_gpu_hours.toFixed(1)} GPU-hours recovered. `, mode !== "on" && badge(mode, "warn")),
      rule.length > 0 && listing(["Slot", ...Object.values(TERMS)], [...rule.map((kind) => row(kind.kind, [kind])), row("All kinds", rule)]),
      as_of && h("p.quiet", {}, `Counted ${age(Date.parse(as_of))}. Empty slots that are out of service are left out.`),
    ];
  }

  return section("Harvesting", { content, signal });
}
