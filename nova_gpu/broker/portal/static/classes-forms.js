// The forms that book, change and import classes. Each resolves to what it did, or to nothing.

import { call } from "./api.js";
import { dayName, daysBetween, hours, later } from "./classes-times.js";
import { ask, badge, button, h, table } from "./dom.js";
import { field, fillIn } from "./forms.js";

const MOST_BYTES = 1 << 20;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const TONES = { added: "good", changed: "warn", cancelled: "bad" };

const counted = (count) => `${count} ${count === 1 ? "class" : "classes"}`;
const seatsField = (label, value) => field(label, "seats", { type: "number", min: 1, required: true, value });

function tick(label, attributes = {}) {
  const box = h("input", { type: "checkbox", ...attributes });
  return { box, element: h("label.tick", {}, box, label) };
}

function classFields({ title, seats, date, from, to }) {
  return [
    field("Title", "title", { required: true, maxlength: 200, value: title }),
    h(".fields", {}, field("Day", "date", { type: "date", required: true, value: date }), seatsField("Seats", seats)),
    h(".fields", {}, field("From", "from", { type: "time", required: true, value: from }), field("To", "to", { type: "time", required: true, value: to })),
  ];
}

// `days` is how many midnights the class spans. One that ends at midnight spans one.
function times({ date, from, to }, days = 0) {
  return { start: `${date}T${from}`, end: `${later(date, days || (to === "00:00" ? 1 : 0))}T${to}` };
}

function repeatFields() {
  const often = h("select", {}, ["Never", "Every week", "Every other week"].map((text, value) => h("option", { value }, text)));
  const [until, breaks] = [field("Last day", "until", { type: "date", required: true }), h(".breaks")];
  const days = WEEKDAYS.map((name) => tick(name));
  function addBreak() {
    const number = breaks.children.length + 1;
    const first = field(`Break ${number} from`, "", { type: "date" });
    breaks.append(h(".fields", {}, first, field(`Break ${number} to`, "", { type: "date" })));
    first.control.focus();
  }
  const more = h(
    "fieldset.repeat",
    { hidden: true, disabled: true, "aria-label": "How it repeats" },
    h("fieldset.weekdays", {}, h("legend", {}, "On"), days.map(({ element }) => element)),
    until,
    breaks,
    button("Leave out a break, such as reading week", addBreak),
  );
  let isChosen = false;
  days.forEach(({ box }) => box.addEventListener("change", () => (isChosen = true)));
  often.addEventListener("change", () => (more.hidden = more.disabled = often.value === "0"));

  function follow(date) {
    if (!isChosen && date) days.forEach(({ box }, at) => (box.checked = (at + 1) % 7 === new Date(date).getUTCDay()));
  }
  function get() {
    if (more.disabled) return undefined;
    const chosen = WEEKDAYS.filter((_, at) => days[at].box.checked);
    if (!chosen.length) throw new Error("Choose the days on which it repeats.");
    const periods = [...breaks.children].map((row) => [...row.querySelectorAll("input")].map(({ value }) => value).filter(Boolean));
    const except = periods.map((dates) => dates.join("..")).filter(Boolean);
    return { until: until.control.value, days: chosen.join(","), every_weeks: Number(often.value), except };
  }
  return { elements: [h("label", {}, "Repeat", often), more], follow, get };
}

export async function book(pool, date) {
  let done;
  const repeat = repeatFields();
  const fields = h(".stack", {}, classFields({ date, from: "09:00", to: "11:00" }), repeat.elements);
  fields.addEventListener("change", ({ target }) => target.name === "date" && repeat.follow(target.value));
  repeat.follow(date);
  await fillIn("Book a class", fields, "Book", async (form) => {
    const body = { title: form.title, seats: form.seats, ...times(form), repeat: repeat.get() };
    const { bookings } = await call("POST", `/v1/pools/${pool.name}/bookings`, body);
    done = { text: `Booked ${counted(bookings.length)}.`, day: bookings[0].start.slice(0, 10) };
  });
  return done;
}

export async function change(pool, booking) {
  let done;
  const { title, seats, start, end } = booking;
  const first = { title, seats, date: start.slice(0, 10), from: start.slice(11, 16), to: end.slice(11, 16) };
  const series = tick("Also the later classes of this series");
  const path = () => `/v1/pools/${pool.name}/bookings/${booking.id}?series=${series.box.checked}`;
  async function cancel() {
    const which = `${title} on ${dayName(start)}${series.box.checked ? ", and all later classes of its series" : ""}`;
    if (!(await ask("Cancel this booking?", h("p", {}, `No desktops will be started for ${which}.`), "Cancel the booking", ".danger", "Keep it"))) return;
    await call("DELETE", path());
    done = { text: `Cancelled ${which}.` };
    fields.closest("dialog").close();
  }
  const origin = booking.calendar === null ? "" : " The next import of its calendar undoes a change made here.";
  const fields = h(
    ".stack",
    {},
    classFields(first),
    booking.series && series.element,
    h("p.quiet", {}, `Booked by ${booking.booked_by}.${origin}`),
    button("Cancel the booking…", cancel, { style: ".danger" }),
  );
  await fillIn("Change a booking", fields, "Save", async (form) => {
    const differs = (name) => form[name] !== first[name];
    const body = Object.fromEntries(["title", "seats"].filter(differs).map((name) => [name, form[name]]));
    const days = daysBetween(start, end);
    if (["date", "from", "to"].some(differs)) Object.assign(body, times(form, first.to <= first.from && form.to > form.from ? days - 1 : days));
    const { bookings } = await call("PATCH", path(), body);
    done = { text: `Changed ${counted(bookings.length)}.`, day: bookings[0].start.slice(0, 10) };
  });
  return done;
}

function inBase64(file) {
  if (file.size > MOST_BYTES) throw new Error("The file is over 1 MiB. Export fewer dates or details.");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("The file cannot be read. Choose it again."));
    reader.readAsDataURL(file);
  });
}

function summary({ bookings }) {
  const counts = ["added", "changed", "cancelled", "unchanged"].map((change) => [bookings.filter((each) => each.change === change).length, change]);
  return counts.filter(([count]) => count).map((pair) => pair.join(" ")).join(", ") || "no classes";
}

// Nothing is booked until its preview has been seen.
export async function importCalendar(pool) {
  let done;
  const file = field("Calendar file (.ics)", "", { type: "file", accept: ".ics,text/calendar", required: true });
  const replace = tick("Cancel what other files booked");
  const fields = [
    file,
    h(".fields", {}, seatsField("Seats for each class"), field("Last day (optional)", "until", { type: "date" })),
    h("p.quiet", {}, "An event with seats=12 in its title or description gets that many. Importing a calendar again updates its classes."),
    replace.element,
  ];
  await fillIn("Import a calendar", fields, "Preview", async (form) => {
    const body = { ...form, replace: replace.box.checked, calendar: await inBase64(file.control.files[0]) };
    const send = async (dry_run) => (await call("POST", `/v1/pools/${pool.name}/calendar`, { ...body, dry_run })).import;
    const preview = await send(true);
    const rows = preview.bookings.map((each) => [
      [h("strong", {}, each.title), h("br"), `${dayName(each.start)}, ${hours(each)}`],
      each.seats,
      badge(each.change, TONES[each.change]),
    ]);
    const notes = preview.notes.map((note) => h("p.notice", {}, note));
    const shown = h(".stack.preview", {}, h("p", {}, `Nothing has changed yet. The import's result would be: ${summary(preview)}.`), notes, rows.length > 0 && table(["Class", "Seats", "Change"], rows));
    if (!(await ask("Import these classes?", shown, rows.length > 0 && "Import"))) return;
    const imported = await send(false);
    const first = imported.bookings.find(({ change }) => change !== "unchanged");
    done = { text: `Imported: ${summary(imported)}.`, day: first?.start.slice(0, 10) };
  });
  return done;
}
