// Files to and from the desktop: dropping them, choosing them, and showing how far each is.

import { ask, button, h, toast } from "./dom.js";
import { letsIn, letsOut, size } from "./words.js";

const DONE_SHOWN_MS = 8000;
const SAVE_MS = 60000;

// `current()` gives the desktop and the store of its files, if it has one now.
export function openFiles(page, current) {
  const transfers = h(".transfers", { "aria-label": "Transfers", role: "log" });
  // One at a time, so that the picture keeps its share of the link.
  let queue = Promise.resolve();

  function store() {
    const found = current().store;
    if (!found) throw new Error("The desktop is not connected.");
    return found;
  }

  function track(name, work, { isUrgent } = {}) {
    const cancelling = new AbortController();
    const bar = h("progress", { value: 0, "aria-label": name });
    const status = h("span.quiet.grow", {}, "Waiting");
    const close = button("Cancel", () => (cancelling.abort(), row.remove()));
    const row = h(".tile", {}, h("strong", {}, name), bar, h(".row", {}, status, close));
    transfers.append(row);

    function onprogress(bytes, total) {
      if (total) Object.assign(bar, { max: total, value: bytes });
      else bar.removeAttribute("value");
      const text = total ? `${size(bytes)} of ${size(total)}` : size(bytes);
      if (text !== status.textContent) status.textContent = text;
    }

    async function run() {
      try {
        status.textContent = await work({ signal: cancelling.signal, onprogress });
        Object.assign(bar, { max: 1, value: 1 });
        setTimeout(() => row.remove(), DONE_SHOWN_MS);
      } catch (error) {
        status.replaceWith(h("span.error.grow", {}, error.message));
        bar.remove();
        if (!page.isConnected) toast(`${name}: ${error.message}`);
      }
      close.textContent = "Close";
    }

    if (isUrgent) run();
    else queue = queue.then(run);
  }

  function send(files) {
    for (const file of files) track(file.name, async (watch) => `Sent to ${await store().upload(file, watch)}`);
  }

  function save(name, download, options) {
    async function work(watch) {
      const href = URL.createObjectURL(new Blob([await download(watch)], { type: "application/octet-stream" }));
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
      return "Downloaded";
    }
    track(name, work, options);
  }

  async function show() {
    const rule = current().desktop.files;
    const entries = h("ul.entries", { "aria-label": "Files" });
    const where = h("h3");
    const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange });

    function onchange() {
      send([...chooser.files]);
      chooser.closest("dialog").close();
    }

    async function enter(folder) {
      const found = await store().list(folder);
      found.sort((one, other) => other.folder - one.folder || one.name.localeCompare(other.name));
      where.textContent = `${store().name}/${folder}`;
      const rows = found.map(({ name, folder: isFolder, bytes }) =>
        isFolder
          ? [button(`${name}/`, () => enter(`${folder}${name}/`))]
          : [
              button(name, () => save(name, (watch) => store().download(folder + name, watch)), { type: "submit" }),
              bytes != null && h("span.quiet", {}, size(bytes)),
            ],
      );
      if (folder) rows.unshift([button("← Back", () => enter(folder.replace(/[^/]+\/$/, "")))]);
      if (!found.length) rows.push([h("span.quiet", {}, "This folder is empty.")]);
      entries.replaceChildren(...rows.map((row) => h("li", {}, row)));
    }

    const sending = [button("Send files…", () => chooser.click(), { style: ".primary" }), chooser];
    const shown = ask("Files", [
      h("p.quiet", {}, store().note, letsIn(rule) && " You can also drop them on the desktop."),
      letsIn(rule) && sending,
      letsOut(rule) && [where, entries],
    ]);
    if (letsOut(rule)) enter("").catch((error) => entries.replaceChildren(h("li.error", {}, error.message)));
    await shown;
  }

  // Left to itself, the browser would leave the desktop to show a dropped file.
  page.addEventListener("dragover", (event) => {
    event.preventDefault();
    page.classList.toggle("dropping", letsIn(current().desktop?.files));
  });
  page.addEventListener("dragleave", () => page.classList.remove("dropping"));
  page.addEventListener("drop", (event) => {
    event.preventDefault();
    page.classList.remove("dropping");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const files = items.filter((item) => !item.webkitGetAsEntry()?.isDirectory).map((item) => item.getAsFile());
    if (!letsIn(current().desktop?.files)) return items.length && toast("This desktop takes no files.");
    if (files.length < items.length) toast("A folder cannot be sent. Put it in a zip file, and send that.");
    send(files);
  });

  return { transfers, show, save };
}
