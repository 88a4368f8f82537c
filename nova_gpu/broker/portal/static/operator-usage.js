// Use over time, who held the GPUs, and the limits on that.

import { get } from "./api.js";
import { h } from "./dom.js";
import { limitRules } from "./limit-rules.js";
import { historyCharts } from "./operator-history.js";
import { listing, matching, pager, searchBox, sum } from "./operator-parts.js";
import { section } from "./section.js";
import { forBroker, HOUR_MS } from "./times.js";

const BY = { project: "Project", user: "User", server: "Server", model: "Model" };
const DAYS = { 7: "Last week", 1: "Today", 30: "Last 30 days", 126: "Last term (18 weeks)", 365: "Last year" };
const HOURS = ["held_hours", "measured_hours", "busy_hours"];
const EVERY_MS = 300000;

export function usagePage(signal, search) {
  return [gpuHours(signal, search), historyCharts(signal), limitRules(signal)].map((part) => part.element);
}

function gpuHours(signal, search) {
  let kept;
  const anew = () => ((pages.offset = 0), part.refresh());
  const choice = (label, names, first) =>
    h("select", { "aria-label": label, onchange: anew }, Object.entries(names).map(([value, text]) => h("option", { value, selected: value === first }, text)));
  const grouping = choice("Group by", Object.fromEntries(Object.keys(BY).map((by) => [by, `By ${by}`])), "project");
  const period = choice("Period", DAYS, "7");
  const box = searchBox("usage", "Search usage", search, anew, signal);
  const pages = pager(20, "row", () => part.refresh());
  const subject = () => `${grouping.value} ${period.value}`;
  const part = section("GPU-hours", { controls: [box, grouping, period], content, signal, everyMs: EVERY_MS, subject });

  // Adding up a term takes the broker a while, so a search or a turn of the page does not ask again.
  async function read(by) {
    const since = forBroker(Date.now() - (period.value - 1) * 24 * HOUR_MS).slice(0, 10);
    const path = `/v1/usage?${new URLSearchParams({ by, since })}`;
    if (kept?.path !== path || Date.now() - kept.at > EVERY_MS / 2) kept = { path, at: Date.now(), ...(await get(path)) };
    return kept.usages;
  }

  async function content() {
    const by = grouping.value;
    const usages = await read(by);
    const name = (each) => each[by] ?? each[`${by}_id`] ?? "Others";
    const found = matching(box.value, usages, (each) => [name(each), each.project, each.user, each.model]);
    if (!found.length) return h("p.empty", {}, usages.length ? "Nothing matches." : "No GPU was held in this time.");
    found.sort((a, b) => b.held_hours - a.held_hours);
    const hours = (value) => value?.toFixed(1) ?? "unknown";
    const total = (key) => (found.some((each) => each[key] !== null) ? sum(found, (each) => each[key]) : null);
    const rows = pages.slice(found).map((each) => [name(each), ...HOURS.map((key) => hours(each[key]))]);
    return [
      listing([BY[by], "Held", "Measured", "Busy"], [...rows, [h("strong", {}, "Total"), ...HOURS.map((key) => hours(total(key)))]]),
      pages.buttons(found.length),
      h("p.quiet", {}, "By days in UTC. Only the measured hours can count as busy; a passthrough card's use cannot be read."),
    ];
  }

  return part;
}
