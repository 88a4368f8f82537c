// The form that makes or changes a pool. Its fields are those of the API's own description.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { fillIn } from "./forms.js";
import { pathOf } from "./operator-parts.js";

// The first is open. A setting that none of them names is under "More settings".
const GROUPS = {
  "": ["name", "description", "project", "flavor", "image", "kind", "maximum", "spares", "entitled_projects"],
  Access: ["entitled_roles", "owners", "per_user", "clipboard", "files"],
  Timetable: ["timetable", "time_zone", "lead_minutes"],
  "Loans and sleep": ["idle_minutes", "loan_minutes", "warning_minutes", "extension_minutes", "extensions", "keep_days", "destroy_at_end", "discard_ephemeral"],
};
const FIXED = ["name", "project", "kind"];
const LONGEST_LINE = 500;

export async function newPool(first = {}) {
  const { content, edited } = await form(first, true);
  await fillIn("New pool", content, "Create it", () => call("POST", "/v1/pools", { ...first, ...edited() }));
}

// Only what was edited is sent, so that it undoes nothing that a colleague changes meanwhile.
export async function changePool({ id }) {
  const path = pathOf("pools", id);
  const { name, settings, recovered } = (await get(path)).pool;
  if (recovered) return newPool(Object.fromEntries(FIXED.map((key) => [key, settings[key]])));
  const { content, edited } = await form(settings, false);
  const save = () => Object.keys(edited()).length && call("PATCH", path, edited());
  await fillIn(`Change ${name}`, content, "Save", save);
}

async function form(settings, isNew) {
  const [description, known] = await Promise.all([get("/v1/openapi.json"), knownNames()]);
  const { properties, required } = description.paths["/v1/pools"].post.requestBody.content["application/json"].schema;
  const fields = new Map(
    Object.entries(properties).map(([name, schema]) => {
      const [value, isFixed] = [settings[name] ?? schema.default, name in settings && FIXED.includes(name)];
      const isRequired = required.includes(name) || (value !== undefined && (schema.type === "integer" || schema.minLength > 0));
      return [name, setting(name, schema, value, known[name] ?? [], { required: isRequired, disabled: isFixed })];
    }),
  );
  const grouped = Object.values(GROUPS).flat();
  const groups = { ...GROUPS, "More settings": [...fields.keys()].filter((name) => !grouped.includes(name)) };
  const content = Object.entries(groups).map(([title, names]) => {
    const own = h(".settings", {}, names.map((name) => fields.get(name)?.element));
    return title ? h("details", {}, h("summary", {}, title), own) : own;
  });
  const note = !isNew && h("p.quiet", {}, "Spares that were built otherwise are replaced. Desktops in use stay as they are.");
  const edited = () => Object.fromEntries([...fields].filter(([, each]) => each.isEdited()).map(([name, each]) => [name, each.value()]));
  return { content: [note, content], edited };
}

// Pairs of an ID and a name, by setting. They only help, so one that cannot be fetched is left out.
async function knownNames() {
  const pairs = (path, key, id, name) => get(path).then((answer) => answer[key].map((each) => [each[id], each[name]]), () => []);
  const [projects, flavor, network] = await Promise.all([
    pairs("/v1/projects", "projects", "id", "name"),
    pairs("/v1/capacity", "capacities", "flavor_id", "flavor"),
    pairs("/v1/networks", "networks", "id", "name"),
  ]);
  const time_zone = Intl.supportedValuesOf("timeZone").map((zone) => [zone, zone]);
  return { project: projects, entitled_projects: projects, flavor, network, time_zone };
}

function setting(name, schema, value, known, attributes) {
  // A name stands for its ID only where no other has that name.
  const unique = [...Map.groupBy(known, ([, text]) => text).values()].filter((same) => same.length === 1).flat();
  const toName = (id) => unique.find(([each]) => each === id)?.[1] ?? id;
  const toId = (text) => unique.find(([, each]) => each === text)?.[0] ?? text;
  const id = `setting-${name}`;
  const { input, write, read } = control(schema, value, toName, toId, { id, "aria-describedby": `${id}-hint`, ...attributes });
  if (value !== undefined) input.value = write(value);
  const before = input.value;
  // The browser cannot point at a field that is folded away.
  input.addEventListener("invalid", () => input.closest("details")?.setAttribute("open", ""));
  const offers = input.localName === "input" && unique.length > 0;
  if (offers) input.setAttribute("list", `${id}-names`);
  const label = name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  const hint = [schema.description?.replaceAll("`", ""), schema.type === "array" && "One on each line."].filter(Boolean).join(" ");
  const element = h(
    input.localName === "textarea" ? ".setting.wide" : ".setting",
    {},
    h("label", { for: id }, label.replace(/^Cuda|gb$/, (word) => word.toUpperCase())),
    input,
    offers && h("datalist", { id: `${id}-names` }, unique.map(([, text]) => h("option", { value: text }))),
    h("small.quiet", { id: `${id}-hint` }, hint),
  );
  return { element, isEdited: () => input.value !== before, value: () => read(input.value) };
}

function control(schema, value, toName, toId, attributes) {
  const area = () => h("textarea", { rows: 3, spellcheck: "false", ...attributes });
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  if (choices) {
    const option = (each) => h("option", { value: JSON.stringify(each) }, each === true ? "yes" : each === false ? "no" : String(each));
    const input = h("select", attributes, value === undefined && h("option", { value: "" }, "Default"), choices.map(option));
    return { input, write: JSON.stringify, read: JSON.parse };
  }
  if (schema.type === "integer") {
    return { input: h("input", { type: "number", min: schema.minimum, max: schema.maximum, ...attributes }), write: String, read: Number };
  }
  if (schema.type === "array" && schema.items.type === "string") {
    const read = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean).map(toId);
    return { input: area(), write: (items) => items.map(toName).join("\n"), read };
  }
  if (schema.type !== "string") return { input: area(), write: JSON.stringify, read: JSON.parse };
  if (schema.maxLength > LONGEST_LINE) return { input: area(), write: String, read: String };
  const input = h("input", { maxlength: schema.maxLength, autocomplete: "off", ...attributes });
  return { input, write: toName, read: (text) => toId(text.trim()) };
}
