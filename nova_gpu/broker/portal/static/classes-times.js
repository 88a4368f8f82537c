// Days and hours of a pool's own zone, as text such as 2027-01-12T09:00. The browser's zone has no part in them.

const DAY_MS = 86400000;

export const later = (date, days) => new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);
export const daysBetween = (first, last) => (Date.parse(last.slice(0, 10)) - Date.parse(first.slice(0, 10))) / DAY_MS;

export function dayName(time) {
  const parts = { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" };
  return new Date(time.slice(0, 10)).toLocaleDateString([], parts);
}

// With a `date`, only the part that lies on that day.
export function hours({ start, end }, date) {
  const from = date && start < date ? "00:00" : start.slice(11, 16);
  const to = date && end.slice(0, 10) > date ? "24:00" : end.slice(11, 16);
  return `${from}–${to}`;
}
