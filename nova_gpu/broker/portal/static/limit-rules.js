// The operators' limits on how long a server may hold a GPU, or leave it idle.

import { call, get } from "./api.js";
import { ask, button, h } from "./dom.js";
import { field, fillIn } from "./forms.js";
import { listing, projectNames } from "./operator-parts.js";
import { section } from "./section.js";

export function limitRules(signal) {
  const controls = button("Add a limit", () => add().then(part.refresh));
  const part = section("Limits", { controls, content, signal, everyMs: 60000 });

  async function content() {
    const { limits } = await get("/v1/limits");
    if (!limits.length) return h("p.empty", {}, "There is no limit on time or idleness.");
    const projectName = await projectNames();
    return listing(["Limit", "Project", "Flavor", "Longest", "Idle", "Notice", "Extensions", "Action"], limits.map((each) => row(each, projectName)));
  }

  function row({ id, name, project_id, flavor, max_hours, idle_hours, warning_hours, extensions }, projectName) {
    async function remove() {
      const frees = h("p", {}, `${name} will no longer end any server.`);
      if (await ask("Delete this limit?", frees, "Delete it", ".danger")) await call("DELETE", `/v1/limits/${id}`);
      await part.refresh();
    }
    return [
      name,
      projectName(project_id) ?? "all",
      flavor ?? "all",
      ...[max_hours, idle_hours, warning_hours].map((hours) => (hours === null ? "none" : `${hours} h`)),
      extensions ?? "any",
      button("Delete", remove, { style: ".danger", key: id, "aria-label": `Delete ${name}` }),
    ];
  }

  return part;
}

function add() {
  const hours = (label, name, placeholder) => field(label, name, { type: "number", min: 0, step: "any", placeholder });
  const content = [
    h("p.quiet", {}, "It also covers servers that are running. Their owners are warned, and then they are shelved."),
    field("Name", "name", { required: true, placeholder: "Letters, digits and hyphens" }),
    h(".pair", {}, field("Project", "project", { placeholder: "All" }), field("Flavor", "flavor", { placeholder: "All" })),
    h(".pair", {}, hours("Longest, in hours", "max_hours", "No limit"), hours("Idle, in hours", "idle_hours", "No limit")),
    h(
      ".pair",
      {},
      hours("Notice, in hours", "warning_hours", "24"),
      field("Extensions", "extensions", { type: "number", min: 0, placeholder: "Any number" }),
    ),
  ];
  return fillIn("Add a limit", content, "Add it", (values) => call("POST", "/v1/limits", values));
}
