// The path on which the gateway relays Selkies: its messages, the pointer, the keys and the clipboard.

import { fromBase64, toBase64 } from "./base64.js";
import { h } from "./dom.js";
import { followPointer, followSize, scaleToFit } from "./screen.js";
import { openSound } from "./sound.js";
import { openTunnel } from "./tunnel.js";
import { canDecode, openVideo } from "./video.js";

const AUDIO = 1;
const VIDEO = 4;
// Selkies lets go of a key, and stops sending frames, when it hears nothing for a while.
const HEARTBEAT_MS = 100;
const FIRST_FRAME_MS = 25000;
const CLIPBOARD_BYTES = 8 * 1024 * 1024;
const CLIPBOARD_PART_BYTES = 45000;
const PLAIN = "text/plain";
// What a browser or an office program copies comes as JSON, with its text under each type.
const FLAVOURS = "application/x-selkies-clipboard-flavours";
// The wheel's bits are the reverse of VNC's.
const BUTTONS = { left: 1, middle: 2, right: 4, down: 8, up: 16 };
const BEATS_PER_ACKNOWLEDGEMENT = 10;

let colour;

export async function isUsable() {
  colour = (await canDecode("avc1.f40028")) ? "full" : "half";
  return canDecode("avc1.640028");
}

export function connect({ Guacamole, screen, ticket }, events) {
  const canvas = h("canvas", { width: 0, height: 0 });
  const held = new Set();
  const sound = openSound(Guacamole.AudioContextFactory.getAudioContext());
  const video = openVideo(canvas, { onframe, onlost: () => send("REQUEST_KEYFRAME"), onfailure: fail });
  const size = followSize(screen, fit, resize);
  const heartbeat = setInterval(beat, HEARTBEAT_MS);
  const patience = setTimeout(() => events.onend("guest: it sent no picture"), FIRST_FRAME_MS);
  let asked = wanted(screen.clientWidth, screen.clientHeight);
  const tunnel = openTunnel("h264", { ticket, colour, ...asked }, { ...events, onmessage });
  const send = tunnel.send;
  let [scale, beats, pastes] = [1, 0, 0];
  let isLive, lastFrame, copied;

  // The desktop rounds any other width up, and its picture would then be scaled.
  function wanted(width, height) {
    const within = (value, least) => Math.min(Math.max(value, least), 4096);
    return { width: within(width, 320) & ~7, height: within(height, 200) & ~1 };
  }

  function resize(width, height) {
    const next = wanted(width, height);
    if (next.width !== asked.width || next.height !== asked.height) send(`r,${next.width}x${next.height}`);
    asked = next;
  }

  function fit() {
    const most = scaleToFit(screen, canvas.width, canvas.height);
    scale = most > 1 && most < 1.03 ? 1 : most;
    canvas.style.width = `${canvas.width * scale}px`;
  }

  function fail() {
    events.onend("browser: it cannot decode the desktop's H.264");
  }

  // Selkies is told how long the frame was here, or it would take a busy browser for a slow link.
  function acknowledge() {
    if (lastFrame) send(`CLIENT_FRAME_ACK ${lastFrame.number} ${Math.round(performance.now() - lastFrame.arrivedAt)}`);
  }

  function onframe(frame, isResized) {
    if (isResized) fit();
    lastFrame = frame;
    acknowledge();
    if (isLive) return;
    isLive = true;
    clearTimeout(patience);
    size.start();
    events.onlive();
  }

  function beat() {
    if (held.size) send(`kh,${[...held].slice(-32)}`);
    if (++beats % BEATS_PER_ACKNOWLEDGEMENT === 0) acknowledge();
  }

  function onmessage(data, arrivedAt) {
    if (typeof data !== "string") {
      const bytes = new Uint8Array(data);
      return bytes[0] === VIDEO ? video.add(bytes, arrivedAt) : bytes[0] === AUDIO && sound.add(bytes);
    }
    const [, verb, rest] = /^(\w*).?(.*)$/s.exec(data);
    if (verb === "cursor") showCursor(JSON.parse(rest));
    else if (verb === "PIPELINE_RESETTING") lastFrame = null;
    else if (verb === "clipboard") takeClipboard(PLAIN, [rest]);
    else if (verb === "clipboard_binary") takeClipboard(FLAVOURS, [rest.split(",")[1]]);
    else if (verb === "clipboard_start") copied = { type: rest.split(",")[0], parts: [] };
    else if (verb === "clipboard_data") copied?.parts.push(rest);
    else if (verb === "clipboard_finish" && copied) takeClipboard(copied.type, copied.parts.splice(0));
  }

  function takeClipboard(type, parts) {
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    const whole = parts.map((part) => decoder.decode(fromBase64(part), { stream: true })).join("");
    const text = type === FLAVOURS ? JSON.parse(whole)[PLAIN] : type === PLAIN && whole;
    if (text) events.onclipboard(text);
  }

  function showCursor({ curdata, hotx, hoty }) {
    const isImage = /^[\w+/=]+$/.test(curdata);
    canvas.style.cursor = isImage ? `url(data:image/png;base64,${curdata}) ${+hotx} ${+hoty}, auto` : "none";
  }

  followPointer(Guacamole, canvas, (state) => {
    const [x, y] = [state.x, state.y].map((value) => Math.max(Math.round(value / scale), 0));
    const buttons = Object.entries(BUTTONS).reduce((sum, [name, bit]) => sum + (state[name] ? bit : 0), 0);
    send(`m,${x},${y},${buttons},1`);
  });
  screen.replaceChildren(canvas);

  return {
    clipboardBytes: CLIPBOARD_BYTES,
    key(pressed, keysym) {
      // The desktop repeats a held key itself.
      if (Boolean(pressed) === held.has(keysym)) return;
      held[pressed ? "add" : "delete"](keysym);
      send(`${pressed ? "kd" : "ku"},${keysym}`);
    },
    setClipboard(text) {
      const bytes = new TextEncoder().encode(text);
      send(`cws,${++pastes},${bytes.length}`);
      for (let at = 0; at < bytes.length; at += CLIPBOARD_PART_BYTES) {
        send(`cwd,${pastes},${toBase64(bytes.subarray(at, at + CLIPBOARD_PART_BYTES))}`);
      }
      send(`cwe,${pastes}`);
    },
    close() {
      clearInterval(heartbeat);
      clearTimeout(patience);
      for (const part of [tunnel, video, sound]) part.close();
      size.stop();
    },
  };
}
