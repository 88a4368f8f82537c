// A pool's week. The broker gives times as the pool's clocks show them, so their text is shown as it is.

import { get } from "./api.js";
import { book, change, importCalendar } from "./classes-forms.js";
import { dayName, hours, later } from "./classes-times.js";
import { button, h } from "./dom.js";
import { section } from "./section.js";

export const seats = (count) => `${count} ${count === 1 ? "seat" : "seats"}`;

export function week(pool, firstDay, signal, onChange) {
  let day = /^\d{4}-\d\d-\d\d$/.test(firstDay) && Date.parse(firstDay) ? firstDay : "";
  let today;
  const said = h("p.said", { role: "status" });
  const picker = h("input", { type: "date", "aria-label": "Go to a day", onchange: () => picker.value > "1971" && show(picker.value) });

  function show(next) {
    day = next;
    history.replaceState(null, "", `#/classes/${pool.name}/${day}`);
    return part.refresh();
  }

  // A form resolves to what it did, and the day on which that shows.
  async function after(form) {
    said.textContent = "";
    const done = await form;
    if (!done) return;
    await Promise.all([show(done.day ?? day), onChange()]);
    said.textContent = done.text;
    if (document.activeElement === document.body) add.focus();
  }

  function entry(booking, date, now) {
    const isOver = Date.parse(booking.end) <= Date.parse(now);
    const facts = [
      h("span.hours", {}, hours(booking, date)),
      h("strong", {}, booking.title),
      h("span", {}, seats(booking.seats), booking.series && booking.calendar === null && " · repeats", booking.calendar !== null && " · imported"),
    ];
    if (isOver) return h(".entry.over", {}, facts);
    return button(facts, () => after(change(pool, booking)), { style: ".entry", key: `${booking.id} ${date} ${booking.start} ${booking.end}` });
  }

  function stated(line, date) {
    const counts = [line.seats > 0 && seats(line.seats), (!line.seats || line.spares > 0) && `${line.spares} spare`];
    return h(".entry.stated", {}, h("span.hours", {}, hours(line, date)), h("span", {}, "Timetable"), h("span", {}, counts.filter(Boolean).join(", ")));
  }

  function column(found, date) {
    const touches = ({ start, end }) => start.slice(0, 10) <= date && end.slice(0, 16) > `${date}T00:00`;
    const all = [...found.bookings, ...found.timetable].filter(touches).sort((a, b) => Date.parse(a.start) - Date.parse(b.start));
    const name = dayName(date);
    return h(
      "li.day",
      { "aria-current": date === today && "date" },
      h("h3", {}, name),
      h(".classes-of-day", {}, all.map((each) => (each.id ? entry(each, date, found.now) : stated(each, date)))),
      date >= today && button("+", () => after(book(pool, date)), { style: ".add", key: `add ${date}`, "aria-label": `Book a class on ${name}` }),
    );
  }

  async function content() {
    const asked = day;
    const { week: found } = await get(`/v1/pools/${pool.name}/week${day ? `?day=${day}` : ""}`);
    today = found.now.slice(0, 10);
    if (asked === day && document.activeElement !== picker) picker.value = day || today;
    const days = [0, 1, 2, 3, 4, 5, 6].map((count) => later(found.monday, count));
    const zone = found.time_zone.replaceAll("_", " ");
    return [
      h("p", {}, h("strong", {}, `${dayName(days[0])} to ${dayName(days[6])} ${days[6].slice(0, 4)}`), h("span.quiet", {}, ` · Times are in ${zone}. The pool has ${seats(pool.maximum)}.`)),
      h("ol.week", {}, days.map((date) => column(found, date))),
    ];
  }

  const step = (label, name, days) => button(label, () => (day || today) && show(later(day || today, days)), { repeats: true, "aria-label": name });
  const add = button("Book a class", () => after(book(pool, day > today ? day : today)), { style: ".primary" });
  const controls = [
    h(".row.steps", {}, step("←", "Previous week", -7), button("Today", () => show("")), step("→", "Next week", 7), picker),
    h(".row", {}, button("Import a calendar", () => after(importCalendar(pool))), add),
  ];
  const part = section("Week", { controls, content, signal, everyMs: 30000, subject: () => day });
  part.element.querySelector(".heading").after(said);
  return part.element;
}
