// Noticing a network that has dropped without a word. The gateway reports every two seconds.

const DOUBT_MS = 3000;
const LOST_MS = 15000;

// Once something has been heard, `ondoubt(isSilent)` tells of a silence and its end, and `onlost` of a long one.
export function watchSilence(ondoubt, onlost) {
  let timer, heardAt;
  let isSilent = false;

  function check() {
    const silentMs = performance.now() - heardAt;
    if (silentMs >= LOST_MS && isSilent) return onlost();
    if (silentMs >= DOUBT_MS) ondoubt((isSilent = true));
    // A page that was itself held up first gets the time to read what has arrived.
    timer = setTimeout(check, Math.max((isSilent ? LOST_MS : DOUBT_MS) - silentMs, isSilent ? 1000 : 0));
  }

  function stop() {
    clearTimeout(timer);
    timer = null;
    if (isSilent) ondoubt((isSilent = false));
  }

  function heard() {
    heardAt = performance.now();
    if (isSilent) stop();
    timer ??= setTimeout(check, DOUBT_MS);
  }

  return { heard, stop };
}
