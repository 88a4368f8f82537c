// Emptying a host: a dry run, then its progress, and the host's return.

import { call, get } from "./api.js";
import { badge, button, confirm, h, redraw, tiles } from "./dom.js";
import { field, fillIn } from "./forms.js";
import { pathOf, plural } from "./operator-parts.js";
import { section } from "./section.js";
import { forBroker, localised, withZone, zone } from "./times.js";

export const DRAIN_STATES = {
  draining: ["Draining", "warn"],
  blocked: ["Cannot be emptied", "bad"],
  empty: ["Drained", "good"],
  returning: ["Returning", "warn"],
  returned: ["Returned", "good"],
};
const WAYS = {
  live: "moves while it runs",
  cold: "moves, and restarts",
  shelve: "is shelved after notice",
  reseat: "sleeps after notice, and wakes elsewhere",
  delete: "is deleted, as an unused spare",
  park: "is parked",
  stay: "cannot leave",
};
const STEPS = {
  waiting: ["Waiting"],
  noticed: ["Has notice", "warn"],
  moving: ["Under way", "warn"],
  left: ["Needs an operator", "bad"],
  shelved: ["Shelved", "good"],
  returning: ["Coming back", "warn"],
  done: ["Done", "good"],
  failed: ["Failed", "bad"],
};

const sentence = (text) => localised(text[0].toUpperCase() + text.slice(1)).replace(/\.?$/, ".");

export const isInForce = (drain) => Boolean(drain) && !drain.state.startsWith("return");

// `of` gives a host's drain as it was last read. `changed` is told when one begins or ends.
export function drains(signal, changed) {
  let known = new Map();
  const unfolded = new Set();
  const expectsNews = () => [...known.values()].some(({ state, servers }) => state.endsWith("ing") && servers.every((each) => each.state !== "noticed"));
  const part = section("Drains", { content, signal, expectsNews });
  part.element.hidden = true;

  async function content() {
    const found = (await get("/v1/drains")).drains;
    const states = (all) => JSON.stringify([...all].map(({ host, state, done }) => [host, state, done]));
    const isNews = states(found) !== states(known.values());
    known = new Map(found.map((drain) => [drain.host, drain]));
    if (isNews) changed();
    return found.length > 0 && tiles(found.map(tile));
  }

  function tile(drain) {
    const { host, state, reason, by, started_at, started_by, is_overdue, done, total, servers, notes } = drain;
    const action = (label, work) => button(label, () => work(host, drain).then(part.refresh), { key: label + host, "aria-label": `${label} ${host}` });
    const ontoggle = ({ target }) => (target.open ? unfolded.add(host) : unfolded.delete(host));
    const isStuck = (server) => server.way === "stay" || ["left", "failed"].includes(server.state);
    const [stuck, others] = [servers.filter(isStuck), servers.filter((each) => !isStuck(each))];
    return h(
      "article.tile",
      { "aria-label": `Drain of ${host}` },
      h(".row", {}, h("h3.grow", {}, host), is_overdue && badge("Overdue", "bad"), badge(...DRAIN_STATES[state])),
      h("p.quiet", {}, `Begun by ${started_by}, ${withZone(started_at)}. `, by && `To be empty by ${withZone(by)}. `, reason && sentence(reason)),
      total > 0 && [h("progress", { value: done, max: total, "aria-label": `Progress on ${host}` }), h("p", {}, `${done} of ${plural(total, "server")} done.`)],
      notes.map((note) => h("p.notice", {}, sentence(note))),
      steps(stuck, true),
      others.length > 0 && h("details", { ontoggle, open: unfolded.has(host) }, h("summary", { "data-key": `servers${host}` }, "Its servers"), steps(others, true)),
      isInForce(drain) && h(".row", {}, action("Return", giveBack), state !== "empty" && action("Change or retry", startDrain)),
    );
  }

  return { ...part, of: (host) => known.get(host) };
}

function steps(servers, hasBegun) {
  const step = ({ name, kind, way, state, at, to, reason }) =>
    h(
      "li",
      { class: way === "stay" && "error" },
      h("strong", {}, name),
      ` (${kind}) ${WAYS[way]}${to ? `, to ${to}` : ""}. `,
      state === "noticed" && at && `Its notice ends ${withZone(at)}. `,
      reason && `${sentence(reason)} `,
      hasBegun && way !== "stay" && badge(...STEPS[state]),
    );
  return servers.length > 0 && h("ul.drain-steps", {}, servers.map(step));
}

// The dialog opens with a dry run, and makes another when the time changes.
export async function startDrain(host, { reason, by } = {}) {
  const outlook = h(".outlook", { role: "status" });
  const deadline = h("input", { type: "datetime-local", onchange: () => tryOut().catch((error) => redraw(outlook, h("p.error", {}, localised(error.message)))) });
  const terms = () => ({ host, by: deadline.value ? forBroker(Date.parse(deadline.value)) : by ?? undefined });

  async function tryOut() {
    const { drain } = await call("POST", "/v1/drains", { ...terms(), dry_run: true });
    const agreement = h("label.agreement", {}, h("input", { type: "checkbox", required: true }), "Break these reservations");
    redraw(
      outlook,
      h("p", {}, drain.servers.length ? "Nothing has changed yet. If you drain it, it takes no new server, and:" : "It has no server. If you drain it, it takes no new one."),
      steps(drain.servers, false),
      [...drain.notes, ...drain.reservations.map((which) => `It breaks ${which}`)].map((text) => h("p.notice", {}, sentence(text))),
      drain.reservations.length > 0 && agreement,
    );
  }

  async function send(values) {
    const body = { ...terms(), ...values, break_reservations: Boolean(outlook.querySelector(":checked")) };
    try {
      await call("POST", "/v1/drains", body);
    } catch (error) {
      if (error.code === "breaks-reservation") await tryOut();
      throw error;
    }
  }

  await tryOut();
  const when = h("label", {}, `Empty by, in ${zone()}`, deadline);
  await fillIn(`Drain ${host}`, [outlook, field("Reason, which the owners read", "reason", { maxlength: 200, value: reason }), when], "Drain it", send);
}

async function giveBack(host) {
  const path = pathOf("drains", host, "return");
  try {
    await call("POST", path, {});
  } catch (error) {
    if (error.code !== "host-not-ready") throw error;
    if (await confirm(`Return ${host} although it is not ready?`, localised(error.message), "Return it anyway")) await call("POST", path, { force: true });
  }
}
