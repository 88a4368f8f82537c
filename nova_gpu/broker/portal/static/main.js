// The frame around the pages, and which page is shown.

import { call, get, SIGN_IN_ENDED, useSession } from "./api.js";
import { classes } from "./classes.js";
import { button, h, staleness, toastError } from "./dom.js";
import { gpus } from "./gpus.js";
import { helpDesk } from "./help-desk.js";
import { home } from "./home.js";
import { operator } from "./operator.js";
import { brand, returnFromWebsso, signIn, signInAgain } from "./sign-in.js";
import { viewer } from "./viewer.js";

const RETRY_MS = 3000;
const SLOW_MS = 1000;
// By the first part of the address. `right` is the one in /v1/rights without which a page is not shown.
const PAGES = new Map([
  ["", { name: "Desktops", draw: home }],
  ["gpus", { name: "GPUs", draw: (session, signal) => gpus(session, session.rights.operator, signal) }],
  ["classes", { name: "Classes", draw: classes, right: "classes" }],
  ["help-desk", { name: "Help desk", draw: helpDesk, right: "help_desk" }],
  ["operator", { name: "Operator", draw: operator, right: "operator" }],
]);

let leaving = new AbortController();
// The session of whoever this tab last showed, until they sign out here.
let last;
let isLoading = false;

const mayOpen = (session, page) => page && (!page.right || session.rights[page.right]);

function address() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function content(session, signal) {
  const [first = "", ...parts] = address();
  document.title = session.title;
  if (!session.user) {
    const why = first === "failed-sign-in" ? "Signing in did not work. Try again." : last && SIGN_IN_ENDED;
    return [signIn(session, why, render)];
  }
  if (first === "desktop" && parts[0]) return [viewer(session, encodeURIComponent(parts[0]), signal)];
  const page = PAGES.get(first);
  if (!mayOpen(session, page)) {
    history.replaceState(null, "", "#/");
    return content(session, signal);
  }
  if (first) document.title = `${page.name} · ${session.title}`;
  return [header(session, first), page.draw(session, signal, parts)];
}

function show(...elements) {
  document.getElementById("page").replaceChildren(...elements);
  document.querySelector("[autofocus]")?.focus();
}

async function render() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const waiting = h("p", { role: "status" }, "Loading…");
  const wait = () => signal.aborted || waiting.isConnected || show(h("main.waiting", {}, h(".spinner"), waiting));
  const slow = setTimeout(wait, SLOW_MS);
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  let session;
  isLoading = true;
  while (!session && !signal.aborted) {
    try {
      session = await fetchSession(signal);
    } catch (error) {
      waiting.textContent = staleness(error);
      wait();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  isLoading = false;
  if (session.user && last && last.user_id !== session.user_id) history.replaceState(null, "", "#/");
  if (session.user) last = session;
  show(...content(session, signal));
}

async function fetchSession(signal) {
  const session = await get("/portal/session");
  signal.throwIfAborted();
  useSession(session);
  if (!session.user) return session;
  function withoutRights(error) {
    if (error.isOutage) throw error;
    return error.code === "not-signed-in" ? { user: null } : { rights: {} };
  }
  return { ...session, ...(await get("/v1/rights").catch(withoutRights)) };
}

function header(session, current) {
  const links = [...PAGES]
    .filter(([, page]) => mayOpen(session, page))
    .map(([path, { name }]) => h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, name));
  function onchange({ target }) {
    call("PUT", "/portal/session", { project_id: target.value }).then(render, (error) => {
      target.value = session.project_id;
      toastError(error);
    });
  }
  const options = session.projects.map(({ id, name }) =>
    h("option", { value: id, selected: id === session.project_id }, name),
  );
  return h(
    "header",
    {},
    brand(session),
    h("nav.grow", { "aria-label": "Pages" }, links),
    options.length > 1 && h("select", { "aria-label": "Project", onchange }, options),
    h("span.quiet.user", {}, session.user),
    button("Sign out", signOut),
  );
}

async function signOut() {
  await call("DELETE", "/portal/session");
  last = null;
  history.replaceState(null, "", "#/");
  await render();
}

addEventListener("hashchange", render);
// Whoever is working in a desktop keeps it when the sign-in expires.
addEventListener("not-signed-in", () => {
  if (document.querySelector(".viewer.live")) signInAgain(last, render);
  else if (!isLoading) render();
});
addEventListener("other-user", render);
returnFromWebsso();
render();
