// Forms in a dialog, which stays open while the broker refuses what was typed.

import { button, h, holdUntil, showDialog } from "./dom.js";
import { localised, wallClock } from "./times.js";

export function field(label, name, attributes = {}) {
  return h("label", {}, label, h("input", { name, autocomplete: "off", ...attributes }));
}

export function countField(value) {
  return field("Servers", "count", { type: "number", min: 1, max: 1000, required: true, value });
}

// Until it is edited it keeps its instant, even in the hour that the clocks repeat.
export function timeField(label, first) {
  const input = h("input", { type: "datetime-local", required: true });
  let given;
  const set = (instant) => (input.value = wallClock((given = instant)));
  const get = () => (input.value === wallClock(given) ? given : new Date(input.value).getTime());
  set(first);
  return { element: h("label", {}, label, input), get, set };
}

function filledIn(form) {
  const inputs = [...form.elements].filter((input) => input.name && input.value.trim());
  const value = (input) => (input.type === "number" ? input.valueAsNumber : input.value.trim());
  return Object.fromEntries(inputs.map((input) => [input.name, value(input)]));
}

// `send` gets the fields that are not empty, and `remedy` may offer a way out of its refusal.
// Resolves when the dialog closes.
export function fillIn(title, content, action, send, remedy = () => null) {
  const trouble = h(".trouble", { role: "alert" });
  let isSending = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    trouble.replaceChildren();
    try {
      await holdUntil(submit, Promise.resolve(send(filledIn(event.target))));
      dialog.close();
    } catch (error) {
      trouble.append(h("p.error", {}, localised(error.message)), remedy(error) ?? "");
      buttons.scrollIntoView({ block: "nearest" });
    }
    isSending = false;
  }
  const submit = h("button.primary", {}, action);
  const buttons = h(".row", {}, button("Close", () => dialog.close()), submit);
  const form = h("form", { onsubmit }, h("h2", {}, title), content, trouble, buttons);
  const dialog = h("dialog.form", { "aria-label": title }, form);
  return showDialog(dialog).then(() => {});
}
