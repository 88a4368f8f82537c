// What the help desk has written to a desktop's user. A message stays until they dismiss it.

import { about } from "./api.js";
import { button, h } from "./dom.js";
import { when } from "./words.js";

export function messages(desktop, refresh) {
  return desktop.messages.map(({ id, at, sender, text }) => {
    const dismiss = () => about(desktop, "DELETE", `/messages/${id}`).then(refresh);
    return h(
      ".message.row",
      { role: "alert" },
      h("p.grow", {}, h("strong", {}, `${sender} at the help desk, ${when(at)}: `), text),
      button("OK", dismiss, { key: id }),
    );
  });
}
