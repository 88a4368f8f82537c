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

// Redraw only on a change, and keep the keyboard's place and the buttons that are at work.
export function redraw(parent, ...children) {
  const fresh = h("", {}, children);
  if (fresh.innerHTML === parent.innerHTML.replaceAll(AT_WORK, "")) return;
  const withKey = (root, key) => root.querySelector(`[data-key="${CSS.escape(key)}"]`);
  for (const old of parent.querySelectorAll("button[aria-busy]")) {
    const successor = withKey(fresh, old.dataset.key);
    if (successor && work.has(old)) holdUntil(successor, work.get(old));
  }
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...fresh.childNodes);
  if (key) withKey(parent, key)?.focus();
}

const AT_WORK = ' aria-busy="true" aria-disabled="true"';
const work = new WeakMap();

// A button that was truly disabled would lose the keyboard's focus.
export function holdUntil(element, done) {
  work.set(element, done);
  element.setAttribute("aria-busy", "true");
  element.setAttribute("aria-disabled", "true");
  const free = () => {
    work.delete(element);
    element.removeAttribute("aria-busy");
    element.removeAttribute("aria-disabled");
  };
  done.then(free, free);
  return done;
}

// It takes no press until `action` has settled, and a double click is one press, unless it `repeats`.
export function button(label, action, { style = "", key = label, repeats = false, ...more } = {}) {
  function onclick(event) {
    if (!repeats && (work.has(element) || event.detail > 1)) return event.preventDefault();
    const done = Promise.resolve().then(action).catch(toastError);
    if (!repeats) holdUntil(element, done);
  }
  const element = h(`button${style}`, { type: "button", "data-key": key, onclick, ...more }, label);
  return element;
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
    // It may scroll sideways, which the keyboard must be able to do too.
    { tabindex: 0 },
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))),
    ),
  );
}

const TOAST_MS = 10000;
const toasted = h("", { id: "toast", role: "alert", popover: "manual" });
let toastTimer;

export function toast(message) {
  toasted.textContent = message;
  raiseToast();
  clearTimeout(toastTimer);
  if (message) toastTimer = setTimeout(toast, TOAST_MS, "");
}

// The frame answers a sign-in that has ended with the way to sign in.
export function toastError(error) {
  if (error.code !== "not-signed-in") toast(error.message);
}

// What is outside the topmost dialog or the full screen is neither seen nor read out.
function raiseToast() {
  toasted.remove();
  if (!toasted.textContent) return;
  ([...document.querySelectorAll("dialog:modal")].at(-1) ?? document.fullscreenElement ?? document.body).append(toasted);
  toasted.showPopover();
}
document.addEventListener("fullscreenchange", raiseToast);

// Resolves to the dialog's return value once it has closed.
export function showDialog(dialog) {
  (document.fullscreenElement ?? document.body).append(dialog);
  dialog.showModal();
  raiseToast();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      raiseToast();
      resolve(dialog.returnValue);
    }),
  );
}

// Resolves to whether the action was chosen.
export async function ask(title, content, action, style = ".primary", otherwise = "Close") {
  // The double click that opened a question must not answer it too.
  const onclick = (event) => event.detail > 1 && event.preventDefault();
  const answers = [h("button", { onclick }, otherwise), action && h(`button${style}`, { value: "yes", onclick }, action)];
  const form = h("form", { method: "dialog" }, h("h2", {}, title), content, h(".row", {}, answers));
  return (await showDialog(h("dialog", { "aria-label": title }, form))) === "yes";
}

// A question before an act that cannot be undone. Enter and Escape both cancel.
export function confirm(question, consequence, action, style = ".danger") {
  return ask(question, h("p", {}, consequence), action, style, "Cancel");
}

export function age(since) {
  const seconds = Math.max(Math.round((Date.now() - since) / 1000), 1);
  const [unit, each] = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]].find(([, each]) => seconds >= each);
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / each), unit);
}

// Why something could not be fetched, and how old that makes what is shown.
export function staleness(error, fetchedAt) {
  const why = error.isOutage ? `${error.cause} This page keeps trying.` : error.message;
  return fetchedAt ? `${why} What you see is from ${age(fetchedAt)}.` : why;
}

const RETRY_MS = 3000;
const troubles = new Map();

function reportAbovePage(signal) {
  const key = Symbol();
  function report(text) {
    if (text) troubles.set(key, text);
    else troubles.delete(key);
    redraw(document.getElementById("outage"), [...troubles.values()][0]);
  }
  signal.addEventListener("abort", () => report(null));
  return report;
}

// Calls `update` now and then at intervals until `signal`. The result calls it at once.
// While it fails, `report` gets the reason with the age of its last success, and afterwards null.
export function poll(update, intervalMs, signal, report = reportAbovePage(signal)) {
  let timer, fetchedAt;
  let latest = 0;
  let failures = 0;
  async function round() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const error = await update().then(() => null, (failure) => failure);
    if (signal.aborted || turn !== latest) return;
    if (!error) fetchedAt = Date.now();
    failures = error?.isOutage ? failures + 1 : 0;
    report(error && staleness(error, fetchedAt), error);
    timer = setTimeout(round, Math.min(intervalMs(), failures && !document.hidden ? failures * RETRY_MS : Infinity));
  }
  addEventListener("online", round, { signal });
  document.addEventListener("visibilitychange", () => document.hidden || round(), { signal });
  round();
  return round;
}
