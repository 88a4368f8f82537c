// The path on which the gateway relays VNC: noVNC draws it, and follows the pointer and the size.

import { h } from "./dom.js";
import { openTunnel } from "./tunnel.js";

// TigerVNC ignores what is longer.
const CLIPBOARD_BYTES = 256 * 1024 - 1;
const MESSAGE_BYTES = 32 * 1024;

let RFB;

export const isUsable = () =>
  import("./novnc-1.7.0/core/rfb.js").then((module) => Boolean((RFB = module.default)), () => false);

export function connect({ screen, ticket }, events) {
  // noVNC takes this for a WebSocket, and so sees none of the gateway's own messages.
  const channel = {
    binaryType: "",
    protocol: "",
    readyState: WebSocket.OPEN,
    onopen: null,
    onerror: null,
    onmessage: null,
    send,
    close: () => events.onend("guest: its picture could not be read"),
  };
  const unsent = [];
  const tunnel = openTunnel("vnc", { ticket }, { ...events, onmessage: (data) => channel.onmessage({ data }) });
  screen.replaceChildren(h(".fills"));
  const rfb = new RFB(screen.firstChild, channel);
  Object.assign(rfb, { focusOnClick: false, scaleViewport: true, resizeSession: true, background: "none" });
  rfb.addEventListener("connect", events.onlive);
  rfb.addEventListener("clipboard", ({ detail }) => events.onclipboard(detail.text));

  // noVNC answers each update several times, and every message costs the gateway a turn.
  function send(data) {
    if (unsent.length + data.length > MESSAGE_BYTES) flush();
    if (!unsent.length) queueMicrotask(flush);
    unsent.push(...data);
  }

  function flush() {
    if (unsent.length) tunnel.send(Uint8Array.from(unsent.splice(0)));
  }

  return {
    clipboardBytes: CLIPBOARD_BYTES,
    key: (pressed, keysym) => rfb.sendKey(keysym, null, Boolean(pressed)),
    setClipboard: (text) => rfb.clipboardPasteFrom(text),
    close() {
      tunnel.close();
      rfb.disconnect();
    },
  };
}
