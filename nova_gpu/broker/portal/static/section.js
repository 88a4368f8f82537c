// A part of a page that keeps itself up to date, and whose trouble leaves the other parts alone.

import { h, poll, redraw, staleness } from "./dom.js";

// `content` fetches what is below the title. A section without content is hidden.
// What cannot be fetched anew stays, with its age, while `subject()` (a week, a search) is the same.
export function section(title, { controls, content, signal, everyMs = 15000, expectsNews, subject }) {
  const [trouble, body] = [h("p.error", { role: "status" }), h(".body", {}, h("p.empty", {}, "Loading…"))];
  const heading = h(".row.heading", {}, h("h2.grow", {}, title), controls && h(".row", {}, controls));
  const element = h("section", { "aria-label": title }, heading, trouble, body);
  let latest = 0;
  let shown;

  async function update() {
    const [turn, about] = [++latest, subject?.()];
    const [found, error] = await content().then((drawn) => [drawn], (failure) => [null, failure]);
    if (turn !== latest) return;
    if (!error) shown = { about, at: Date.now() };
    else if (shown?.about !== about) shown = null;
    redraw(trouble, error && staleness(error, shown?.at));
    if (!error || !shown) redraw(body, found);
    element.hidden = !found && !error;
    if (error) throw error;
  }

  const intervalMs = () => (document.hidden ? 8 * everyMs : expectsNews?.() ? 1500 : everyMs);
  return { element, refresh: poll(update, intervalMs, signal, () => {}) };
}
