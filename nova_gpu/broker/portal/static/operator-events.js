// What the broker and its users have done, and why.

import { get } from "./api.js";
import { button, h } from "./dom.js";
import { listing, searchBox } from "./operator-parts.js";
import { section } from "./section.js";
import { forBroker, localised, withZone } from "./times.js";

const PAGE = 50;

export function eventsPage(signal, search) {
  // The last event of each newer page. New events do not shift the page that is being read.
  let marks = [];
  const turnTo = (others) => ((marks = others), part.refresh());
  const box = searchBox("events", "Search events", search, () => turnTo([]), signal);
  const until = h("input", { type: "datetime-local", max: "2099-12-31T23:59", onchange: () => turnTo([]) });
  const controls = [box, h("label.inline", {}, "Until", until)];
  const part = section("Events", { controls, content, signal, everyMs: 30000, subject: query });

  function query() {
    const found = new URLSearchParams({ search: box.value, limit: PAGE + 1 });
    // The whole of that minute.
    if (until.value) found.set("until", forBroker(Date.parse(until.value) + 59000));
    if (marks.length) found.set("before", marks.at(-1));
    return found.toString();
  }

  async function content() {
    const here = marks;
    const { events } = await get(`/v1/events?${query()}`);
    const hasOlder = events.length > PAGE;
    const newer = button("Newer", () => turnTo(here.slice(0, -1)), { disabled: !here.length, repeats: true });
    const older = button("Older", () => turnTo([...here, events[PAGE - 1].id]), { disabled: !hasOlder, repeats: true, "data-before": events[PAGE - 1]?.id });
    return [eventTable(events.slice(0, PAGE)), (hasOlder || here.length > 0) && h(".row.pages", {}, newer, older)];
  }

  return part.element;
}

export function eventTable(events) {
  if (!events.length) return h("p.empty", {}, "There is no such event.");
  const row = ({ at, pool, actor, action, subject, reason }) => [
    h("time", { datetime: at, title: at }, withZone(at)),
    pool,
    actor ?? "broker",
    action,
    subject,
    localised(reason),
  ];
  return listing(["When", "Pool", "By", "Action", "Subject", "Reason"], events.map(row));
}
