// What a desktop's and a pool's facts mean to their user.

export const WAITING_FOR = {
  "no-gpu": "Every GPU is in use",
  maximum: "Every seat is taken",
  "over-quota": "The pool has used up its quota",
  "boot-failed": "Desktops are failing to start",
  paused: "The operators have paused new desktops",
  "cloud-outage": "The cloud is having trouble",
  "project-has-users": "The operators must mend this pool",
};

const STATES = {
  queued: ["Queued", "warn"],
  starting: ["Starting", "warn"],
  ready: ["Ready", "good"],
  stopped: ["Switched off"],
  broken: ["Not answering", "bad"],
  shelving: ["Asleep"],
  shelved: ["Asleep"],
  ended: ["Ended"],
};

const REASONS = {
  idle: "nobody was connected to it",
  "loan-ended": "its loan has run out",
  "left-queue": "nobody kept this page open while it waited in the queue",
  "pool-closed": "its pool has closed",
  revoked: "an operator took it back",
  vanished: "its server has disappeared",
};

const SLEPT_FOR = {
  "loan-ended": "Your loan has ended, so the desktop was put to sleep.",
  idle: "Nobody was connected to it for a while, so it was put to sleep.",
  "pool-closed": "Its pool is closing, so it was put to sleep.",
  maintenance: "Its host needed maintenance, so it was put to sleep.",
};

const isAsleep = ({ state, slept_for }) => state.startsWith("shelv") || Boolean(slept_for);

export function state(desktop) {
  if (desktop.hook === "failed") return ["Files not connected", "bad"];
  return STATES[isAsleep(desktop) ? "shelved" : desktop.state];
}

export const isUp = (desktop) => ["ready", "stopped", "broken"].includes(desktop.state);
export const releaseDestroys = (desktop) => desktop.kind === "floating" && isUp(desktop) && !desktop.delete_at;
// Only a loan whose end destroys the desktop goes on while it sleeps.
export const canExtend = (desktop) => desktop.extensions_left > 0 && (!isAsleep(desktop) || desktop.destroy_at_end);
export const canLeave = (desktop) => desktop.ended || (desktop.pool && !desktop.delete_at && !isAsleep(desktop));

// The name of the act that brings it back, if it needs one.
export function wake(desktop) {
  if (!desktop.pool || desktop.hook === "failed") return null;
  return isAsleep(desktop) ? "Wake it" : { stopped: "Switch it on", broken: "Restart it" }[desktop.state];
}

export function leave(desktop) {
  if (desktop.ended) return "Dismiss";
  if (desktop.place || !desktop.server_id) return "Leave the queue";
  return releaseDestroys(desktop) ? "Release" : "Put to sleep";
}

export function when(timestamp) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: today ? undefined : "medium" });
}

// A warning that came late puts the end off.
export const end = ({ ends_at, notice }) => when(notice?.reason === "loan-ended" && notice.action === "shelve" ? notice.at : ends_at);

export function keeps({ kind, discard_ephemeral }) {
  if (!kind) return "Your own server";
  if (kind !== "personal") return "Erased after use";
  return discard_ephemeral ? "Keeps your files, except on its scratch disk" : "Keeps your files";
}

export const counted = (count, unit) => `${count} ${unit}${count === 1 ? "" : "s"}`;

function span(minutes) {
  const [unit, each] = minutes >= 2880 ? ["day", 1440] : minutes >= 120 ? ["hour", 60] : ["minute", 1];
  return counted(Math.round(minutes / each), unit);
}

export const reason = ({ waiting_for }) => WAITING_FOR[waiting_for] ?? "No desktop can start just now";

function queueing(desktop) {
  const { place, waiting_for, wait_minutes } = desktop;
  const coming = desktop.server_id ? "Your desktop is about to wake" : "A desktop is being started for you";
  let outlook = wait_minutes ? `It may take about ${span(wait_minutes)}` : "It is not known how long it will take";
  if (waiting_for === "maximum" && wait_minutes) outlook += ", or less if someone finishes early";
  else if (["maximum", "no-gpu"].includes(waiting_for)) outlook = "How long it takes depends on when someone finishes";
  return `You are number ${place} in the queue. ${waiting_for ? reason(desktop) : coming}. ${outlook}. Keep this page open.`;
}

// Where the desktop `isOpen`, a button beside these words wakes it.
export function progress(desktop, { isOpen } = {}) {
  const opening = (does) => (isOpen ? "" : ` Opening it ${does}.`);
  if (desktop.ended) return `It is gone, because ${REASONS[desktop.ended]}.`;
  if (desktop.place) return queueing(desktop);
  if (desktop.hook === "running") return "Your files are being connected.";
  if (desktop.hook === "failed") {
    return "Your files could not be connected to this desktop. They are not lost. Try again, or go on without them.";
  }
  if (["queued", "starting"].includes(desktop.state)) {
    return `Your desktop is starting.${desktop.wait_minutes ? ` That takes up to about ${span(desktop.wait_minutes)}.` : ""}`;
  }
  if (!desktop.pool && desktop.state === "broken") return "It is in error, or on a network that we cannot reach.";
  if (!desktop.pool) return "You booted this server yourself; manage it through Nova.";
  if (desktop.state === "broken") return `Its display does not answer.${opening("restarts it")}`;
  if (isAsleep(desktop)) return `${SLEPT_FOR[desktop.slept_for] ?? "It is asleep."} Its files are kept.${opening("wakes it")}`;
  if (desktop.state === "stopped") return `It has been shut down. Its files are kept.${opening("switches it on")}`;
  const later = `and is destroyed after ${counted(desktop.keep_days, "day")} asleep`;
  const sleeps = `It goes to sleep after ${counted(desktop.idle_minutes, "minute")} disconnected`;
  const idle = desktop.idle_minutes ? `${sleeps}${desktop.kind === "personal" ? "" : `, ${later}`}.` : "";
  const then = desktop.destroy_at_end ? ` Then it sleeps, ${later}.` : "";
  if (desktop.ends_at) return `Yours until ${end(desktop)}.${then} ${idle}`;
  return idle || `Yours until you ${desktop.kind === "personal" ? "destroy" : "release"} it.`;
}

export function drawing({ renderer }) {
  return renderer === "software" ? "It draws in software, not on its GPU." : `It draws on ${renderer}.`;
}

export function warning({ notice }) {
  if (!notice) return null;
  if (notice.action === "move") {
    return `This desktop will be restarted or put to sleep at ${when(notice.at)}, for maintenance. Save your work. Its files are kept.`;
  }
  if (notice.action === "pause") return "This desktop is moving to another GPU, and may stand still for a while. Its programs stay open.";
  const destroys = notice.action === "destroy";
  const fate = destroys ? "destroyed, with all its files," : "put to sleep";
  const advice = destroys || notice.reason === "idle" ? "Open it to keep it." : "Save your work.";
  return `This desktop will be ${fate} at ${when(notice.at)}. ${advice}`;
}

export function availability(pool) {
  if (pool.closing) return ["Closing", "bad"];
  if (pool.ready) return [`${pool.ready} ready now`, "good"];
  if (pool.starting > pool.queued) return ["Starting one now", "warn"];
  if (pool.queued) return [`${pool.queued} in the queue`, "warn"];
  if (pool.waiting_for || pool.in_use >= pool.maximum) return ["You would queue", "warn"];
  return ["Starts on request"];
}

export const letsIn = (rule) => rule === "both" || rule === "in";
export const letsOut = (rule) => rule === "both" || rule === "out";

export function size(bytes) {
  if (bytes < 1000) return `${bytes} bytes`;
  const [unit, each] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, each]) => bytes >= each);
  return `${(bytes / each).toFixed(unit === "kB" ? 0 : 1)} ${unit}`;
}

const ENCODERS = {
  nvenc: "H.264 by NVENC",
  "va-api": "H.264 by VA-API",
  x264: "H.264 by x264",
  tight: "VNC",
  guacd: "guacd",
};

export function stats({ frames_per_s, bits_per_s, delay_ms, encoder }, { renderer }) {
  const rate = bits_per_s < 1e6 ? `${Math.round(bits_per_s / 1e3)} kbit/s` : `${(bits_per_s / 1e6).toFixed(1)} Mbit/s`;
  const drawn = renderer && (renderer === "software" ? "draws in software" : "draws on the GPU");
  const parts = [`${Math.round(frames_per_s)} fps`, rate, `${delay_ms} ms`, ENCODERS[encoder] ?? "H.264", drawn];
  return parts.filter(Boolean).join(" · ");
}

export const WITHOUT_FILES = "Your files are not connected. What you save here stays on this desktop alone.";
export const EVICTED = "This desktop keeps closing the connection. It may be open in another window.";
export const SILENT = "The connection has stalled. What you type may not arrive.";

// Why the gateway ended a connection for good, without the name of the part that did.
export function ending(message) {
  const why = message.replace(/^\w+: /, "").replace(/^it /, "this desktop ");
  return `${why[0].toUpperCase()}${why.slice(1)}.`;
}

export function noPath({ missing_client }) {
  if (missing_client) return `This desktop cannot be shown until an operator runs: ${missing_client}`;
  return "The gateway has no way to this desktop. Tell your operators.";
}
