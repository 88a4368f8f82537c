// A chart of stacked bars over time, with the same numbers in a table.

import { h, table } from "./dom.js";

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Lengths are shares of the chart, so that it fits any width while its text keeps its size.
const share = (part) => `${(100 * part).toFixed(2)}%`;

// A round number whose half is whole.
function roundedUp(most) {
  const unit = 10 ** Math.max(Math.floor(Math.log10(most || 1)), 0);
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((each) => Math.round(each * unit)).find((top) => top >= most && top % 2 === 0);
}

// `series`, `ceiling` and the table's `more` columns are [key, name]. A step has a value or null for
// each key, a `label`, and a `tick` if the axis names it. `tables` holds the titles whose table is open.
export function chart(title, summary, steps, { series, ceiling, more = [], tables }) {
  const total = (step) => series.reduce((sum, [key]) => sum + step[key], 0);
  const top = roundedUp(Math.max(...steps.map((step) => Math.max(total(step), ceiling ? step[ceiling[0]] : 0))));
  const [y, width] = [(value) => share(1 - value / top), 1 / steps.length];
  const columns = [...series, ...(ceiling ? [ceiling] : []), ...more];
  const isKnown = (step) => step[series[0][0]] !== null;

  function bar(step, index) {
    const x = index * width;
    const whole = { x: share(x), width: share(width), height: "100%" };
    if (!isKnown(step)) return svg("rect", { class: "unknown", ...whole }, svg("title", {}, `${step.label}: not recorded`));
    let below = 0;
    const parts = series.map(([key], order) => {
      const place = { x: share(x + width * 0.1), width: share(width * 0.8), y: y((below += step[key])) };
      return step[key] > 0 && svg("rect", { class: `series-${order}`, ...place, height: share(step[key] / top) });
    });
    const level = ceiling && y(step[ceiling[0]]);
    return svg(
      "g",
      {},
      svg("title", {}, [step.label, ...columns.map(([key, name]) => `${name}: ${step[key] ?? "none"}`)].join("\n")),
      svg("rect", { class: "step", ...whole }),
      parts,
      ceiling && svg("line", { class: "ceiling", x1: share(x), x2: share(x + width), y1: level, y2: level }),
    );
  }

  const rule = (value) => [
    svg("line", { class: "rule", x2: "100%", y1: y(value), y2: y(value) }),
    svg("text", { x: -6, y: y(value), dy: "0.35em", "text-anchor": "end" }, value.toLocaleString("en")),
  ];
  const tick = (step, index) => step.tick && svg("text", { x: share(index * width), y: "100%", dy: "1.4em", "text-anchor": "middle" }, step.tick);
  const key = (style, name) => h("li", {}, h(`span.key.${style}`), name);
  const ontoggle = ({ target }) => (target.open ? tables.add(title) : tables.delete(title));
  const row = (step) => [step.label, ...columns.map(([name]) => step[name] ?? "none")];
  return h(
    "figure.tile.chart",
    { "aria-label": title },
    h("figcaption", {}, h("h3", {}, title), h("p.quiet", {}, summary)),
    svg("svg", { role: "img", "aria-label": `Bar chart. ${summary}` }, [0, top / 2, top].flatMap(rule), steps.map(bar), steps.map(tick)),
    h("ul.legend", {}, series.map(([, name], order) => key(`series-${order}`, name)), ceiling && key("ceiling", ceiling[1])),
    h(
      "details",
      { ontoggle, open: tables.has(title) },
      h("summary", { "data-key": title }, "As a table"),
      table(["From", ...columns.map(([, name]) => name)], steps.filter(isKnown).map(row).reverse()),
    ),
  );
}
