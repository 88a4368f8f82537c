// A project's servers that a reservation or an operator's rule gives an end.

import { call, get } from "./api.js";
import { badge, button, h, tiles, toast } from "./dom.js";
import { section } from "./section.js";
import { withZone } from "./times.js";

const STATES = { running: ["Running", "good"], noticed: ["Ending soon", "warn"], parking: ["Being shelved", "bad"] };
const CAUSES = {
  reservation: "when its reservation is over",
  time: "when it has had its GPU for as long as is allowed",
  idle: "if its GPU stays idle",
};

export function limitedServers(signal) {
  const part = section("Servers with an end", { content, signal });
  part.element.hidden = true;

  async function content() {
    const { servers } = await get("/v1/limited-servers");
    return servers.length ? tiles(servers.map(tile)) : null;
  }

  function tile({ id, name, flavor, state, cause, ends_at, can_keep }) {
    async function keep() {
      await call("POST", `/v1/limited-servers/${id}/keep`);
      toast(`Noted that you still need ${name}.`);
      await part.refresh();
    }
    const why = cause ? `, ${CAUSES[cause]}` : "";
    const fate = ends_at ? `It will be shelved ${withZone(ends_at)}${why}. Its disk is kept.` : "It has no end at present.";
    return h(
      "article.tile",
      { "aria-label": `Server ${name}` },
      h(".row", {}, h("h3.grow", {}, name), badge(...STATES[state])),
      h("p.quiet", {}, flavor),
      h(state === "running" ? "p" : "p.notice", {}, fate),
      can_keep && h(".row", {}, button("I still need it", keep, { style: ".primary", key: id })),
    );
  }

  return part;
}
