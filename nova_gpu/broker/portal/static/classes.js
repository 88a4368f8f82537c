import { h } from "./dom.js";

export function classes(session, signal, parts) {
  return h("main");
}
