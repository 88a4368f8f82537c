// The path through guacd: Guacamole's client, with its pointer, size, clipboard, sound and drive.

import { openDrive } from "./files-drive.js";
import { followPointer, followSize, scaleToFit } from "./screen.js";

const CONNECTED = 3;
// Two windows that both reconnected would take the desktop from each other for ever.
const SESSION_CONFLICT = 0x0209;
const SESSION_CLOSED = 0x020b;
// guacd cuts off what is longer.
const CLIPBOARD_BYTES = 256 * 1024 - 1;

export const isUsable = () => true;

export function connect({ Guacamole, screen, ticket, desktop }, events) {
  const tunnel = new Guacamole.WebSocketTunnel("/tunnel");
  const client = new Guacamole.Client(tunnel);
  const display = client.getDisplay();
  const size = followSize(screen, fit, (width, height) => client.sendSize(width, height));
  const closing = new AbortController();

  function fit() {
    const scale = scaleToFit(screen, display.getWidth(), display.getHeight());
    if (scale > 0 && Number.isFinite(scale)) display.scale(scale);
  }

  const toClient = tunnel.oninstruction;
  tunnel.oninstruction = (opcode, values) => {
    events.onheard();
    if (opcode === "stats") events.onstats(JSON.parse(values[0]));
    // The client would first close the tunnel, which would be taken for the gateway's fault.
    else if (opcode === "disconnect") events.onend("guest: it closed the connection");
    else toClient(opcode, values);
  };
  display.onresize = fit;
  client.onerror = ({ message, code }) => {
    const isOurs = /^(gateway|guacd|network|guest): /.test(message);
    if (code === SESSION_CONFLICT) events.onend("guest: it has been opened in another window", true);
    else events.onend(isOurs ? message : `guest: ${message}`, isOurs && code === SESSION_CLOSED);
  };
  tunnel.onerror = () => events.onend("gateway: the connection to it was lost");
  tunnel.onstatechange = (state) => state === Guacamole.Tunnel.State.CLOSED && tunnel.onerror();
  client.onstatechange = (state) => {
    if (state !== CONNECTED) return;
    size.start();
    events.onlive();
  };
  client.onclipboard = (stream, type) => {
    if (!type.startsWith("text/")) return;
    const reader = new Guacamole.StringReader(stream);
    let text = "";
    reader.ontext = (part) => (text += part);
    reader.onend = () => events.onclipboard(text, new Blob([text]).size > CLIPBOARD_BYTES - 4);
  };

  const mouse = followPointer(Guacamole, display.getElement(), (state) => client.sendMouseState(state, true));
  display.oncursor = (canvas, x, y) => display.showCursor(!mouse.setCursor(canvas, x, y));
  const drive = openDrive(Guacamole, client, closing.signal, events.onfile);

  screen.replaceChildren(display.getElement());
  client.connect(new URLSearchParams({ ticket, width: screen.clientWidth, height: screen.clientHeight }));

  return {
    drive,
    clipboardBytes: CLIPBOARD_BYTES,
    isLatinOnly: desktop.protocol !== "rdp",
    key: (pressed, keysym) => client.sendKeyEvent(pressed, keysym),
    setClipboard(text) {
      const writer = new Guacamole.StringWriter(client.createClipboardStream("text/plain"));
      writer.sendText(text);
      writer.sendEnd();
    },
    close() {
      closing.abort(new Error("The connection to the desktop has ended."));
      size.stop();
      client.disconnect();
    },
  };
}
