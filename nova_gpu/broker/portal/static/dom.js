// Building pages. Text only ever becomes a text node, so nothing needs escaping.

export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

// Redraw only on a change, and keep the keyboard's place.
export function redraw(parent, ...children) {
  const fresh = h("", {}, children);
  if (fresh.innerHTML === parent.innerHTML) return;
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...fresh.childNodes);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
}

export function button(label, action, { style = "", key = label, ...more } = {}) {
  const onclick = () => Promise.resolve().then(action).catch((error) => toast(error.message));
  return h(`button${style}`, { type: "button", "data-key": key, onclick, ...more }, label);
}

export function badge(text, tone) {
  return h(tone ? `span.badge.${tone}` : "span.badge", {}, text);
}

export function tiles(items, otherwise) {
  return items.length ? h(".tiles", {}, items) : h("p.empty", {}, otherwise);
}

export function table(headings, rows) {
  return h(
    ".table",
    {},
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))),
    ),
  );
}

let toastTimer;
export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 8000);
}

// Resolves to whether the action was chosen.
export function ask(title, content, action, style = ".primary") {
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h(
      "form",
      { method: "dialog" },
      h("h2", {}, title),
      content,
      h(".row", {}, h("button", {}, "Close"), action && h(`button${style}`, { value: "yes" }, action)),
    ),
  );
  (document.fullscreenElement ?? document.body).append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

// Calls `update` now and then at intervals until `signal`. The result calls it at once.
export function poll(update, intervalMs, signal) {
  let timer;
  async function round() {
    clearTimeout(timer);
    if (signal.aborted) return;
    await update().catch((error) => signal.aborted || toast(error.message));
    clearTimeout(timer);
    timer = setTimeout(round, intervalMs());
  }
  round();
  return round;
}
