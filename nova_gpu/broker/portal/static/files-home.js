// The home folder of an H.264 desktop. Each transfer is one request, with a ticket of its own.

import { act, Refusal } from "./api.js";

export function openHome(desktop) {
  async function request(method, path, body, { signal, onprogress } = {}) {
    const { ticket } = (await act(desktop, "connections")).connection;
    signal?.throwIfAborted();
    // Unlike fetch, this tells how far an upload is.
    const http = new XMLHttpRequest();
    http.open(method, `/tunnel/files?${new URLSearchParams({ ticket, path })}`);
    http.responseType = "blob";
    (body ? http.upload : http).onprogress = ({ loaded, total }) => onprogress?.(loaded, total);
    signal?.addEventListener("abort", () => http.abort());
    await new Promise((done) => {
      http.onloadend = done;
      http.send(body);
    });
    if (http.status >= 200 && http.status < 300) return http.response;
    const answer = await json(http.response).catch(() => null);
    const cause = http.status ? `the portal answered ${http.status}` : "the transfer broke off";
    throw new Refusal(answer?.error ?? { code: "failed", message: cause });
  }

  const json = async (blob) => JSON.parse(await blob.text());

  return {
    name: "Home",
    note: "Files that you send go to the folder Desktop.",
    list: async (folder) => (await json(await request("GET", folder))).entries,
    download: (path, watch) => request("GET", path, null, watch),
    upload: async (file, watch) => (await json(await request("PUT", file.name, file, watch))).path,
  };
}
