// The viewer's toolbar. It is always one row: the tools for which it has no room are under More.

import { more } from "./actions.js";
import { button, h, redraw } from "./dom.js";
import { isTablet } from "./keyboard.js";
import * as words from "./words.js";

// `does` has the work of each tool. `afterwards` follows any of them.
export function openToolbar(does, afterwards) {
  const back = h("a.button", { href: "#/", "aria-label": "← Desktops" }, "←", h("span.on-tablets", {}, " Desktops"));
  const [title, until, tools] = [h("h1"), h("span.quiet"), h(".tools")];
  const stats = h("span.stats", { "aria-label": "What you are getting", role: "note" });
  const hint = !isTablet() && h("span.quiet", {}, "Ctrl+Alt+Shift reaches this bar");
  const element = h("header", {}, back, h(".name", {}, title, until), h(".facts.on-tablets", {}, stats, hint), tools);
  let shown, offered;

  const tool = ([label, work, style]) => button(label, () => Promise.resolve().then(work).finally(afterwards), { style });
  const showMore = () => more(shown, offered.filter(([, , style]) => style));

  function draw(desktop) {
    const isReady = desktop.state === "ready";
    const danger = words.releaseDestroys(desktop) ? ".danger" : "";
    shown = desktop;
    offered = [
      isReady && desktop.clipboard !== "off" && ["Clipboard", does.clipboard, ".on-tablets"],
      isReady && desktop.files !== "off" && ["Files", does.files, ".on-tablets"],
      isReady && isTablet() && ["Keyboard", does.keyboard],
      isReady && ["Ctrl-Alt-Del", does.ctrlAltDel, ".on-laptops"],
      isReady && document.fullscreenEnabled && ["Full screen", does.fullScreen, ".on-tablets"],
      isReady && ["Reconnect", does.reconnect, ".on-laptops"],
      desktop.pool && words.isUp(desktop) && [words.leave(desktop), does.leave, `.on-laptops${danger}`],
    ].filter(Boolean);
    redraw(title, desktop.title);
    redraw(until, words.isUp(desktop) && desktop.ends_at && `Yours until ${words.end(desktop)}`);
    redraw(tools, offered.map(tool), words.isUp(desktop) && tool(["More", showMore]));
  }

  return { element, stats, draw, focus: () => back.focus() };
}
