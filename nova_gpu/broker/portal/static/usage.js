// The GPU-hours that were held, and how many of them were busy.

import { get } from "./api.js";
import { h, table } from "./dom.js";
import { section } from "./section.js";
import { forBroker, HOUR_MS } from "./times.js";

const YEAR = "year";
const BY = { user: "User", server: "Server", model: "Model" };

// The broker gives an operator that of every project.
export function usage(isOperator, signal) {
  const names = isOperator ? { project: "Project", ...BY } : BY;
  const choice = (label, options) =>
    h("select", { "aria-label": label, onchange: () => part.refresh() }, options.map(([value, text]) => h("option", { value }, text)));
  const grouping = choice("Group by", Object.keys(names).map((by) => [by, `By ${by}`]));
  const period = choice("Period", [[30, "Last 30 days"], [7, "Last 7 days"], [YEAR, "Last 12 months"]]);
  const title = isOperator ? "Usage of all projects" : "Usage";
  const subject = () => `${grouping.value} ${period.value}`;
  const part = section(title, { controls: [grouping, period], content, subject, signal, everyMs: 300000 });

  async function content() {
    const by = grouping.value;
    const now = new Date();
    // Older hours are kept by the month.
    const start = period.value === YEAR ? Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - 11) : now - (period.value - 1) * 24 * HOUR_MS;
    const since = forBroker(start).slice(0, 10);
    const { usages } = await get(`/v1/usage?${new URLSearchParams({ by, since })}`);
    if (!usages.length) return h("p.empty", {}, "No GPU was held in this time.");
    const hours = (value) => value?.toFixed(1) ?? "unknown";
    const row = (each) => [each[by] ?? each[`${by}_id`] ?? "Others", ...[each.held_hours, each.measured_hours, each.busy_hours].map(hours)];
    return [
      table([names[by], "Held", "Measured", "Busy"], usages.sort((a, b) => b.held_hours - a.held_hours).map(row)),
      h("p.quiet", {}, "In GPU-hours, by days in UTC. Only the measured hours can count as busy; a passthrough card's use cannot be read."),
    ];
  }

  return part;
}
