// Text between this machine's clipboard and the desktop's.

import { ask, h, toast } from "./dom.js";
import { letsIn, size } from "./words.js";

// `current()` gives the desktop and its connection, if it has one.
export function openClipboard(field, current) {
  let text = "";
  // What the desktop already has is not sent again, or it would undo a copy made there.
  let shared;

  function send(next) {
    const { connection } = current();
    if (!connection) return toast("The desktop is not connected, so the text was not sent.");
    // On its way a line's end takes two bytes, and half of an emoji up to three.
    const bytes = new Blob([next.replace(/\r?\n/g, "\r\n").replace(/[\ud800-\udfff]/g, "...")]).size;
    if (bytes > connection.clipboardBytes) {
      return toast(`This text was not sent: the desktop's clipboard takes up to ${size(connection.clipboardBytes)}.`);
    }
    if (connection.isLatinOnly && /[^\0-\xff]/.test(next)) {
      toast("This connection's clipboard has only Western European letters, so the others arrive as “?”.");
    }
    connection.setClipboard((text = shared = next));
  }

  // The browser's own paste is the only time that this machine's clipboard is read.
  field.addEventListener("paste", (event) => {
    event.preventDefault();
    const pasted = event.clipboardData.getData("text/plain");
    if (pasted && pasted !== shared && letsIn(current().desktop?.clipboard)) send(pasted);
  });

  return {
    // A new connection has none of the last one's text.
    forget: () => (shared = null),

    receive(copied, isCut) {
      text = copied;
      if (isCut) toast("The copied text is too long for this connection, and its end is missing.");
      navigator.clipboard?.writeText(copied).then(() => (shared = copied), () => {});
    },

    // Browsers may refuse the system's clipboard, so the dialog is the way that always works.
    async show() {
      const takesText = letsIn(current().desktop.clipboard);
      const area = h("textarea", { rows: 8, "aria-label": "Clipboard text", readonly: !takesText }, text);
      if (await ask("The desktop's clipboard", area, takesText && "Send to the desktop")) send(area.value);
    },
  };
}
