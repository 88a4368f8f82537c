// Every pool with its counts, and the ways to make, change, close and reopen one.

import { call, get } from "./api.js";
import { badge, button, confirm, h } from "./dom.js";
import { link, listing, matching, pager, pathOf, plural, searchBox } from "./operator-parts.js";
import { changePool, newPool } from "./operator-pool-form.js";
import { section } from "./section.js";
import { WAITING_FOR } from "./words.js";

const COUNTS = { in_use: "In use", ready: "Ready", starting: "Starting", wanted: "Wanted", maximum: "Maximum", queued: "Queued", asleep: "Asleep" };
const BROKEN_SHOWN = 3;

export function poolsPage(signal, search) {
  const pages = pager(25, "pool", () => part.refresh());
  const box = searchBox("pools", "Search pools", search, () => ((pages.offset = 0), part.refresh()), signal);
  const add = button("New pool", () => newPool().then(part.refresh), { style: ".primary" });
  const part = section("Pools", { controls: [box, add], content, signal, subject: () => box.value });

  async function content() {
    const { pools } = await get("/v1/pool-counts");
    const texts = (pool) => [pool.name, pool.description, pool.kind, pool.time_zone, ...states(pool).map(([text]) => text)];
    const found = matching(box.value, pools, texts).sort((a, b) => Boolean(b.broken.length) - Boolean(a.broken.length));
    if (!found.length) return h("p.empty", {}, pools.length ? "No pool matches." : "There is no pool yet.");
    const shown = pages.slice(found);
    return [
      listing(["Pool", ...Object.values(COUNTS), "Actions"], shown.map(row), (index) => shown[index].broken.length),
      pages.buttons(found.length),
      h("p.quiet", {}, "Wanted is what a pool is after now, in use and spare, by its settings, timetable, bookings and queue. A sleeping desktop holds no GPU."),
    ];
  }

  function row(pool) {
    const action = (label, work, style) =>
      button(label, () => work(pool).then(part.refresh), { style, key: label + pool.id, "aria-label": `${label} ${pool.name}` });
    const broken = pool.broken.slice(0, BROKEN_SHOWN).map(({ desktop_id, user_name }) => link(`${user_name}'s desktop`, "help-desk", desktop_id));
    return [
      h(
        "",
        {},
        h(".row", {}, h("strong", {}, pool.name), states(pool).map((state) => badge(...state)), broken),
        h("p.quiet", {}, [pool.description, pool.kind, pool.time_zone].filter(Boolean).join(" · ")),
      ),
      ...Object.keys(COUNTS).map((key) => pool[key]),
      h(
        ".row.actions",
        {},
        h("a.button", { href: `#/classes/${encodeURIComponent(pool.name)}`, "data-key": `week${pool.id}`, "aria-label": `Week of ${pool.name}` }, "Week"),
        pool.closing ? action("Reopen", reopen) : [action("Change", changePool), action("Close", close, ".danger")],
      ),
    ];
  }

  return part.element;
}

function states({ broken, closing, recovered, waiting_for }) {
  return [
    broken.length > 0 && [`${broken.length} in error`, "bad"],
    closing && ["Closing", "bad"],
    recovered && ["Its settings were lost", "bad"],
    waiting_for && [WAITING_FOR[waiting_for], "warn"],
  ].filter(Boolean);
}

const reopen = ({ id }) => call("POST", pathOf("pools", id, "reopen"));

// The page may show old counts, so it is the broker that says whether anyone would lose a desktop.
async function close({ id, name }) {
  const path = pathOf("pools", id);
  const gone = `${name} gives out no more desktops, and its spares are deleted. Once it is empty it is removed, with its settings and bookings.`;
  if (!(await confirm("Close this pool?", gone, "Close it"))) return;
  try {
    await call("DELETE", path);
  } catch (error) {
    if (error.code === "pool-booked") {
      const gone = `${name} has classes booked. They go with the pool, which cannot be reopened once its last desktop has gone.`;
      if (await confirm("Close it although it is booked?", gone, "Close it anyway")) await call("DELETE", `${path}?force=true`);
      return;
    }
    if (error.code !== "pool-in-use") throw error;
    const days = plural((await get(path)).pool.settings.keep_days, "day");
    const loses = `Users have desktops in ${name}. They are warned, their desktops go to sleep, and after ${days} asleep these are destroyed with every file on them. You can reopen the pool until then.`;
    if (await confirm("Close it although it is in use?", loses, "Close it anyway")) await call("DELETE", `${path}?force=true`);
  }
}
