// Typing. The keys go to a hidden text field, without which a tablet or an input method cannot type.

import { h } from "./dom.js";

const BACKSPACE = 0xff08;
const CONTROLS = { "\t": 0xff09, "\n": 0xff0d };
const PASTE_KEYS = { v: 0x76, V: 0x56, insert: 0xff63 };
// The desktop must have the pasted text before the keys that paste it.
const PASTE_MS = 200;
// A tablet's Backspace shows only as text that has gone, so the field is never empty.
const PADDING = "\u200b".repeat(16);
const LABEL = "The desktop. Press Control, Alt and Shift together to leave it for the toolbar.";

export const isTablet = () => matchMedia("(any-pointer: coarse)").matches;

// `onkey(pressed, keysym)` gets every key in order, and `onleave` the chord that leaves the desktop.
export function openKeyboard({ onkey, onleave }) {
  const plain = { autocapitalize: "off", autocomplete: "off", autocorrect: "off", spellcheck: "false" };
  // Where a finger is the only pointer, a touch must not bring up the keyboard each time.
  const atRest = matchMedia("(pointer: coarse)").matches ? "none" : "text";
  const field = h("textarea", { ...plain, "aria-label": LABEL, rows: 1, inputmode: atRest });
  const element = h(".keyboard", { role: "application" }, field);
  let keys = Promise.resolve();
  const send = (pressed, keysym) => void (keys = keys.then(() => onkey(pressed, keysym)).catch(reportError));

  function chord(...keysyms) {
    for (const keysym of keysyms) send(1, keysym);
    for (const keysym of keysyms.reverse()) send(0, keysym);
  }

  function clear() {
    field.value = PADDING;
    field.setSelectionRange(PADDING.length, PADDING.length);
  }

  function typeField() {
    const text = field.value.replaceAll(PADDING[0], "");
    const erased = PADDING.length - (field.value.length - text.length);
    if (!text && erased > 0) chord(BACKSPACE);
    for (const letter of text) {
      const point = letter.codePointAt(0);
      chord(CONTROLS[letter] ?? (point < 0x100 ? point : 0x01000000 | point));
    }
    clear();
  }

  // What is being composed shows here, and reaches the desktop when it is chosen.
  // Guacamole's keyboard must not see these events, or it would type the text too.
  field.addEventListener("compositionstart", () => element.classList.add("composing"));
  field.addEventListener("compositionend", (event) => {
    event.stopPropagation();
    element.classList.remove("composing");
    typeField();
  });
  field.addEventListener("input", (event) => {
    event.stopPropagation();
    if (!event.isComposing) typeField();
  });
  field.addEventListener("focus", clear);

  function listen(Guacamole) {
    const keyboard = new Guacamole.Keyboard(element);
    keyboard.onkeydown = (keysym) => {
      const { ctrl, alt, shift, meta } = keyboard.modifiers;
      const pastes = keysym === PASTE_KEYS.insert ? shift : (ctrl || meta) && !alt && [PASTE_KEYS.v, PASTE_KEYS.V].includes(keysym);
      if (pastes) keys = Promise.all([keys, new Promise((done) => setTimeout(done, PASTE_MS))]);
      if (ctrl && alt && shift) setTimeout(onleave);
      else send(1, keysym);
      return pastes;
    };
    keyboard.onkeyup = (keysym) => send(0, keysym);
    field.addEventListener("blur", () => keyboard.reset());
  }

  function toggleOnScreen() {
    field.inputMode = field.inputMode === "none" || atRest === "text" ? "text" : "none";
    field.blur();
  }

  return { element, field, listen, chord, toggleOnScreen, focus: () => field.focus({ preventScroll: true }) };
}
