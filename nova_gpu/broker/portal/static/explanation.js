// Why a server failed, or why one of a flavor would.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { localised, withZone } from "./times.js";

const TITLE = "Why did my server fail?";

export function explanation() {
  const label = "A server, or a flavor";
  const subject = h("input.grow", { "aria-label": label, placeholder: label, required: true });
  const answer = h(".body", { role: "status" });
  let latest = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const turn = ++latest;
    const query = new URLSearchParams({ subject: subject.value.trim() });
    const found = await get(`/v1/capacity/explanation?${query}`).then(tile, (error) => h("p.error", {}, error.message));
    if (turn === latest) redraw(answer, found);
  }

  const form = h("form.row", { onsubmit }, subject, h("button", {}, "Explain"));
  return { element: h("section", { "aria-label": TITLE }, h(".heading", {}, h("h2", {}, TITLE)), form, answer) };
}

function tile({ explanation: { server, flavor, status, summary, fault, nearest_flavor, next_at } }) {
  return h(
    ".tile",
    {},
    h("h3", {}, server ? `A server of ${flavor}, in the state ${status}` : flavor),
    h("p", {}, localised(summary)),
    fault && h("p.quiet", {}, `Nova said: ${fault}`),
    next_at && h("p.quiet", {}, `The next is expected ${withZone(next_at)}.`),
    nearest_flavor && h("p.quiet", {}, `The nearest flavor that can start now is ${nearest_flavor}.`),
  );
}
