// A project's reservations, and the form that makes or changes one.

import { call, get } from "./api.js";
import { ask, badge, button, h, tiles } from "./dom.js";
import { countField, field, fillIn, timeField } from "./forms.js";
import { section } from "./section.js";
import { forBroker, HOUR_MS, MINUTE_MS, withZone, zone } from "./times.js";

export const RESERVATION_STATES = { pending: ["Booked"], active: ["Active", "good"], lent: ["Lent out", "warn"], ended: ["Ended"] };
const USUAL_MS = 4 * HOUR_MS;

export function reservations(signal, changed) {
  async function content() {
    const { reservations: found } = await get("/v1/reservations");
    return tiles(found.map(tile), "This project has no reservation.");
  }

  function tile(reservation) {
    const { id, name, flavor, count, state, lacking } = reservation;
    const path = `/v1/reservations/${id}`;
    const action = (label, work, style) => button(label, () => work().then(changed), { style, key: label + id });
    return h(
      "article.tile",
      { "aria-label": `Reservation ${name}` },
      h(".row", {}, h("h3.grow", {}, name), badge(...RESERVATION_STATES[state])),
      h("p", {}, `${count} × ${flavor}`),
      h("p.quiet", {}, period(Date.parse(reservation.start), Date.parse(reservation.end))),
      progress(reservation) && h("p.quiet", {}, progress(reservation)),
      lacking > 0 && state !== "ended" && h("p.notice", {}, `The cloud has no room for ${lacking} of them at present.`),
      h(
        ".row",
        {},
        state === "lent" && action("Recall", () => call("PATCH", path, { recall: true }), ".primary"),
        state !== "ended" && action("Change", () => changeReservation(path)),
        h(".grow"),
        action("Delete", () => remove(path, name), ".danger"),
      ),
    );
  }

  return section("Reservations", { content, signal });
}

function progress({ state, used, ready, flavor }) {
  if (state === "lent") return `${used} in use. The rest were lent out while unused; recall them before you boot.`;
  if (state === "active") return `${used} in use, ${ready} ready. Boot ${flavor} as you would any server.`;
  return null;
}

function period(start, end) {
  const hours = Math.round(((end - start) / HOUR_MS) * 10) / 10;
  return `${withZone(start)} to ${withZone(end)} (${hours} h)`;
}

export function reserve(flavor, hour) {
  const start = Math.max(hour, Math.floor(Date.now() / MINUTE_MS) * MINUTE_MS);
  const send = (values) => call("POST", "/v1/reservations", { ...values, flavor });
  return edit(`Reserve ${flavor}`, { count: 1, start, end: hour + USUAL_MS }, "Reserve", send);
}

// Only what was edited is sent, so that it undoes nothing that a colleague changes meanwhile.
export async function changeReservation(path) {
  const { reservation } = await get(path);
  const [start, end] = [Date.parse(reservation.start), Date.parse(reservation.end)];
  const before = { ...reservation, start: forBroker(start), end: forBroker(end) };
  const edited = (values) => Object.entries(values).filter(([name, value]) => value !== before[name]);
  const send = (values) => call("PATCH", path, Object.fromEntries(edited(values)));
  await edit(`Change ${reservation.name}`, { ...reservation, start, end }, "Save", send);
}

function edit(title, first, action, send) {
  const [start, end] = [timeField("Start", first.start), timeField("End", first.end)];
  const summary = h("p.quiet", { role: "status" });
  const sumUp = () => (summary.textContent = end.get() > start.get() ? period(start.get(), end.get()) : "It must end after it starts.");
  sumUp();

  function remedy({ earliestStart }) {
    if (!earliestStart || ["active", "lent"].includes(first.state)) return null;
    const at = Date.parse(earliestStart);
    const offer = button(`Move it to ${withZone(at)}`, () => {
      end.set(at + end.get() - start.get());
      start.set(at);
      sumUp();
      offer.form.querySelector(".primary").focus();
      offer.parentElement.replaceChildren();
    });
    return offer;
  }

  const content = [
    field("Name", "name", { required: true, maxlength: 200, value: first.name }),
    countField(first.count),
    h(".pair", { oninput: sumUp }, start.element, end.element),
    summary,
    h("p.quiet", {}, `Times are in ${zone()}. At the end its servers are shelved, with their disks.`),
  ];
  const withTimes = (values) => send({ ...values, start: forBroker(start.get()), end: forBroker(end.get()) });
  return fillIn(title, content, action, withTimes, remedy);
}

async function remove(path, name) {
  const loses = h("p", {}, `The GPUs of ${name} go to others. Any servers in it are shelved after notice, not deleted.`);
  if (await ask("Delete this reservation?", loses, "Delete it", ".danger")) await call("DELETE", path);
}
