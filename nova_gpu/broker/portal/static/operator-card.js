// One card: who is on it, why it is out of service, what it could become, and how to change that.

import { call } from "./api.js";
import { badge, button, h } from "./dom.js";
import { field, fillIn } from "./forms.js";
import { addressOf, pathOf } from "./operator-parts.js";
import { localised, withZone } from "./times.js";

const TONES = { ok: "good", cordoned: "warn", changing: "warn" };
const HOST_STATES = { disabled: ["Disabled", "warn"], down: ["Down", "bad"] };
const CHANGES = {
  asked: (shape) => `It becomes ${shape} once it is empty.`,
  started: (shape) => `It is becoming ${shape}.`,
  failed: (shape) => `It could not become ${shape}.`,
};
const EMPTY_SHOWN = 8;

export const hasShapes = (card) => card.could_become.length > 0 || card.change !== null;
export const cardReasons = (card) => [...card.faults, card.cordon_reason].filter(Boolean);

export function hostTroubles({ state, agent_silent, servers_in_error }) {
  return [
    servers_in_error > 0 && badge(`${servers_in_error} in error`, "bad"),
    state !== "ok" && badge(...HOST_STATES[state]),
    agent_silent && badge("Its agent is silent", "warn"),
  ];
}

// `plan` is its entry in /v1/shapes, if it has one.
export function cardRow(card, plan, changed) {
  const { host, address, state, host_state } = card;
  const action = (label, work, key = "cordon") =>
    button(label, () => work(card, plan).then(changed), { key: `${key} ${host} ${address}`, "aria-label": `${label} ${host} ${address}` });
  const inSoftware = card.occupants.filter(({ renderer }) => renderer === "software").length;
  const errors = card.occupants.filter((each) => each.error);
  const isCordoned = state === "cordoned" || card.cordon_reason !== null;
  return h(
    ".card",
    { role: "group", "aria-label": `Card ${address}` },
    h(
      ".row",
      {},
      h("strong", {}, card.model),
      h("span.quiet.grow", { title: card.mode }, [address, ...card.profiles].join(" · ")),
      inSoftware > 0 && badge(`${inSoftware} drawing in software`, "warn"),
      state === "ok" && host_state !== "ok" ? badge(`host ${host_state}`, "warn") : badge(state === "ok" ? "in service" : state, TONES[state] ?? "bad"),
    ),
    cardReasons(card).map((reason) => h("p.notice", {}, reason)),
    h(
      ".row",
      {},
      h("ul.slots", { "aria-label": "Slots" }, card.occupants.map(occupant), emptySlots(card)),
      isCordoned ? action("Uncordon", uncordon) : action("Cordon", cordon),
    ),
    errors.map(({ server, error }) => h("p.error", {}, `${server}: ${error}`)),
    hasShapes(card) && [h("p.quiet", {}, shapeWords(card, plan)), h(".row", {}, action("Change shape", changeShape, "shape"))],
  );
}

function occupant({ server, role, desktop_id, user_name, harvest, renderer, error }) {
  const kind = harvest ? "harvest" : role;
  const title = `${kind}: ${server}${renderer ? `, renderer: ${renderer}` : ""}`;
  const name = `${error ? "Error: " : ""}${user_name ?? (role === "server" ? server : role)}`;
  const text = desktop_id ? h("a", { href: addressOf("help-desk", desktop_id), "data-key": desktop_id }, name) : name;
  return h(`li.slot.${error ? "broken" : kind}`, { title }, text);
}

function emptySlots({ slots, used, in_use, free, out_of_service, occupants, in_service }) {
  const some = (count, text) =>
    count > EMPTY_SHOWN ? h("li.slot", {}, `${count} ${text}`) : Array.from({ length: count }, () => h("li.slot", {}, text));
  // Nova picks this host's cards itself and tells nobody which, or the cloud does not answer.
  if (used === null && in_service) return some(slots, "unknown");
  return [some(in_use - occupants.length, "in use"), some(free, "free"), some(out_of_service, "out of service")];
}

function shapeWords({ shape, could_become, change }, plan) {
  const isUnderWay = change && change.stage !== "failed";
  const next = !change && plan?.next_shape && plan.next_shape !== shape;
  const reason = change?.reason || (change && !plan?.pinned && plan?.reason);
  return [
    shape && `Its shape is ${shape}.`,
    !isUnderWay && `It could become ${could_become.join(" or ")}${plan && !change ? `: ${localised(plan.when)}` : ""}.`,
    change && CHANGES[change.stage](change.shape),
    next && `It is to become ${plan.next_shape}.`,
    plan?.next_at && `That should be done by ${withZone(plan.next_at)}.`,
    plan?.pinned && "An operator chose its shape.",
    reason && `Reason: ${localised(reason)}.`,
  ].filter(Boolean).join(" ");
}

const cardPath = ({ host, address }, part) => pathOf("hosts", host, "cards", address, part);
const uncordon = (card) => call("DELETE", cardPath(card, "cordon"));

function cordon(card) {
  const content = [
    h("p.quiet", {}, "It takes no new server. Those that are on it stay."),
    field("Reason", "reason", { required: true, maxlength: 255, pattern: ".*\\S.*" }),
  ];
  return fillIn(`Cordon ${card.address} of ${card.host}`, content, "Cordon it", (body) => call("PUT", cardPath(card, "cordon"), body));
}

function changeShape(card, plan) {
  const chosen = plan?.pinned && (plan.next_shape ?? card.shape);
  const option = (shape) => h("option", { value: shape, selected: shape === chosen }, shape === card.shape ? `${shape} (as now)` : shape);
  const shapes = [card.shape, ...card.could_become].filter(Boolean);
  const choice = h("select", { id: "card-shape" }, h("option", { value: "" }, "Follow demand"), shapes.map(option));
  const content = [
    h("p.quiet", {}, "The card changes once it is empty, and then keeps that shape until you let it follow demand again."),
    h(".setting", {}, h("label", { for: "card-shape" }, "Shape"), choice),
  ];
  const send = () => call("PUT", cardPath(card, "shape"), { shape: choice.value || null });
  return fillIn(`Shape of ${card.address} of ${card.host}`, content, "Save", send);
}
