// Polls the group's status for as long as the tab is open, which gives the charts their history.

import { get } from "./api.js";

const EVERY_MS = 2000;
export const WINDOW_MS = 5 * 60_000;

/** @typedef {{ at: number, status: Api.Status }} Sample */

/** @type {Sample[]} */
export const samples = [];
let timer = 0;

/** @param {(status: Api.Status | null) => void} report Told null when there is no answer. */
export function startPulse(report) {
  let isWaiting = false;
  const beat = async () => {
    if (isWaiting) return;
    isWaiting = true;
    report(await status().catch(() => null));
    isWaiting = false;
  };
  stopPulse();
  timer = window.setInterval(beat, EVERY_MS);
  beat();
}

export function stopPulse() {
  clearInterval(timer);
  samples.length = 0;
}

export async function status() {
  const [status, at] = [await get("status"), Date.now()];
  // A rate over a few milliseconds would be noise.
  if (at - (samples.at(-1)?.at ?? 0) > EVERY_MS / 2) samples.push({ at, status });
  while (samples[0].at < at - WINDOW_MS) samples.shift();
  return status;
}

/** @typedef {{ at: number, value: number | null }} Point */

/**
 * Counts from part of the group would look like a fall and then a burst, so they leave a gap.
 * @type {(read: (status: Api.Status) => number) => Point[]}
 */
export const levels = (read) =>
  samples.map(({ at, status }) => ({ at, value: status.unreachable.length ? null : read(status) }));

/** Per second. @type {typeof levels} */
export const rates = (read) =>
  levels(read).flatMap(({ at, value }, place, all) => {
    const last = all[place - 1];
    if (!last) return [];
    const isKnown = value !== null && last.value !== null && value >= last.value;
    return { at, value: isKnown ? ((value - Number(last.value)) * 1000) / (at - last.at) : null };
  });
