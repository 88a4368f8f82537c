import { h } from "./dom.js";

export function helpDesk(session, signal, parts) {
  return h("main");
}
