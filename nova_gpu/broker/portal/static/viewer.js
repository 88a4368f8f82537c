// The desktop itself: waiting for it, choosing a path to it, and reconnecting.
//
// A path's module has isUsable() and connect(what, events). The events are onlive(), onheard(),
// onstats(stats), onclipboard(text, isCut), onfile(name, download, options) and onend(message, isFinal).

import { afterHook, extend, release } from "./actions.js";
import { about, act } from "./api.js";
import { openClipboard } from "./clipboard.js";
import { button, h, poll, redraw, toast } from "./dom.js";
import { openFiles } from "./files.js";
import { openHome } from "./files-home.js";
import { openKeyboard } from "./keyboard.js";
import { messages } from "./messages.js";
import * as guacd from "./path-guacd.js";
import * as h264 from "./path-h264.js";
import * as vnc from "./path-vnc.js";
import { watchSilence } from "./silence.js";
import { openToolbar } from "./toolbar.js";
import * as words from "./words.js";

const PATHS = { h264, vnc, guacd };
// The pause after each failure in a row. The last holds for as long as the page is open.
const PAUSES_MS = [1000, 1000, 2000, 5000, 10000];
// A connection that lasted this long ends such a row.
const STABLE_MS = 5000;
// An RDP server drops one window for another, often with no reason. Both must not try for ever.
const MOST_EVICTIONS = 4;
const EVICTION_MS = 20000;
const CONNECT_MS = 60000;
const CTRL_ALT_DEL = [0xffe3, 0xffe9, 0xffff];
const LOST = "gateway: the connection to it was lost";

export function viewer(session, id, signal) {
  const banner = h("", { role: "status" });
  const doubt = h(".doubt", { role: "alert" });
  const cover = h(".cover", { role: "status" });
  const screen = h(".screen");
  const page = h("main.viewer");
  let desktop, connection, connecting, opened, patience;
  // Why it no longer connects by itself, and why its last try failed.
  let refusal, trouble;
  let [failures, evictions, retryAt, liveSince] = [0, 0, 0, Infinity];
  // The paths that gave no picture, each with the reason. The next best is tried.
  const failed = new Map();

  const keyboard = openKeyboard({ onkey: (pressed, keysym) => connection?.key(pressed, keysym), onleave: () => toolbar.focus() });
  const clipboard = openClipboard(keyboard.field, () => ({ desktop, connection }));
  const files = openFiles(page, () => ({
    desktop,
    store: desktop?.protocol === "h264" ? openHome(desktop) : connection?.drive,
  }));
  const toolbar = openToolbar(
    {
      clipboard: clipboard.show,
      files: files.show,
      keyboard: keyboard.toggleOnScreen,
      ctrlAltDel: () => keyboard.chord(...CTRL_ALT_DEL),
      fullScreen: toggleFullScreen,
      reconnect,
      leave,
    },
    backToTyping,
  );
  page.append(toolbar.element, banner, h(".stage", {}, keyboard.element, screen, doubt, cover, files.transfers));
  for (const type of ["pointerdown", "pointerup"]) screen.addEventListener(type, keyboard.focus, true);
  screen.addEventListener("mousedown", (event) => event.preventDefault(), true);
  for (const part of [banner, files.transfers]) part.addEventListener("click", backToTyping);

  let library = loadLibrary(0);
  say("Connecting…", { isBusy: true });
  const refresh = poll(update, () => (connection || refusal ? 10000 : 1500), signal, report);
  signal.addEventListener("abort", disconnect);

  // A browser remembers that an import failed, unless its address differs.
  function loadLibrary(attempt) {
    return import(`./guacamole.js${attempt ? `?${attempt}` : ""}`).then(listen, () => null);
  }

  function listen({ default: Guacamole }) {
    keyboard.listen(Guacamole);
    // A browser plays sound only after its user has touched the page.
    const sound = () => Guacamole.AudioContextFactory.getAudioContext()?.resume();
    for (const type of ["pointerup", "keydown"]) page.addEventListener(type, sound, true);
    return Guacamole;
  }

  function backToTyping() {
    if (connection) keyboard.focus();
  }

  async function update() {
    const found = await about(desktop ?? { id }, "GET").catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (signal.aborted) return;
    // An operator can read anyone's desktop, but not open it.
    if (found?.desktop.user_id !== session.user_id) {
      toast("You have no such desktop.");
      return location.replace("#/");
    }
    ({ desktop } = found);
    // Only opening the page or its button wakes a desktop; a tab left open must not.
    if (!opened && words.wake(desktop)) ({ desktop } = await act(desktop, "start"));
    opened = true;
    draw();
    if (connection || connecting) return;
    if (desktop.state !== "ready") sayWhyNotReady();
    else if (refusal) say(refusal, { action: button("Try again", reconnect, { style: ".primary" }) });
    else if (performance.now() < retryAt) sayReconnecting();
    else await start();
  }

  // Whoever is connected can work on while the portal's other parts are out.
  function report(text, error) {
    if (error && !connection) say(error.isOutage ? `${error.cause} This page keeps trying.` : error.message, { isBusy: error.isOutage });
  }

  function draw() {
    document.title = `${desktop.title} · ${session.title}`;
    toolbar.draw(desktop);
    const helps = desktop.notice?.reason === "loan-ended" && words.canExtend(desktop);
    const longer = helps && button("Extend", () => extend(desktop).then(refresh));
    redraw(
      banner,
      messages(desktop, refresh),
      desktop.hook === "skipped" && h("p.notice", {}, words.WITHOUT_FILES),
      desktop.notice && h(".notice.row", {}, h("span.grow", {}, words.warning(desktop)), longer),
    );
  }

  async function bestPath() {
    for (const path of desktop.paths) if (!failed.has(path) && (await PATHS[path].isUsable())) return path;
  }

  async function start() {
    connecting = true;
    try {
      const [Guacamole, path] = await Promise.all([library, bestPath()]);
      const failedToLoad = !Guacamole || (!path && desktop.paths.includes("vnc"));
      if (failedToLoad && !session.missing_client) {
        if (!Guacamole) library = loadLibrary(Date.now());
        return retryLater("The viewer could not be loaded. If that lasts, reload this page.");
      }
      if (!Guacamole || !path) return giveUp(words.noPath(session));
      const { ticket } = (await act(desktop, "connections")).connection;
      if (!signal.aborted) connect(path, { Guacamole, screen, ticket, desktop });
    } catch (error) {
      if (error.status === 403) giveUp(error.message);
      else retryLater(error.cause ?? error.message);
    } finally {
      connecting = false;
    }
  }

  function connect(path, what) {
    const onend = (...told) => connection === own && ended(path, ...told);
    const silence = watchSilence((isSilent) => redraw(doubt, isSilent && words.SILENT), () => onend(LOST));
    const onheard = () => connection === own && liveSince < Infinity && silence.heard();
    const events = { onheard, onstats, onclipboard: clipboard.receive, onfile: files.save, onend };
    const own = (connection = PATHS[path].connect(what, { ...events, onlive: () => (onlive(), onheard()) }));
    own.silence = silence;
    patience = setTimeout(onend, CONNECT_MS, LOST);
    clipboard.forget();
  }

  function disconnect() {
    const closing = connection;
    [connection, liveSince] = [null, Infinity];
    clearTimeout(patience);
    closing?.silence.stop();
    closing?.close();
    page.classList.remove("live");
    toolbar.stats.textContent = "";
  }

  function reconnect() {
    disconnect();
    failed.clear();
    [refusal, opened, failures, evictions, retryAt] = [null, false, 0, 0, 0];
    say("Connecting…", { isBusy: true });
    refresh();
  }

  function onlive() {
    liveSince = performance.now();
    clearTimeout(patience);
    cover.hidden = true;
    page.classList.add("live");
    keyboard.focus();
  }

  function onstats(told) {
    toolbar.stats.textContent = words.stats(told, desktop);
    const reasons = [...failed].map(([path, message]) => `The ${path} path failed at the ${message}.`);
    toolbar.stats.title = [desktop.renderer && words.drawing(desktop), ...reasons].filter(Boolean).join("\n");
  }

  async function ended(path, message, isFinal) {
    const blamesPath = message.startsWith("browser:") || (liveSince === Infinity && !message.startsWith("gateway:"));
    const liveMs = performance.now() - liveSince;
    const isEviction = desktop.protocol === "rdp" && message.startsWith("guest:") && liveMs >= 0 && liveMs < EVICTION_MS;
    evictions = isEviction ? evictions + 1 : 0;
    if (liveMs > STABLE_MS) failures = 0;
    disconnect();
    if (isFinal) return giveUp(words.ending(message));
    if (evictions >= MOST_EVICTIONS) return giveUp(words.EVICTED);
    say("Reconnecting…", { isBusy: true });
    if (blamesPath) {
      failed.set(path, message);
      if (await bestPath()) return refresh();
      [message] = failed.values();
    }
    failed.clear();
    retryLater(`The connection failed at the ${message}.`);
  }

  function retryLater(why) {
    const pauseMs = PAUSES_MS[Math.min(failures++, PAUSES_MS.length - 1)];
    [trouble, retryAt] = [why, performance.now() + pauseMs];
    setTimeout(refresh, pauseMs);
    sayReconnecting();
  }

  function giveUp(why) {
    say((refusal = why), { action: button("Try again", reconnect, { style: ".primary" }) });
  }

  function sayReconnecting() {
    if (failures < 2) return say("Reconnecting…", { isBusy: true });
    say(`${trouble} This page keeps trying.`, { title: "Reconnecting…", isBusy: true, action: button("Try now", reconnect) });
  }

  function sayWhyNotReady() {
    [failures, refusal] = [0, null];
    const isBusy = ["queued", "starting"].includes(desktop.state);
    const wake = words.wake(desktop);
    const action = [
      wake && button(wake, reconnect, { style: ".primary" }),
      desktop.hook === "failed" && afterHook(desktop, reconnect),
      desktop.state === "queued" && button(words.leave(desktop), leave),
      !isBusy && h("a.button", { href: "#/" }, "Go to my desktops"),
    ];
    say(words.progress(desktop, { isOpen: true }), { title: words.state(desktop)[0], isBusy, action });
  }

  function say(text, { title, isBusy, action }) {
    cover.hidden = false;
    redraw(cover, h(".tile", {}, isBusy && h(".spinner"), title && h("h2", {}, title), h("p", {}, text), action && h(".row", {}, action)));
  }

  async function leave() {
    if (await release(desktop)) location.hash = "#/";
  }

  async function toggleFullScreen() {
    if (document.fullscreenElement) return document.exitFullscreen();
    await page.requestFullscreen();
    // So that Escape and Alt-Tab go to the desktop, where the browser allows it.
    navigator.keyboard?.lock().catch(() => {});
  }

  return page;
}
