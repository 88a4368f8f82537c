import { call, SIGN_IN_ENDED } from "./api.js";
import { button, h, holdUntil, showDialog } from "./dom.js";

const RETURN_TO = "return-to";

export function brand(session) {
  return h(".brand", {}, h("img", { src: "/static/logo.svg", alt: "" }), h("h1", {}, session.title));
}

// `why` says what brought the user here, if they did not come by themselves.
export function signIn(session, why, done) {
  return h("main.tile.sign-in", {}, brand(session), why && h("p.notice", { role: "status" }, why), ways(session, done));
}

// For a user whose desktop is still connected.
export function signInAgain(session, done) {
  if (document.querySelector("dialog.sign-in")) return;
  const note = h("p", {}, `${SIGN_IN_ENDED} Your desktop keeps running.`);
  const later = button("Not now", () => dialog.close());
  const dialog = h("dialog.sign-in", { "aria-label": "Sign in" }, h("h2", {}, "Sign in"), note, ways(session, done), later);
  showDialog(dialog);
}

// WebSSO comes back to the portal's first page, and not to the one that it left.
export function returnFromWebsso() {
  const address = sessionStorage.getItem(RETURN_TO);
  sessionStorage.removeItem(RETURN_TO);
  if (address && !location.hash) history.replaceState(null, "", address);
}

function ways(session, done) {
  const error = h("p.error", { role: "alert" });
  const submit = h(session.websso ? "button" : "button.primary", {}, "Sign in");
  const field = (label, name, attributes) => h("label", {}, label, h("input", { name, required: true, ...attributes }));
  const onclick = () => sessionStorage.setItem(RETURN_TO, location.hash);

  function onsubmit(event) {
    event.preventDefault();
    if (submit.hasAttribute("aria-busy")) return;
    error.textContent = "";
    const sent = call("POST", "/portal/session", Object.fromEntries(new FormData(event.target)));
    holdUntil(submit, sent).then(done, (refusal) => (error.textContent = refusal.message));
  }

  return [
    session.websso && h("a.button.primary", { href: "/portal/websso", onclick }, session.websso),
    session.password &&
      h(
        "form",
        { onsubmit },
        field("User name", "user", { autocomplete: "username", autocapitalize: "off", autofocus: true }),
        field("Password", "password", { type: "password", autocomplete: "current-password" }),
        h("details", {}, h("summary.quiet", {}, "Another domain"), field("Domain", "domain", { value: session.domain })),
        submit,
      ),
    error,
  ];
}
