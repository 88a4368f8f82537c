// Every project's reservations, and the servers in the waiting line.

import { call, get } from "./api.js";
import { badge, button, confirm, h } from "./dom.js";
import { listing, matching, pager, pathOf, projectNames, searchBox } from "./operator-parts.js";
import { changeReservation, RESERVATION_STATES } from "./reservations.js";
import { section } from "./section.js";
import { localised, withZone } from "./times.js";
import { TURN_STATES } from "./waiting-line.js";

const PAGE = 25;

export function reservationsPage(signal, search) {
  const box = searchBox("reservations", "Search both lists", search, () => parts.forEach((part) => part.anew()), signal);
  const names = projectNames();

  // Each list has its own pages, and the one search.
  function list(title, noun, controls, read, headings, row, isBad) {
    const pages = pager(PAGE, noun, () => part.refresh());
    const part = section(title, { controls, content, signal, subject: () => box.value });

    async function content() {
      const [items, projectName] = await Promise.all([read(), names]);
      const named = items.map((each) => ({ ...each, project: projectName(each.project_id) }));
      const found = matching(box.value, named, (each) => [each.id, each.name, each.project, each.flavor, each.state]);
      if (!found.length) return h("p.empty", {}, items.length ? `No ${noun} matches.` : `There is no ${noun}.`);
      const shown = pages.slice(found);
      const action = (each) => (label, work, style) =>
        button(label, () => work().then(part.refresh), { style, key: label + each.id, "aria-label": `${label} ${each.name}` });
      return [listing(headings, shown.map((each) => row(each, action(each))), (index) => isBad(shown[index])), pages.buttons(found.length)];
    }

    return { ...part, anew: () => ((pages.offset = 0), part.refresh()) };
  }

  const parts = [
    list("Reservations", "reservation", box, reservations, ["Reservation", "Project", "Servers", "When", "State", "Actions"], reservationRow, lacksRoom),
    list("Waiting line", "waiting server", null, turns, ["Server", "Project", "Flavor", "Since", "State", "Actions"], turnRow, (turn) => turn.state === "failed"),
  ];
  return parts.map((part) => part.element);
}

const lacksRoom = ({ lacking, state }) => lacking > 0 && state !== "ended";
const turns = async () => (await get("/v1/queue?all=true")).turns;

async function reservations() {
  const found = (await get("/v1/reservations?all=true")).reservations;
  return found.sort((a, b) => (a.state === "ended") - (b.state === "ended"));
}

function reservationRow(reservation, action) {
  const { id, name, project, flavor, count, used, start, end, state, lacking } = reservation;
  const path = pathOf("reservations", id);
  async function remove() {
    const loses = `The GPUs of ${project}'s ${name} go to others. Any servers in it are shelved after notice, not deleted.`;
    if (await confirm("Delete this reservation?", loses, "Delete it")) await call("DELETE", path);
  }
  return [
    h("strong", {}, name),
    project,
    h("", {}, `${count} × ${flavor}`, used > 0 && h("p.quiet", {}, `${used} in use`)),
    `${withZone(start)} to ${withZone(end)}`,
    h(".row", {}, badge(...RESERVATION_STATES[state]), lacksRoom(reservation) && badge(`No room for ${lacking}`, "bad")),
    state !== "ended" &&
      h(
        ".row.actions",
        {},
        state === "lent" && action("Recall", () => call("PATCH", path, { recall: true })),
        action("Change", () => changeReservation(path)),
        action("Delete", remove, ".danger"),
      ),
  ];
}

function turnRow({ id, name, project, flavor, since, state, place, likely_at, reason }, action) {
  async function cancel() {
    const agrees = state === "failed" || (await confirm("Take it out of the line?", `${project}'s ${name} will not be booted.`, "Take it out"));
    if (agrees) await call("DELETE", pathOf("queue", id));
  }
  const outlook = state === "queued" && [place && `Number ${place}.`, likely_at && `Likely to start ${withZone(likely_at)}.`];
  const note = [outlook, localised(reason)].flat().filter(Boolean).join(" ");
  return [
    h("strong", {}, name),
    project,
    flavor,
    withZone(since),
    h("", {}, badge(...TURN_STATES[state]), h("p.quiet", {}, note)),
    state !== "starting" && action(state === "failed" ? "Dismiss" : "Take out", cancel, ".danger"),
  ];
}
