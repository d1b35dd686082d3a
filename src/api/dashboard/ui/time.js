// Times, each with its zone.

export const LOCAL_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

// The server sends every later time as the last moment of that year.
const END_OF_9999 = Date.parse("9999-12-31T23:59:59.999Z");

const formats = new Map();

function formatFor(timeZone) {
  const two = "2-digit";
  try {
    return new Intl.DateTimeFormat("en", {
      timeZone, timeZoneName: "short", hourCycle: "h23",
      year: "numeric", month: two, day: two, hour: two, minute: two, second: two,
    });
  } catch {
    return formatFor("UTC"); // PostgreSQL knows some zones that a browser does not
  }
}

function partsOf(time, zone) {
  if (!formats.has(zone)) formats.set(zone, formatFor(zone));
  const parts = Object.fromEntries(
    formats.get(zone).formatToParts(new Date(time)).map(({ type, value }) => [type, value]));
  return {
    date: `${parts.year.padStart(4, "0")}-${parts.month}-${parts.day}`,
    clock: `${parts.hour}:${parts.minute}:${parts.second}`,
    zone: parts.timeZoneName,
  };
}

export const isAfter9999 = (time) => new Date(time) >= END_OF_9999;

/** As 2031-05-01 09:00:00 EDT, by default in the browser's zone. */
export function dateTime(time, zone) {
  if (Number.isNaN(new Date(time).getTime())) return String(time);
  if (isAfter9999(time)) return "after the year 9999";
  return Object.values(partsOf(time, zone)).join(" ");
}

/** As 09:00:00 EDT. */
export function clockTime(time) {
  const { clock, zone } = partsOf(time);
  return `${clock} ${zone}`;
}

/** As an input of the type datetime-local takes it. */
export function inputTime(time) {
  const { date, clock } = partsOf(time);
  return `${date}T${clock}`;
}
