// Times in the browser's zone. An instant is a number of milliseconds; a day need not have 24 hours.

export const MINUTE_MS = 60000;
export const HOUR_MS = 60 * MINUTE_MS;

export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");
export const forBroker = (instant) => new Date(instant).toISOString().replace(/\.\d+/, "");

export function withZone(instant) {
  const day = { weekday: "short", day: "numeric", month: "short" };
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" };
  return new Date(instant).toLocaleString([], { ...day, ...time });
}

// The broker's sentences give times in UTC.
export const localised = (text) => text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?Z/g, (time) => withZone(time));

// What the clock on the wall shows, as 2027-01-31T09:00. Two instants may share it.
export function wallClock(instant) {
  return new Date(instant - new Date(instant).getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}

export function midnight(daysAhead) {
  const now = new Date();
  return new Date(now.getFullYear(), now.getMonth(), now.getDate() + daysAhead).getTime();
}

export function thisHour() {
  const now = new Date();
  return now - now.getMinutes() * MINUTE_MS - (now % MINUTE_MS);
}
