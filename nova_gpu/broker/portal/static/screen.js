// The pointer and the size of a picture that the page draws itself.

const RESIZE_MS = 300;

// Calls `send` with Guacamole's state of the pointer. Returns the mouse.
export function followPointer(Guacamole, element, send) {
  const devices = [new Guacamole.Mouse(element), new Guacamole.Mouse.Touchscreen(element)];
  for (const device of devices) device.onEach(["mousedown", "mousemove", "mouseup"], ({ state }) => send(state));
  return devices[0];
}

// Calls `fit` whenever the screen's size changes, and `ask` once it has stayed so.
export function followSize(screen, fit, ask) {
  let timer;
  const watcher = new ResizeObserver(() => {
    fit();
    clearTimeout(timer);
    timer = setTimeout(() => ask(screen.clientWidth, screen.clientHeight), RESIZE_MS);
  });
  return {
    start: () => watcher.observe(screen),
    stop() {
      clearTimeout(timer);
      watcher.disconnect();
    },
  };
}

export const scaleToFit = (screen, width, height) => Math.min(screen.clientWidth / width, screen.clientHeight / height);
