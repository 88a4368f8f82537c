// The desktop itself: waiting for it, its toolbar, and reconnecting.

import { enterProject, otherWays, release } from "./actions.js";
import { act, get } from "./api.js";
import { connect } from "./connection.js";
import { ask, button, h, poll, redraw } from "./dom.js";
import * as words from "./words.js";

const RETRIES = 3;
// A connection that lasted this long has earned its retries anew.
const STABLE_MS = 20000;
// The desktop must have the pasted text before the keys that paste it.
const PASTE_MS = 200;
const PASTE_KEYS = { v: 0x76, V: 0x56, insert: 0xff63 };
const AT_REST = ["shelving", "shelved", "stopped", "broken"];

export function viewer(session, id, signal) {
  const toolbar = h("header");
  const banner = h("", { role: "status" });
  const cover = h(".cover", { role: "status" }, "Connecting…");
  const label = "The desktop. Press Control, Alt and Shift together to leave it for the toolbar.";
  const screen = h(".screen", { tabindex: 0, role: "application", "aria-label": label });
  const page = h(".viewer", {}, toolbar, banner, h(".stage", {}, screen, cover));
  const library = session.missing_client ? null : import("./guacamole.js").then(withKeyboard);
  let desktop, connection, failure, connecting, opened;
  let retries = RETRIES;
  let liveSince = Infinity;
  let clipboard = "";

  const refresh = poll(update, () => (connection || failure ? 10000 : 1500), signal);
  signal.addEventListener("abort", () => connection?.close());
  addEventListener("paste", onpaste, { signal });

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
    if (!library) say(`Desktops cannot be shown until an operator runs: ${session.missing_client}`);
    else if (desktop.state !== "ready") say(words.progress(desktop), AT_REST.includes(desktop.state));
    else if (failure) say(failure, true);
    else await start();
  }

  // Only opening the page or its button wakes a desktop; a tab left open must not.
  async function open() {
    await enterProject(session, desktop);
    if (desktop.pool && AT_REST.includes(desktop.state)) ({ desktop } = await act(desktop, "start"));
    opened = true;
  }

  async function start() {
    connecting = true;
    try {
      const [Guacamole, answer] = await Promise.all([library, act(desktop, "connections")]);
      if (signal.aborted) return;
      connection = connect(Guacamole, screen, answer.connection.ticket, { onlive, onclipboard, onend });
    } catch (refusal) {
      say((failure = refusal.message), true);
    } finally {
      connecting = false;
    }
  }

  function reconnect() {
    connection?.close();
    page.classList.remove("live");
    [connection, failure, opened, retries] = [null, null, false, RETRIES];
    say("Connecting…");
    refresh();
  }

  function onlive() {
    liveSince = Date.now();
    cover.hidden = true;
    page.classList.add("live");
    screen.focus();
  }

  function onend(message) {
    if (Date.now() - liveSince > STABLE_MS) retries = RETRIES;
    [connection, liveSince] = [null, Infinity];
    page.classList.remove("live");
    failure = retries-- > 0 ? null : `The connection failed at the ${message}.`;
    say(failure ?? "Reconnecting…", Boolean(failure));
    setTimeout(refresh, 1000);
  }

  function say(text, offerRetry) {
    cover.hidden = false;
    redraw(cover, h("p", {}, text), offerRetry && button("Try again", reconnect, { style: ".primary" }));
  }

  function drawToolbar() {
    const tool = (text, work) => button(text, () => Promise.resolve(work()).then(() => screen.focus()));
    const leave = () => release(desktop).then((done) => done && (location.hash = "#/"));
    redraw(
      toolbar,
      h("a.button", { href: "#/", "data-key": "back" }, "← Desktops"),
      h("h1", {}, desktop.title),
      h("span.quiet.grow", {}, "Ctrl+Alt+Shift reaches this bar"),
      desktop.clipboard !== "off" && tool("Clipboard", showClipboard),
      tool("Ctrl-Alt-Del", () => connection?.ctrlAltDel()),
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

  const takesPaste = () => ["both", "in"].includes(desktop?.clipboard);

  // Browsers may refuse the system's clipboard, so the dialog is the way that always works.
  async function showClipboard() {
    const area = h("textarea", { rows: 8, "aria-label": "Clipboard text", readonly: !takesPaste() }, clipboard);
    if (await ask("The desktop's clipboard", area, takesPaste() && "Send to the desktop")) {
      connection?.setClipboard((clipboard = area.value));
    }
  }

  // The browser's own paste is the only time that this machine's clipboard is read.
  // What the desktop already has is not sent again, or it would undo a copy made there.
  let pushed;
  function onpaste(event) {
    if (document.activeElement !== screen) return;
    event.preventDefault();
    const text = event.clipboardData.getData("text/plain");
    if (text && text !== pushed && takesPaste()) connection?.setClipboard((clipboard = pushed = text));
  }

  function onclipboard(text) {
    clipboard = text;
    navigator.clipboard?.writeText(text).then(() => (pushed = text), () => {});
  }

  function withKeyboard({ default: Guacamole }) {
    const keyboard = new Guacamole.Keyboard(screen);
    let keys = Promise.resolve();
    const send = (pressed, keysym) => (keys = keys.then(() => connection?.key(pressed, keysym)));
    keyboard.onkeydown = (keysym) => {
      const { ctrl, alt, shift, meta } = keyboard.modifiers;
      const pastes = keysym === PASTE_KEYS.insert ? shift : (ctrl || meta) && [PASTE_KEYS.v, PASTE_KEYS.V].includes(keysym);
      if (pastes) keys = Promise.all([keys, new Promise((done) => setTimeout(done, PASTE_MS))]);
      if (ctrl && alt && shift) setTimeout(() => toolbar.querySelector("a").focus());
      else send(1, keysym);
      return pastes || !connection;
    };
    keyboard.onkeyup = (keysym) => void send(0, keysym);
    screen.addEventListener("blur", () => keyboard.reset());
    return Guacamole;
  }

  return page;
}
