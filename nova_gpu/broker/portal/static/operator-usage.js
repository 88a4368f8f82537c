// Use over time, who held the GPUs, and the limits on that.

import { get } from "./api.js";
import { h } from "./dom.js";
import { limitRules } from "./limit-rules.js";
import { historyCharts } from "./operator-history.js";
import { listing, matching, pager, searchBox, sum } from "./operator-parts.js";
import { section } from "./section.js";
import { forBroker, HOUR_MS } from "./times.js";

const BY = { project: "Project", user: "User", server: "Server", model: "Model" };
const HOURS = ["held_hours", "measured_hours", "busy_hours"];
const EVERY_MS = 300000;

export function usagePage(signal, search) {
  return [gpuHours(signal, search), historyCharts(signal), limitRules(signal)].map((part) => part.element);
}

// By their first days. Hours that are older than three months are kept by the month.
function periods() {
  const now = new Date();
  const days = (count) => forBroker(now - (count - 1) * 24 * HOUR_MS).slice(0, 10);
  function months(count) {
    const first = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - count));
    return [forBroker(first).slice(0, 10), `Since ${first.toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" })}`];
  }
  return [[days(7), "Last 7 days"], [days(1), "Today"], [days(30), "Last 30 days"], months(4), months(12)];
}

function gpuHours(signal, search) {
  let kept;
  const anew = () => ((pages.offset = 0), part.refresh());
  const choice = (label, options) =>
    h("select", { "aria-label": label, onchange: anew }, options.map(([value, text]) => h("option", { value }, text)));
  const grouping = choice("Group by", Object.keys(BY).map((by) => [by, `By ${by}`]));
  const period = choice("Period", periods());
  const box = searchBox("usage", "Search usage", search, anew, signal);
  const pages = pager(20, "row", () => part.refresh());
  const subject = () => `${grouping.value} ${period.value}`;
  const part = section("GPU-hours", { controls: [box, grouping, period], content, signal, everyMs: EVERY_MS, subject });

  // Adding up a term takes the broker a while, so a search or a turn of the page does not ask again.
  async function read(by) {
    const path = `/v1/usage?${new URLSearchParams({ by, since: period.value })}`;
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
