// One desktop as the help desk sees it: its state, its server, its history, and the acts.

import { call, get } from "./api.js";
import { badge, button, confirm, h, table, toast } from "./dom.js";
import { field, fillIn } from "./forms.js";
import { section } from "./section.js";
import * as words from "./words.js";

export const HELP_DESK_API = "/v1/help-desk/desktops";
const EVERY_MS = 5000;
const EVENTS = 20;
const MOST_EVENTS = 1000;
const AT_REST = ["shelving", "shelved", "stopped"];

export const stateBadge = (desktop) => badge(...words.state(desktop));

export function desktopPage(id, back, signal) {
  const path = `${HELP_DESK_API}/${encodeURIComponent(id)}`;
  let limit = EVENTS;
  let isStarting = false;
  // Only the first part says that a desktop is gone.
  const unlessGone = (content) => () =>
    content().catch((error) => (error.code === "no-such-desktop" ? null : Promise.reject(error)));
  const options = { signal, everyMs: EVERY_MS, expectsNews: () => isStarting };
  const parts = [
    section("Desktop", { ...options, content: summary }),
    section("Server", { ...options, everyMs: 3 * EVERY_MS, content: unlessGone(server) }),
    section("History", { ...options, content: unlessGone(events) }),
  ];

  async function act(action, body) {
    try {
      return (await call("POST", `${path}/${action}`, body)).desktop;
    } finally {
      parts.forEach((part) => part.refresh());
    }
  }

  async function summary() {
    const found = await unlessGone(() => get(path))();
    if (!found) return h("p.empty", {}, "There is no such desktop. Its user may have released it.");
    const { desktop } = found;
    if (isStarting && desktop.state !== "starting") parts[1].refresh();
    isStarting = desktop.state === "starting";
    return h(
      desktop.state === "broken" ? "article.tile.in-trouble" : "article.tile",
      {},
      h(".row", {}, h("h3.grow", {}, `${desktop.user_name} · ${desktop.title}`), stateBadge(desktop)),
      h("p", {}, situation(desktop)),
      desktop.notice && h("p.notice", {}, warning(desktop.notice)),
      desktop.messages.map(({ sender, text }) => h("p.message", {}, h("strong", {}, `Unread, from ${sender}: `), text)),
      facts({
        Pool: desktop.pool && `${desktop.pool} (${desktop.kind}, ${desktop.protocol})`,
        Server: desktop.server_name,
        "Asked for": words.when(desktop.created_at),
        "Last in use": words.when(desktop.last_used_at),
        "Loan ends": desktop.ends_at && words.when(desktop.ends_at),
        "Draws with": desktop.renderer,
        "Desktop ID": desktop.id,
        "Server ID": desktop.server_id,
      }),
      h(".row", {}, buttons(desktop, act)),
    );
  }

  async function server() {
    const { server: found } = await get(`${path}/server`);
    if (!found) return h("p.empty", {}, "Nova has no server for it.");
    const failed = found.status === "ERROR";
    const card = ({ address, model, state }) => h("p", {}, `${model} at ${address} `, state !== "ok" && badge(state, "bad"));
    return h(
      failed ? ".tile.in-trouble" : ".tile",
      {},
      facts({
        "In Nova": [badge(found.status, failed ? "bad" : found.status === "ACTIVE" && "good"), found.task && ` ${found.task}`],
        Fault: found.fault,
        Host: [found.host ?? "None", found.host_trouble && [" ", badge(found.host_trouble, "bad")]],
        Card: found.cards?.length ? found.cards.map(card) : found.cards ? "None" : "Placement does not answer.",
      }),
    );
  }

  async function events() {
    const { events: found } = await get(`${path}/events?limit=${limit}`);
    if (!found.length) return h("p.empty", {}, "Nothing is recorded.");
    const older = () => ((limit = Math.min(3 * limit, MOST_EVENTS)), parts[2].refresh());
    return [
      table(
        ["When", "What", "By", "Details"],
        found.map(({ at, action, actor, reason }) => [words.when(at), action, actor ?? "the broker", reason]),
      ),
      found.length === limit && limit < MOST_EVENTS && h(".row", {}, button("Show older", older)),
    ];
  }

  return h("main.help-desk.one", {}, h("a.button", { href: back }, "← Search"), parts.map((part) => part.element));
}

function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return h("dl", {}, known.map(([name, value]) => h("", {}, h("dt", {}, name), h("dd", {}, value))));
}

function situation(desktop) {
  if (desktop.ended) return "It is gone. Its user can ask for a new one.";
  if (desktop.place) {
    const why = words.WAITING_FOR[desktop.waiting_for] ?? "Desktops are being started";
    return `Its user is number ${desktop.place} in the queue. ${why}.`;
  }
  if (!desktop.pool) return "Its user booted this server, and manages it through Nova.";
  if (desktop.hook === "failed") return "Its user’s files could not be connected. A restart tries that again.";
  if (desktop.state === "broken") return "Its server has failed, or its display does not answer. Try a restart.";
  if (AT_REST.includes(desktop.state)) return "Its files are kept. Wake it to bring it back.";
  return desktop.state === "ready" ? "Its user can open it." : "It is starting.";
}

function warning({ action, at }) {
  if (action === "pause") return "It is moving to another GPU, and may stand still for a while.";
  const fates = { destroy: "destroyed, with all its files,", move: "restarted or put to sleep, for maintenance," };
  return `It will be ${fates[action] ?? "put to sleep"} at ${words.when(at)}.`;
}

function buttons(desktop, act) {
  const whose = `${desktop.user_name}’s desktop`;
  const isPools = desktop.pool && desktop.server_id;
  const sleeps = AT_REST.includes(desktop.state);

  async function restart() {
    if (!(await confirm(`Restart ${whose}?`, "Its files are kept, but unsaved work is lost.", "Restart it"))) return;
    await act("restart");
    toast(`${whose} is restarting.`);
  }

  async function disconnect() {
    const consequence = "The desktop keeps running, and its user can connect again.";
    if (!(await confirm(`Disconnect ${desktop.user_name}?`, consequence, "Disconnect them"))) return;
    await act("disconnect");
    toast("Its connections through the portal are ending.");
  }

  function extend() {
    const minutes = field("Minutes to add", "minutes", { type: "number", min: 1, max: 10080, required: true, value: 60 });
    return fillIn(`Extend ${whose}`, minutes, "Extend it", async (body) =>
      toast(`The loan now ends at ${words.when((await act("extend", body)).ends_at)}.`),
    );
  }

  function message() {
    const text = h("label", {}, "Message", h("textarea", { name: "text", rows: 4, maxlength: 500, required: true }));
    const note = h("p.quiet", {}, "It is shown on their list of desktops and above this desktop, until they dismiss it.");
    return fillIn(`Write to ${desktop.user_name}`, [text, note], "Send", (body) =>
      act("messages", { text: "", ...body }).then(() => toast("The message is sent.")),
    );
  }

  return [
    isPools && sleeps && button("Wake", () => act("wake").then(() => toast(`${whose} is waking.`)), { style: ".primary" }),
    isPools && !sleeps && !desktop.place && button("Restart", restart, { style: desktop.state === "broken" ? ".primary" : "" }),
    isPools && desktop.ends_at && button("Extend", extend),
    desktop.state === "ready" && button("Disconnect", disconnect),
    button("Send a message", message),
  ];
}
