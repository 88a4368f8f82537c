// Charts of use, waits and refusals.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { number, plural, sum } from "./operator-parts.js";
import { section } from "./section.js";
import { withZone } from "./times.js";

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
// A term's steps are days in UTC, as those of the GPU-hours are.
const DATE = { day: "numeric", month: "short", timeZone: "UTC" };
const PERIODS = {
  day: { name: "Last day", step: "half an hour", tick: CLOCK, isTick: (at, before) => at.getHours() % 6 === 0 && at.getHours() !== before.getHours() },
  week: { name: "Last week", step: "three hours", tick: { weekday: "short" }, isTick: (at, before) => at.getHours() >= 12 && before.getHours() < 12 },
  term: { name: "Last term (18 weeks)", step: "a day in UTC", tick: DATE, label: { weekday: "short", ...DATE }, isTick: (at) => at.getUTCDate() === 1 },
};

const HOLDERS = [["desktops", "Desktops"], ["spares", "Spares"], ["harvest", "Harvest"], ["ordinary", "Ordinary servers"]];
const LOGINS = [["logins_at_once", "Within 5 s"], ["logins_in_a_minute", "Within a minute"], ["logins_later", "Later"]];
const WAITING = [["most_queued", "Users in a pool's queue"], ["most_in_line", "Servers in the waiting line"]];
const REFUSALS = [["refused_servers", "Servers with no host"], ["refused_reservations", "Reservations and bookings"], ["left_queue", "Left a queue"]];

export function historyCharts(signal) {
  const options = Object.entries(PERIODS).map(([value, { name }]) => h("option", { value }, name));
  const period = h("select", { "aria-label": "Period of the charts", onchange: () => part.refresh() }, options);
  const tables = new Set();
  const part = section("Use, waits and refusals", { controls: period, content, signal, everyMs: 120000, subject: () => period.value });

  async function content() {
    const answer = await get(`/v1/history?period=${period.value}`);
    if (answer.history.every((step) => step.left_queue === null)) {
      return h("p.empty", {}, "Nothing has been recorded in this time. The broker adds to the charts every five minutes.");
    }
    const steps = named(answer);
    const all = (series) => sum(steps, (step) => sum(series, ([key]) => step[key]));
    const most = (key) => Math.max(...steps.map((step) => step[key]));
    const logins = all(LOGINS);
    const meanWait = sum(steps, (step) => step.mean_wait_seconds * sum(LOGINS, ([key]) => step[key])) / logins;
    const waits = logins ? `${plural(logins, "login")}, ${number(all(LOGINS.slice(0, 1)))} within 5 s. The mean wait was ${Math.round(meanWait)}\u00a0s.` : "No login.";
    const use = steps.some((step) => step.slots !== null) ? `At most ${plural(most("most_in_use"), "slot")} in use at once.` : "The slots could not be counted.";
    const waiting = `At most ${plural(most("most_queued"), "user")} and ${plural(most("most_in_line"), "server")}.`;
    return [
      h(
        ".charts",
        {},
        chart("Slots in use", use, steps, { series: HOLDERS, ceiling: ["slots", "In use or free"], more: [["most_in_use", "Most at once"]], tables }),
        chart("Waits for a desktop", waits, steps, { series: LOGINS, more: [["mean_wait_seconds", "Mean wait in seconds"]], tables }),
        chart("Most waiting at once", waiting, steps, { series: WAITING, tables }),
        chart("Refusals", `${number(all(REFUSALS))} got no GPU.`, steps, { series: REFUSALS, tables }),
      ),
      h("p.quiet", {}, `A bar is ${PERIODS[answer.period].step}, and its slots are a mean. Nothing was recorded in the shaded times.`),
    ];
  }

  return part;
}

function named({ period, step_seconds, history }) {
  const { tick, label, isTick } = PERIODS[period];
  return history.map((step) => {
    const at = new Date(step.start);
    return {
      ...step,
      label: label ? at.toLocaleString([], label) : withZone(at),
      tick: isTick(at, new Date(at - step_seconds * 1000)) && at.toLocaleString([], tick),
    };
  });
}
