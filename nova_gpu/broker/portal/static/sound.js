// Selkies' Opus packets, decoded by the browser and played one after another.

const HEADER_BYTES = 2;
const FORMAT = { codec: "opus", sampleRate: 48000, numberOfChannels: 2 };
// Enough to ride out an uneven link. What would play later than the most is left out.
const LEAD_S = 0.06;
const MOST_LEAD_S = 0.3;

export function openSound(context) {
  let [playAt, timestamp] = [0, 0];
  let decoder;

  function output(data) {
    const buffer = context.createBuffer(data.numberOfChannels, data.numberOfFrames, data.sampleRate);
    for (let planeIndex = 0; planeIndex < data.numberOfChannels; planeIndex++) {
      data.copyTo(buffer.getChannelData(planeIndex), { planeIndex, format: "f32-planar" });
    }
    data.close();
    if (playAt < context.currentTime) playAt = context.currentTime + LEAD_S;
    if (playAt > context.currentTime + MOST_LEAD_S) return;
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.start(playAt);
    playAt += buffer.duration;
  }

  function add(bytes) {
    // A header alone marks silence, and would stop the decoder.
    if (bytes.length <= HEADER_BYTES || context?.state !== "running" || !globalThis.AudioDecoder) return;
    if (decoder?.state !== "configured") {
      decoder = new AudioDecoder({ output, error() {} });
      decoder.configure(FORMAT);
    }
    const data = bytes.subarray(HEADER_BYTES);
    decoder.decode(new EncodedAudioChunk({ type: "key", timestamp: (timestamp += 20000), data }));
  }

  return { add, close: () => decoder?.state === "configured" && decoder.close() };
}
