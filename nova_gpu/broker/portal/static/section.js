// A part of a page that keeps itself up to date, and whose trouble leaves the other parts alone.

import { h, poll, redraw } from "./dom.js";

// `content` fetches what is below the title. A section without content is hidden.
export function section(title, { controls, content, signal, everyMs = 15000, expectsNews }) {
  const [trouble, body] = [h("p.error", { role: "status" }), h(".body", {}, h("p.empty", {}, "Loading…"))];
  const heading = h(".row.heading", {}, h("h2.grow", {}, title), controls && h(".row", {}, controls));
  const element = h("section", { "aria-label": title }, heading, trouble, body);
  let latest = 0;

  async function update() {
    const turn = ++latest;
    const [found, error] = await content().then((drawn) => [drawn], (failure) => [null, failure]);
    if (turn !== latest) return;
    redraw(trouble, error?.message);
    // What could not be fetched anew may be of another week or flavor.
    redraw(body, found);
    element.hidden = !found && !error;
  }

  const intervalMs = () => (document.hidden ? 8 * everyMs : expectsNews?.() ? 1500 : everyMs);
  return { element, refresh: poll(update, intervalMs, signal) };
}
