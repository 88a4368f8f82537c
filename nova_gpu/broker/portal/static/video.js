// Selkies' H.264 frames, decoded by the browser and drawn on a canvas.

const HEADER_BYTES = 12;
const KEY_FRAME = 1;
const SEQUENCE_PARAMETERS = 7;
const MOST_FAILURES = 3;

// Browsers have no decoder on a page without TLS.
export const canDecode = async (codec) =>
  Boolean(globalThis.VideoDecoder) && (await VideoDecoder.isConfigSupported({ codec })).supported;

// `onframe` is called when a frame has been drawn, so the desktop never runs far ahead of a decoder.
export function openVideo(canvas, { onframe, onlost, onfailure }) {
  const context = canvas.getContext("2d", { alpha: false });
  const numbers = [];
  let [failures, timestamp] = [0, 0];
  let decoder, format;

  function output(frame) {
    const isResized = canvas.width !== frame.displayWidth || canvas.height !== frame.displayHeight;
    if (isResized) [canvas.width, canvas.height] = [frame.displayWidth, frame.displayHeight];
    context.drawImage(frame, 0, 0);
    const drawn = numbers.splice(0, numbers.findIndex(({ at }) => at === frame.timestamp) + 1).pop();
    frame.close();
    failures = 0;
    if (drawn) onframe(drawn, isResized);
  }

  function error() {
    format = null;
    (++failures < MOST_FAILURES ? onlost : onfailure)();
  }

  function close() {
    if (decoder?.state === "configured") decoder.close();
    numbers.length = 0;
  }

  function add(bytes, arrivedAt) {
    const header = new DataView(bytes.buffer, 0, HEADER_BYTES);
    const data = bytes.subarray(HEADER_BYTES);
    const isKey = (bytes[1] & 0x0f) === KEY_FRAME;
    if (isKey) {
      const config = { codec: codecOf(data), codedWidth: header.getUint16(6), codedHeight: header.getUint16(8) };
      if (JSON.stringify(config) !== format) {
        close();
        format = JSON.stringify(config);
        decoder = new VideoDecoder({ output, error });
        decoder.configure({ ...config, optimizeForLatency: true });
      }
    }
    if (!format) return onlost();
    numbers.push({ at: (timestamp += 1000), number: header.getUint16(2), arrivedAt });
    if (decoder.state === "configured") {
      decoder.decode(new EncodedVideoChunk({ type: isKey ? "key" : "delta", timestamp, data }));
    }
  }

  return { add, close };
}

// A key frame names its own profile and level.
function codecOf(data) {
  for (let at = 0; at + 6 < data.length; at++) {
    if (data[at] === 0 && data[at + 1] === 0 && data[at + 2] === 1 && (data[at + 3] & 0x1f) === SEQUENCE_PARAMETERS) {
      return `avc1.${[...data.subarray(at + 4, at + 7)].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
    }
  }
  return "avc1.640028";
}
