// The pools that one may book, and one pool's page: its class of the moment and its week.

import { call, get } from "./api.js";
import { badge, button, h, poll, redraw, table, tiles } from "./dom.js";
import { hours } from "./classes-times.js";
import { seats, week } from "./classes-week.js";
import { section } from "./section.js";
import { WAITING_FOR } from "./words.js";

const STATES = {
  waiting: ["Waiting", "warn"],
  starting: ["Starting", "warn"],
  ready: ["Has a desktop", "good"],
  broken: ["Not answering", "bad"],
  stopped: ["Shut down"],
  asleep: ["Asleep"],
};

export function classes(session, signal, [name, day]) {
  const main = h("main.classes");
  let isOpen = false;
  const [heading, parts] = [h("div"), h("div")];
  main.append(heading, parts);

  async function update() {
    const pools = (await get("/v1/pools")).pools.filter((pool) => pool.may_book);
    name ||= pools.length === 1 ? pools[0].name : "";
    const pool = pools.find((each) => each.name === name || each.id === name);
    parts.hidden = !pool;
    redraw(heading, pool ? about(pool, pools.length > 1, refresh) : choices(pools, name));
    if (pool && !isOpen) {
      isOpen = true;
      const now = attendance(pool, signal);
      parts.append(week(pool, day, signal, now.refresh), now.element);
    }
  }

  const refresh = poll(update, () => 30000, signal);
  return main;
}

function choices(pools, unknown) {
  const tile = (pool) =>
    h(
      ".tile",
      {},
      h(".row", {}, h("h3.grow", {}, h("a", { href: `#/classes/${pool.name}` }, pool.name)), pool.closing && badge("Closing", "warn")),
      h("p.quiet", {}, pool.description),
      h("p", {}, `${pool.in_use} of ${pool.maximum} desktops are in use.`),
    );
  return [
    unknown && h("p.notice", {}, `You cannot book a pool named ${unknown}. An operator can make you one of its owners.`),
    h("h2", {}, "Pools that you can book"),
    tiles(pools.map(tile), "There is no pool that you can book."),
  ];
}

function about(pool, hasOthers, refresh) {
  const reopen = () => call("POST", `/v1/pools/${pool.name}/reopen`).then(refresh);
  return [
    h(".row.title", {}, h("h2", {}, pool.name), pool.closing && badge("Closing", "warn"), hasOthers && h("a", { href: "#/classes" }, "All pools")),
    h("p.quiet", {}, pool.description),
    pool.closing &&
      h(
        ".row.notice",
        {},
        h("p.grow", {}, "This pool is closing, so it takes no bookings and starts no desktops. An operator can reopen it."),
        pool.settings && button("Reopen", reopen),
      ),
  ];
}

function attendance(pool, signal) {
  async function content() {
    const { attendance: now } = await get(`/v1/pools/${pool.name}/attendance`);
    const figures = { Wanted: now.wanted, "In use": now.in_use, Ready: now.ready, Starting: now.starting, Waiting: now.queued, Asleep: now.asleep };
    const row = ({ user_name, state, place, waiting_since }) => [
      user_name,
      [badge(...STATES[state]), place && h("span.quiet", {}, ` number ${place}, since ${waiting_since.slice(11, 16)}`)],
    ];
    const underWay = now.classes.map((each) => h("p", {}, h("strong", {}, each.title), ` is under way, ${hours(each)}, with ${seats(each.seats)}.`));
    return [
      underWay.length ? underWay : h("p.quiet", {}, "No booked class is under way."),
      now.waiting_for && h("p.notice", {}, `${WAITING_FOR[now.waiting_for]}.`),
      h(".figures", {}, Object.entries(figures).map(([name, count]) => h(".tile", {}, h("strong", {}, count), h("span.quiet", {}, name)))),
      now.users.length ? table(["User", "Desktop"], now.users.map(row)) : h("p.empty", {}, "Nobody has a desktop, and nobody waits."),
    ];
  }
  return section("Who is here", { content, signal, everyMs: 5000 });
}
