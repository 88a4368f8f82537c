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

export const state = (desktop) => STATES[desktop.state];

export const releaseDestroys = (desktop) =>
  desktop.kind === "floating" && ["ready", "stopped", "broken"].includes(desktop.state) && !desktop.delete_at;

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

export function progress(desktop) {
  if (desktop.ended) return `It is gone, because ${REASONS[desktop.ended]}.`;
  if (desktop.place) {
    const why = WAITING_FOR[desktop.waiting_for] ?? "Desktops are being started";
    return `You are number ${desktop.place} in the queue. ${why}. Keep this page open.`;
  }
  if (desktop.state === "starting") return "Your desktop is starting.";
  if (!desktop.pool && desktop.state === "broken") return "It is in error, or on a network that we cannot reach.";
  if (!desktop.pool) return "You booted this server yourself; manage it through Nova.";
  if (desktop.state === "broken") return "Its display does not answer. Opening it restarts it.";
  if (desktop.state.startsWith("shelv")) return "Its files are kept. Opening it wakes it.";
  const later = `and is destroyed after ${desktop.keep_days} days asleep`;
  const sleeps = `It goes to sleep after ${desktop.idle_minutes} minutes disconnected`;
  const idle = desktop.idle_minutes ? `${sleeps}${desktop.kind === "personal" ? "" : `, ${later}`}.` : "";
  const then = desktop.destroy_at_end ? ` Then it sleeps, ${later}.` : "";
  if (desktop.ends_at) return `Yours until ${when(desktop.ends_at)}.${then} ${idle}`;
  return idle || `Yours until you ${desktop.kind === "personal" ? "destroy" : "release"} it.`;
}

export function drawing({ renderer }) {
  return renderer === "software" ? "It draws in software, not on its GPU." : `It draws on ${renderer}.`;
}

export function warning({ notice }) {
  if (!notice) return null;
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

export const TAKEN_OVER = "This desktop has been opened in another window.";

export function noPath({ missing_client }) {
  if (missing_client) return `This desktop cannot be shown until an operator runs: ${missing_client}`;
  return "The gateway has no way to this desktop. Tell your operators.";
}
