// Numbers, times and names as people read them.

/** @type {(number: number) => string} */
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });

/** @type {(number: number) => string} */
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {(number: number, one: string, many?: string) => string} */
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @type {(text: string) => string} */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(name: string) => string} */
export const words = (name) => capitalised(name.toLowerCase().replaceAll("_", " "));

/** @type {(amount: number, units: [number, string][]) => string} */
function inLargestUnit(amount, units) {
  const [size, unit] = units.findLast(([size]) => amount >= size) ?? units[0];
  return `${Math.floor(Math.max(amount, 0) / size)} ${unit}`;
}

/** @type {(time: string) => string} */
export const age = (time) =>
  inLargestUnit((Date.now() - Date.parse(time)) / 1000, [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86400, "d"],
  ]);

/** @type {(size: number) => string} */
export const bytes = (size) =>
  inLargestUnit(size, [
    [1, "B"],
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
  ]);

/**
 * In the reader's zone, which it names, since a provider's dashboard may use another.
 * @type {(time: string) => string}
 */
export const moment = (time) =>
  new Date(time).toLocaleString("en", {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
    timeZoneName: "short",
  });

/** @type {(text: string) => string} */
export const withMoments = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, moment);

/** @type {(text: string) => unknown} */
export function parsed(text) {
  try {
    return JSON.parse(text, keepDigits);
  } catch {
    return undefined;
  }
}

/**
 * An amount or ID must be shown and sent with the digits it has: 10.10 is not 10.1 to a signature, and
 * a double rounds a 64-bit ID.
 * @type {(name: string, value: unknown, context?: { source?: string }) => unknown}
 */
function keepDigits(_name, value, context) {
  const differs = typeof value === "number" && context?.source && context.source !== String(value);
  return differs ? Reflect.get(JSON, "rawJSON")(context.source) : value;
}

/**
 * Lays JSON out by moving only its white space, and leaves any other text alone.
 * @type {(text: string) => string}
 */
export function indented(text) {
  if (parsed(text) === undefined) return text;
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}
