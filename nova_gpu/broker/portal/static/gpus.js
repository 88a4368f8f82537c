// A project's GPU servers: what can start, reservations, the waiting line, ends and usage.

import { get } from "./api.js";
import { calendar } from "./calendar.js";
import { badge, button, h, tiles } from "./dom.js";
import { explanation } from "./explanation.js";
import { limitedServers } from "./limited-servers.js";
import { reservations, reserve } from "./reservations.js";
import { section } from "./section.js";
import { withZone, zone } from "./times.js";
import { usage } from "./usage.js";
import { joinLine, waitingLine } from "./waiting-line.js";

export function gpus(session, isOperator, signal) {
  const refresh = () => [now, booked, week, line].forEach((part) => part.refresh());
  const week = calendar(signal, (flavor, start) => reserve(flavor, start).then(refresh));
  const booked = reservations(signal, refresh);
  const line = waitingLine(signal, refresh);
  const now = section("What can start now", { content, signal, everyMs: 30000 });

  async function content() {
    const { capacities } = await get("/v1/capacity");
    week.offer(capacities.filter((each) => !each.harvest).map((each) => each.flavor));
    return tiles(capacities.map(flavorTile), "This project has no GPU flavor.");
  }

  function flavorTile(capacity) {
    const { flavor, can_start, harvest } = capacity;
    const join = () => joinLine(flavor).then(refresh);
    return h(
      "article.tile",
      { "aria-label": `Flavor ${flavor}` },
      h(".row", {}, h("h3.grow", {}, flavor), can_start ? badge(`${can_start} can start`, "good") : badge("None free", "warn")),
      h("p.quiet", {}, outlook(capacity)),
      !harvest &&
        h(
          ".row",
          {},
          button("Reserve", () => week.show(flavor), { key: `reserve ${flavor}` }),
          button("Join the line", join, { key: `join ${flavor}` }),
        ),
    );
  }

  const project = session.projects.find(({ id }) => id === session.project_id);
  const parts = [limitedServers(signal), now, booked, week, line, explanation(), usage(isOperator, signal)];
  return h(
    "main.gpus",
    {},
    h("p.quiet", {}, "Project ", h("strong", {}, project?.name), `. Times are in your time zone, ${zone()}.`),
    parts.map((part) => part.element),
  );
}

function outlook({ can_start, waiting, harvest, next_at }) {
  const next = next_at ? `The next is expected ${withZone(next_at)}.` : "It is not known when the next will be free.";
  return [
    can_start ? "Boot it as you would any server." : next,
    waiting > 0 && `${waiting} waiting in line.`,
    harvest && "It borrows its GPU, and is parked when that is wanted.",
  ]
    .filter(Boolean)
    .join(" ");
}
