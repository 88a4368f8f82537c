// What can be done to a desktop from more than one page.

import { about, act } from "./api.js";
import { ask, button, confirm, h, toast } from "./dom.js";
import { isUp, releaseDestroys, when } from "./words.js";

const UNSAVED = "Saved files are kept, and unsaved work is lost.";

// Resolves to whether it was done. The page may show an old state, so that is fetched anew.
export async function release(shown) {
  const { desktop } = await about(shown, "GET");
  if (!(await agreesToRelease(desktop))) return false;
  await about(desktop, "DELETE");
  return true;
}

function agreesToRelease(desktop) {
  if (releaseDestroys(desktop)) return agreesToLose("Release", desktop);
  if (desktop.state !== "ready") return true;
  return confirm("Put this desktop to sleep?", `${desktop.title} will shut down. ${UNSAVED}`, "Put it to sleep", ".primary");
}

export async function destroy(desktop) {
  if (await agreesToLose("Destroy", desktop)) await act(desktop, "destroy");
}

function agreesToLose(verb, desktop) {
  return confirm(`${verb} this desktop?`, `${desktop.title} will be destroyed, with every file on it.`, "Destroy it");
}

export async function extend(shown) {
  const { desktop } = await act(shown, "extend", { ends_at: shown.ends_at });
  toast(`${desktop.title} is now yours until ${when(desktop.ends_at)}.`);
}

async function restart(desktop) {
  if (!(await confirm("Restart this desktop?", `${desktop.title} will restart at once. ${UNSAVED}`, "Restart it"))) return;
  await act(desktop, "restart");
  toast(`${desktop.title} is restarting.`);
}

// The choices of a user whose files could not be connected.
export function afterHook(desktop, then) {
  const choose = (label, choice, style) =>
    button(label, () => act(desktop, "hook", { choice }).then(then), { style, key: choice + desktop.id });
  return [choose("Try again", "retry", ".primary"), choose("Go on without my files", "skip")];
}

// `tools` have a label, their work and a style each. That work begins once the dialog has closed.
export async function more(desktop, tools = []) {
  let chosen;
  const closing = ([label, work, style]) => button(label, () => (chosen = work), { type: "submit", style });
  const connection = async (kind) => (await act(desktop, "connections", { kind })).connection;
  const visit = (kind) => async () => open((await connection(kind)).url, "_blank", "noopener");
  const ways = {
    guacamole: button("Open in Guacamole", visit("guacamole")),
    rdp: button("Download an .rdp file", async () => {
      const href = URL.createObjectURL(new Blob([(await connection("rdp")).file]));
      h("a", { href, download: `${desktop.title}.rdp` }).click();
      URL.revokeObjectURL(href);
    }),
    console: button("Open the rescue console", visit("console")),
  };
  const password = h("code", {}, `nova-gpu desktop connect --via rdp ${desktop.id}`);
  await ask(desktop.title, [
    h(".choices", {}, tools.map(closing)),
    h("h3", {}, "Other ways in"),
    h(".choices", {}, desktop.connections.map((kind) => ways[kind])),
    desktop.connections.includes("rdp") && h("p.quiet", {}, "The .rdp file's password comes from ", password),
    desktop.pool &&
      isUp(desktop) && [
        h("h3", {}, "If it is frozen"),
        closing(["Restart the desktop", () => restart(desktop), ".danger"]),
      ],
  ]);
  await chosen?.();
}
