// An area chart of the last few minutes.

import { h, svg } from "./dom.js";
import { age, compact } from "./format.js";

/** @typedef {import("./pulse.js").Point} Point */

const LEAST_SPAN_MS = 10_000;

/** @type {(points: Point[], unit: string) => HTMLElement} */
export function chart(points, unit) {
  const now = points.at(-1)?.at ?? Date.now();
  const span = Math.max(now - (points[0]?.at ?? now), LEAST_SPAN_MS);
  const top = roundedUp(Math.max(1, ...points.map((point) => point.value ?? 0)));
  const shapes = stretches(points).flatMap((stretch) => {
    const xs = stretch.map(({ at }) => (100 - ((now - at) * 100) / span).toFixed(2));
    const line = stretch
      .map(({ value }, place) => `${xs[place]} ${(100 - (Number(value) * 100) / top).toFixed(2)}`)
      .join("L");
    return [
      svg("path", { class: "area", d: `M${xs[0]} 100L${line}V100z` }),
      svg("path", { class: "line", d: `M${line}h0` }),
    ];
  });
  const latest = points.at(-1)?.value;
  const label = latest == null ? "No reading yet" : `Now ${compact(latest)}${unit}`;
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": label },
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, compact(value), unit)),
    ),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      shapes,
    ),
    h(
      "div",
      { class: "span" },
      h("span", {}, age(new Date(Date.now() - span).toISOString()), " ago"),
      h("span", {}, "now"),
    ),
  );
}

/** To a number whose half is whole too. @param {number} value */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** The runs of points between gaps. @param {Point[]} points */
function stretches(points) {
  /** @type {Point[][]} */
  const all = [[]];
  for (const point of points) {
    if (point.value === null) all.push([]);
    else all[all.length - 1].push(point);
  }
  return all.filter((stretch) => stretch.length);
}
