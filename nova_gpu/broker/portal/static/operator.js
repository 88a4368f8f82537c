// The frame of the operator's pages: the way between them, and the switch that pauses the broker.

import { call, get } from "./api.js";
import { button, h, poll, redraw } from "./dom.js";
import { eventsPage } from "./operator-events.js";
import { hostsPage } from "./operator-hosts.js";
import { overviewPage } from "./operator-overview.js";
import { poolsPage } from "./operator-pools.js";
import { reservationsPage } from "./operator-reservations.js";
import { usagePage } from "./operator-usage.js";

const PAGES = new Map([
  ["", { name: "Overview", draw: overviewPage }],
  ["pools", { name: "Pools", draw: poolsPage }],
  ["hosts", { name: "Hosts and cards", draw: hostsPage }],
  ["reservations", { name: "Reservations", draw: reservationsPage }],
  ["events", { name: "Events", draw: eventsPage }],
  ["usage", { name: "Usage", draw: usagePage }],
]);

// The address is #/operator/PAGE/SEARCH.
export function operator(session, signal, [asked = "", search = ""] = []) {
  const current = PAGES.has(asked) ? asked : "";
  const links = [...PAGES].map(([path, { name }]) =>
    h("a", { href: `#/operator${path && `/${path}`}`, "aria-current": path === current && "page" }, name),
  );
  const { control, notice } = pausing(signal);
  if (current) document.title = `${PAGES.get(current).name} · ${document.title}`;
  return h(
    "main.operator",
    {},
    h(".row.bar", {}, h("nav", { "aria-label": "Operator's pages" }, links), control),
    notice,
    PAGES.get(current).draw(signal, search),
  );
}

// The button is there before any answer, and needs only the broker's database.
function pausing(signal) {
  const [control, notice] = [h(""), h("", { role: "status" })];

  function show({ paused }) {
    const toggle = () => call("PUT", "/v1/automation", { paused: !paused }).then(show).then(refresh);
    redraw(control, button(paused ? "Resume automatic actions" : "Pause automatic actions", toggle, { key: "pause" }));
    redraw(notice, paused && h("p.notice", {}, "Automatic actions are paused: nothing boots, expires or is replaced."));
  }

  show({ paused: false });
  const refresh = poll(() => get("/v1/automation").then(show), () => (document.hidden ? 120000 : 15000), signal);
  return { control, notice };
}
