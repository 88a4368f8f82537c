// A week of how many servers of one flavor can be reserved in each hour.

import { get } from "./api.js";
import { button, h, redraw } from "./dom.js";
import { section } from "./section.js";
import { forBroker, HOUR_MS, midnight, thisHour, wallClock, withZone, zone } from "./times.js";

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// It waits until it is offered flavors. `choose` gets a flavor and the start of an hour.
export function calendar(signal, choose) {
  let [flavors, weeksAhead, tabStop] = [[], 0, null];
  const chooser = h("select", { "aria-label": "Flavor", onchange: () => part.refresh() });
  const earlier = button("Earlier", () => turn(-1), { "aria-label": "Earlier week", repeats: true, disabled: true });
  const later = button("Later", () => turn(1), { "aria-label": "Later week", repeats: true });
  const subject = () => `${weeksAhead} ${chooser.value}`;
  const part = section("Reserve", { controls: [chooser, earlier, later], content, subject, signal, everyMs: 60000 });

  function turn(weeks) {
    weeksAhead += weeks;
    earlier.disabled = weeksAhead === 0;
    if (earlier.disabled) later.focus();
    return part.refresh();
  }

  async function content() {
    if (!flavors.length) return null;
    const flavor = chooser.value;
    const [start, end] = [Math.max(midnight(7 * weeksAhead), thisHour()), midnight(7 * weeksAhead + 7)];
    const query = new URLSearchParams({ flavor, start: forBroker(start), hours: Math.ceil((end - start) / HOUR_MS) });
    const { hours } = await get(`/v1/capacity/calendar?${query}`);
    const cells = hours.map(({ start, count }) => ({ at: Date.parse(start), count }));
    const caption = `How many ${flavor} can be reserved in each hour, ${zone()} time. Choose the hour to start in.`;
    return [h("p.quiet", {}, caption), grid(flavor, cells)];
  }

  function grid(flavor, cells) {
    const { days, rows } = byDayAndTime(cells);
    const most = Math.max(...cells.map(({ count }) => count));
    const stop = cells.find(({ at }) => at === tabStop) ?? cells[0];
    const hour = (cell) =>
      button(String(cell.count), () => choose(flavor, cell.at), {
        style: cell.count === 0 ? ".none" : cell.count * 2 <= most ? ".few" : ".many",
        key: cell.at,
        tabindex: cell === stop ? 0 : -1,
        "aria-label": `${withZone(cell.at)}: ${cell.count} free`,
      });
    const row = ([time, byDay]) =>
      h("tr", {}, h("th", { scope: "row" }, time), days.map(([day]) => h("td", {}, byDay.has(day) && hour(byDay.get(day)))));
    return h(
      "table.calendar",
      { role: "grid", "aria-label": `Free ${flavor} by hour`, onkeydown: move, onfocusin: keepPlace },
      h("thead", {}, h("tr", {}, h("td"), days.map(([, [first]]) => dayHeading(first.at)))),
      h("tbody", {}, rows.map(row)),
    );
  }

  // The whole week is one stop for the Tab key.
  function keepPlace({ target, currentTarget }) {
    currentTarget.querySelector('[tabindex="0"]').tabIndex = -1;
    target.tabIndex = 0;
    tabStop = Number(target.dataset.key);
  }

  function offer(names) {
    if (String(names) === String(flavors)) return;
    const chosen = chooser.value;
    flavors = names;
    redraw(chooser, names.map((name) => h("option", { value: name, selected: name === chosen }, name)));
    part.refresh();
  }

  async function show(flavor) {
    chooser.value = flavor;
    await part.refresh();
    part.element.querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
    part.element.scrollIntoView();
  }

  return { ...part, offer, show };
}

// When the clocks go back a time comes twice in one day, and gets a second row.
function byDayAndTime(cells) {
  const days = [...Map.groupBy(cells, ({ at }) => wallClock(at).slice(0, 10))];
  const rows = new Map();
  for (const [day, ofDay] of days) {
    for (const cell of ofDay) {
      let time = wallClock(cell.at).slice(11);
      if (rows.get(time)?.has(day)) time += " again";
      rows.set(time, (rows.get(time) ?? new Map()).set(day, cell));
    }
  }
  return { days, rows: [...rows].sort(([one], [other]) => (one < other ? -1 : 1)) };
}

function dayHeading(instant) {
  const part = (options) => h("div", {}, new Date(instant).toLocaleDateString([], options));
  return h("th", { scope: "col" }, part({ weekday: "short" }), part({ day: "numeric" }), part({ month: "short" }));
}

// Arrow keys pass over the hours that have gone by, or that a day does not have.
function move(event) {
  if (!MOVES[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, right] = MOVES[event.key];
  const { rows } = event.currentTarget;
  let cell = event.target.closest("td");
  do cell = rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
  while (cell && !cell.querySelector("button"));
  cell?.querySelector("button").focus();
}
