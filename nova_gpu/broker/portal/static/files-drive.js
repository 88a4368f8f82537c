// The drive that guacd gives an RDP desktop. Its files pass through the desktop's own connection.

import { fromBase64, toBase64 } from "./base64.js";

const FOLDER_TYPE = "application/vnd.glyptodon.guacamole.stream-index+json";
const BLOB_BYTES = 6048;
// guacd answers each blob. Waiting for each answer would move 6 kB in a round trip.
const BLOBS_UNDER_WAY = 64;
const BLOBS_IN_MEMORY = 1024;
const ANSWER_MS = 30000;
const CANCELLED = 0x0100;

// `onfile(name, download, options)` is called for a file that the user puts in the drive's folder Download.
export function openDrive(Guacamole, client, closing, onfile) {
  let filesystem;
  client.onfilesystem = (found) => (filesystem = found);
  // Answers that were sent ahead for an earlier stream can start this one, so it is read at once.
  client.onfile = (stream, _, name) => onfile(name, (watch) => read(stream, watch), { isUrgent: true });

  // Runs `work(done, fail, alive)`. guacd is silent about what it refuses, so silence is a failure.
  function awaiting(signal, work) {
    const ended = AbortSignal.any([closing, signal].filter(Boolean));
    let timer;
    return new Promise((done, fail) => {
      ended.throwIfAborted();
      ended.addEventListener("abort", () => fail(ended.reason));
      const alive = () => {
        clearTimeout(timer);
        timer = setTimeout(fail, ANSWER_MS, new Error("The desktop's drive does not answer."));
      };
      alive();
      work(done, fail, alive);
    }).finally(() => clearTimeout(timer));
  }

  function read(stream, { signal, onprogress } = {}) {
    const [whole, recent] = [[], []];
    let bytes = 0;
    return awaiting(signal, (done, _, alive) => {
      stream.onblob = (text) => {
        alive();
        recent.push(fromBase64(text));
        onprogress?.((bytes += recent.at(-1).length));
        // The browser may keep a Blob on disk.
        if (recent.length === BLOBS_IN_MEMORY) whole.push(new Blob(recent.splice(0)));
        stream.sendAck("OK", 0);
      };
      stream.onend = () => done(new Blob([...whole, ...recent]));
      for (let sent = 0; sent < BLOBS_UNDER_WAY; sent++) stream.sendAck("OK", 0);
    }).catch((error) => {
      stream.onblob = null;
      stream.sendAck("Cancelled", CANCELLED);
      throw error;
    });
  }

  // guacd sends nothing of a stream before its first answer.
  async function download(path, watch = {}) {
    if (!filesystem) throw new Error("This connection has no drive.");
    const { reading } = await awaiting(watch.signal, (done) =>
      filesystem.requestInputStream(`/${path}`, (stream) => done({ reading: read(stream, watch) })),
    );
    return reading;
  }

  async function list(folder) {
    const types = JSON.parse(await (await download(folder.replace(/\/$/, ""))).text());
    return Object.entries(types).map(([path, type]) => ({ name: path.split("/").pop(), folder: type === FOLDER_TYPE }));
  }

  async function freeName(name) {
    const taken = new Set((await list("")).map((entry) => entry.name.toLowerCase()));
    const [, stem, ending] = /^(.+?)(\.[^.]*)?$/s.exec(name.replace(/[\\:]/g, "_"));
    let free = stem + (ending ?? "");
    for (let number = 2; taken.has(free.toLowerCase()); number++) free = `${stem} (${number})${ending ?? ""}`;
    return free;
  }

  async function upload(file, { signal, onprogress }) {
    const name = await freeName(file.name);
    const stream = filesystem.createOutputStream("application/octet-stream", `/${name}`);
    const answers = (count, send) =>
      awaiting(signal, (done, fail) => {
        stream.onack = (status) => (status.isError() ? fail(new Error(`The drive said: ${status.message}.`)) : --count || done());
        send();
      });
    // guacd can delete nothing, so a part of a file is emptied, lest it be taken for the whole.
    const empty = () => {
      stream.sendEnd();
      filesystem.createOutputStream("application/octet-stream", `/${name}`).sendEnd();
    };
    await answers(1, () => {});
    closing.addEventListener("abort", empty);
    try {
      for (let at = 0; at < file.size; at += BLOB_BYTES * BLOBS_UNDER_WAY) {
        const bytes = new Uint8Array(await file.slice(at, at + BLOB_BYTES * BLOBS_UNDER_WAY).arrayBuffer());
        await answers(Math.ceil(bytes.length / BLOB_BYTES), () => {
          for (let from = 0; from < bytes.length; from += BLOB_BYTES) stream.sendBlob(toBase64(bytes.subarray(from, from + BLOB_BYTES)));
        });
        onprogress(at + bytes.length, file.size);
      }
    } catch (error) {
      if (!closing.aborted) empty();
      throw new Error(`${error.message} Transfer/${name} is not whole, so delete it.`);
    } finally {
      closing.removeEventListener("abort", empty);
    }
    stream.sendEnd();
    return `Transfer/${name}`;
  }

  return {
    name: "Transfer",
    note: "Files pass through the desktop's drive Transfer. Keep nothing there, since it is emptied from time to time.",
    list,
    upload,
    download,
  };
}
