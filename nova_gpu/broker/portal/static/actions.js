// What can be done to a desktop from more than one page.

import { act, call, get } from "./api.js";
import { ask, button, h } from "./dom.js";
import { releaseDestroys } from "./words.js";

// The page may show an old state.
export async function release({ id }) {
  const { desktop } = await get(`/v1/desktops/${id}`);
  if (releaseDestroys(desktop) && !(await agreesToLose("Release", desktop))) return false;
  await call("DELETE", `/v1/desktops/${id}`);
  return true;
}

export async function destroy(desktop) {
  if (await agreesToLose("Destroy", desktop)) await act(desktop, "destroy");
}

function agreesToLose(verb, desktop) {
  const loses = h("p", {}, `${desktop.title} will be destroyed, with every file on it.`);
  return ask(`${verb} this desktop?`, loses, "Destroy it", ".danger");
}

// A desktop answers only to a token of a project that gives access to it.
export async function enterProject(session, desktop) {
  const known = session.projects.some((project) => project.id === desktop.project_id);
  if (known && desktop.project_id !== session.project_id) {
    await call("PUT", "/portal/session", { project_id: desktop.project_id });
    session.project_id = desktop.project_id;
  }
}

export function otherWays(desktop) {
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
  const password = `Its password comes from: nova-gpu desktop connect --via rdp ${desktop.id}`;
  return ask("Other ways in", [
    desktop.connections.map((kind) => ways[kind]),
    desktop.connections.includes("rdp") && h("p.quiet", {}, password),
    desktop.pool && button("Restart the desktop", () => act(desktop, "restart"), { type: "submit" }),
  ]);
}
