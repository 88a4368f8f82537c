// The frame around the pages, and which page is shown.

import { call, get } from "./api.js";
import { button, h, toast } from "./dom.js";
import { gpus } from "./gpus.js";
import { home } from "./home.js";
import { operator } from "./operator.js";
import { brand, signIn } from "./sign-in.js";
import { viewer } from "./viewer.js";

let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const session = await get("/portal/session");
  const isOperator = session.user && (await get("/v1/automation").then(Boolean, () => false));
  if (signal.aborted) return;
  document.title = session.title;
  const [, page, id] = location.hash.split("/");
  let content;
  if (!session.user) content = [signIn(session, page === "failed-sign-in", render)];
  else if (page === "desktop") content = [viewer(session, encodeURIComponent(id), signal)];
  else if (page === "operator") content = [header(session, isOperator), operator(session, signal)];
  else if (page === "gpus") content = [header(session, isOperator), gpus(session, isOperator, signal)];
  else content = [header(session, isOperator), home(session, signal)];
  document.querySelectorAll("dialog.form").forEach((dialog) => dialog.close());
  document.getElementById("page").replaceChildren(...content);
  document.querySelector("[autofocus]")?.focus();
}

function render() {
  show().catch((error) => toast(error.message));
}

function header(session, isOperator) {
  const link = (hash, text) =>
    h("a", { href: hash, "aria-current": (location.hash || "#/") === hash && "page" }, text);
  const onchange = ({ target }) =>
    call("PUT", "/portal/session", { project_id: target.value }).then(render, (e) => toast(e.message));
  const options = session.projects.map(({ id, name }) =>
    h("option", { value: id, selected: id === session.project_id }, name),
  );
  return h(
    "header",
    {},
    brand(session),
    h("nav.grow", {}, link("#/", "Desktops"), link("#/gpus", "GPUs"), isOperator && link("#/operator", "Operator")),
    options.length > 1 && h("select", { "aria-label": "Project", onchange }, options),
    h("span.quiet", {}, session.user),
    button("Sign out", () => call("DELETE", "/portal/session").then(render)),
  );
}

addEventListener("hashchange", render);
// Whoever is working in a desktop keeps it when the sign-in expires.
addEventListener("signed-out", () => document.querySelector(".viewer.live") || render());
render();
