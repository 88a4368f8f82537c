// The desktop itself: waiting for it, choosing a path to it, its toolbar, and reconnecting.
//
// A path's module has isUsable() and connect(what, events). The events are onlive(), onstats(stats),
// onclipboard(text, isCut), onfile(name, download, options) and onend(message, isFinal).

import { enterProject, otherWays, release } from "./actions.js";
import { act, get } from "./api.js";
import { openClipboard } from "./clipboard.js";
import { button, h, poll, redraw } from "./dom.js";
import { openFiles } from "./files.js";
import { openHome } from "./files-home.js";
import { isTablet, openKeyboard } from "./keyboard.js";
import * as guacd from "./path-guacd.js";
import * as h264 from "./path-h264.js";
import * as vnc from "./path-vnc.js";
import * as words from "./words.js";

const PATHS = { h264, vnc, guacd };
const RETRIES = 3;
// A connection that lasted this long has earned its retries anew.
const STABLE_MS = 20000;
const CTRL_ALT_DEL = [0xffe3, 0xffe9, 0xffff];
const AT_REST = ["shelving", "shelved", "stopped", "broken"];

export function viewer(session, id, signal) {
  const toolbar = h("header");
  const tools = h(".tools");
  const stats = h("span.stats", { "aria-label": "What you are getting", role: "note" });
  const banner = h("", { role: "status" });
  const cover = h(".cover", { role: "status" }, "Connecting…");
  const screen = h(".screen");
  const page = h(".viewer");
  let desktop, connection, failure, connecting, opened;
  let retries = RETRIES;
  let liveSince = Infinity;
  // The paths that gave no picture, each with the reason. The next best is tried.
  const failed = new Map();

  const keyboard = openKeyboard({
    onkey: (pressed, keysym) => connection?.key(pressed, keysym),
    onleave: () => toolbar.querySelector("a").focus(),
  });
  const clipboard = openClipboard(keyboard.field, () => ({ desktop, connection }));
  const files = openFiles(page, () => ({
    desktop,
    store: desktop?.protocol === "h264" ? openHome(desktop) : connection?.drive,
  }));
  const library = import("./guacamole.js").then(listen, () => null);
  page.append(toolbar, banner, h(".stage", {}, keyboard.element, screen, cover, files.transfers));
  for (const type of ["pointerdown", "pointerup"]) screen.addEventListener(type, keyboard.focus, true);
  screen.addEventListener("mousedown", (event) => event.preventDefault(), true);

  const refresh = poll(update, () => (connection || failure ? 10000 : 1500), signal);
  signal.addEventListener("abort", disconnect);

  function listen({ default: Guacamole }) {
    keyboard.listen(Guacamole);
    // A browser plays sound only after its user has touched the page.
    const sound = () => Guacamole.AudioContextFactory.getAudioContext()?.resume();
    for (const type of ["pointerup", "keydown"]) page.addEventListener(type, sound, true);
    return Guacamole;
  }

  async function update() {
    try {
      ({ desktop } = await get(`/v1/desktops/${id}`));
      if (!opened) await open();
    } catch (refusal) {
      if (!connection) say(refusal.message);
      return;
    }
    drawToolbar();
    if (connection || connecting) return;
    if (desktop.state !== "ready") say(words.progress(desktop), AT_REST.includes(desktop.state));
    else if (failure) say(failure, true);
    else await start();
  }

  // Only opening the page or its button wakes a desktop; a tab left open must not.
  async function open() {
    await enterProject(session, desktop);
    if (desktop.pool && AT_REST.includes(desktop.state)) ({ desktop } = await act(desktop, "start"));
    opened = true;
  }

  async function bestPath() {
    for (const path of desktop.paths) if (!failed.has(path) && (await PATHS[path].isUsable())) return path;
  }

  async function start() {
    connecting = true;
    try {
      const [Guacamole, path] = await Promise.all([library, bestPath()]);
      if (!Guacamole || !path) return say((failure = words.noPath(session)), true);
      const { ticket } = (await act(desktop, "connections")).connection;
      if (signal.aborted) return;
      const onend = (...told) => connection === own && ended(path, ...told);
      const events = { onlive, onstats, onclipboard: clipboard.receive, onfile: files.save, onend };
      const own = (connection = PATHS[path].connect({ Guacamole, screen, ticket, desktop }, events));
      clipboard.forget();
    } catch (refusal) {
      say((failure = refusal.message), true);
    } finally {
      connecting = false;
    }
  }

  function disconnect() {
    const closing = connection;
    [connection, liveSince] = [null, Infinity];
    closing?.close();
    page.classList.remove("live");
    stats.textContent = "";
  }

  function reconnect() {
    disconnect();
    failed.clear();
    [failure, opened, retries] = [null, false, RETRIES];
    say("Connecting…");
    refresh();
  }

  function onlive() {
    liveSince = Date.now();
    cover.hidden = true;
    page.classList.add("live");
    keyboard.focus();
  }

  function onstats(told) {
    stats.textContent = words.stats(told, desktop);
    const reasons = [...failed].map(([path, message]) => `The ${path} path failed at the ${message}.`);
    stats.title = [desktop.renderer && words.drawing(desktop), ...reasons].filter(Boolean).join("\n");
  }

  async function ended(path, message, isFinal) {
    const blamesPath = message.startsWith("browser:") || (liveSince === Infinity && !message.startsWith("gateway:"));
    if (Date.now() - liveSince > STABLE_MS) retries = RETRIES;
    disconnect();
    if (isFinal) return say((failure = words.TAKEN_OVER), true);
    say("Reconnecting…");
    if (blamesPath) {
      failed.set(path, message);
      if (await bestPath()) return refresh();
      [message] = failed.values();
    }
    failed.clear();
    if (retries-- <= 0) say((failure = `The connection failed at the ${message}.`), true);
    setTimeout(refresh, 1000);
  }

  function say(text, offerRetry) {
    cover.hidden = false;
    redraw(cover, h("p", {}, text), offerRetry && button("Try again", reconnect, { style: ".primary" }));
  }

  function drawToolbar() {
    const tool = (text, work) => button(text, () => Promise.resolve(work()).then(keyboard.focus));
    const leave = () => release(desktop).then((done) => done && (location.hash = "#/"));
    if (!toolbar.firstChild) {
      const hint = !isTablet() && h("span.quiet.hint", {}, "Ctrl+Alt+Shift reaches this bar");
      toolbar.append(h("a.button", { href: "#/" }, "← Desktops"), h("h1", {}, desktop.title), h(".facts", {}, stats, hint), tools);
    }
    redraw(
      tools,
      desktop.clipboard !== "off" && tool("Clipboard", clipboard.show),
      desktop.files !== "off" && tool("Files", files.show),
      isTablet() && tool("Keyboard", keyboard.toggleOnScreen),
      tool("Ctrl-Alt-Del", () => keyboard.chord(...CTRL_ALT_DEL)),
      tool("Full screen", toggleFullScreen),
      tool("Reconnect", reconnect),
      desktop.server_id && tool("More", () => otherWays(desktop)),
      desktop.pool && button(words.leave(desktop), leave, { style: ".danger" }),
    );
    const extend = desktop.extensions_left > 0 && button("Extend", () => act(desktop, "extend").then(refresh));
    redraw(banner, desktop.notice && h(".notice.row", {}, h("span.grow", {}, words.warning(desktop)), extend));
  }

  async function toggleFullScreen() {
    if (document.fullscreenElement) return document.exitFullscreen();
    await page.requestFullscreen();
    // So that Escape and Alt-Tab go to the desktop, where the browser allows it.
    navigator.keyboard?.lock().catch(() => {});
  }

  return page;
}
