// A project's servers that wait for a GPU, and the form that adds one.

import { call, get } from "./api.js";
import { toBase64 } from "./base64.js";
import { ask, badge, button, h, tiles } from "./dom.js";
import { countField, field, fillIn } from "./forms.js";
import { section } from "./section.js";
import { localised, MINUTE_MS, withZone } from "./times.js";

export const TURN_STATES = { queued: ["Waiting", "warn"], starting: ["Starting", "good"], failed: ["Failed", "bad"] };

export function waitingLine(signal, changed) {
  let turns = [];
  // The broker gives a new one its place at its next pass.
  const expectsNews = () => turns.some(({ place, since }) => !place && Date.now() - Date.parse(since) < MINUTE_MS);

  async function content() {
    ({ turns } = await get("/v1/queue"));
    return tiles(turns.map(tile), "No server of this project is waiting. Join the line at a flavor above.");
  }

  function tile({ id, name, flavor, state, since, place, likely_at, reason }) {
    async function cancel() {
      const loses = h("p", {}, `${name} loses its place in the line.`);
      if (state !== "failed" && !(await ask("Leave the line?", loses, "Leave it", ".danger"))) return;
      await call("DELETE", `/v1/queue/${id}`);
      changed();
    }
    const likely = likely_at ? `Likely to start ${withZone(likely_at)}.` : "No start time can be given yet.";
    return h(
      "article.tile",
      { "aria-label": `Waiting server ${name}` },
      h(".row", {}, h("h3.grow", {}, name), badge(...TURN_STATES[state])),
      state === "queued" && h("p", {}, place && `Number ${place} in line. `, likely),
      h("p.quiet", {}, `${flavor}, since ${withZone(since)}`),
      reason && h(state === "failed" ? "p.error" : "p.quiet", {}, localised(reason)),
      h(".row", {}, button(state === "failed" ? "Dismiss" : "Cancel", cancel, { key: id })),
    );
  }

  return section("Waiting line", { content, signal, expectsNews });
}

export function joinLine(flavor) {
  const content = [
    h("p.quiet", {}, "The server is booted for you when a GPU is free. You need not keep this page open."),
    field("Name", "name", { required: true, maxlength: 240 }),
    field("Image", "image", { required: true, placeholder: "Its name or ID" }),
    h(".pair", {}, countField(1), field("Key pair", "key_name", { placeholder: "None" })),
    h(
      "details",
      {},
      h("summary", {}, "More settings"),
      field("Networks", "networks", { placeholder: "IDs, with commas between" }),
      field("Security groups", "security_groups", { placeholder: "Names, with commas between" }),
      field("Boot volume in GB", "boot_volume_gb", { type: "number", min: 1 }),
      h("label", {}, "User data", h("textarea", { name: "user_data", rows: 4, spellcheck: "false" })),
    ),
  ];
  const list = (text) => text?.split(",").map((each) => each.trim()).filter(Boolean);
  const send = ({ networks, security_groups, user_data, ...rest }) =>
    call("POST", "/v1/queue", {
      ...rest,
      flavor,
      networks: list(networks),
      security_groups: list(security_groups),
      user_data: user_data && toBase64(new TextEncoder().encode(`${user_data}\n`)),
    }).catch((error) => {
      // The broker names the command's option.
      if (error.message.includes("--network")) content.at(-1).open = true;
      throw new Error(error.message.replace("with --network", "by its ID under Networks"));
    });
  return fillIn(`Wait for ${flavor}`, content, "Join the line", send);
}
