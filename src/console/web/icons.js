// Line icons on a grid of 24.

import { svg } from "./dom.js";

const CIRCLE = "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0";
const PATHS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  queue: "M3 13h5l2 3h4l2-3h5M3 13l3-8h12l3 8v6H3z",
  targets: `${CIRCLE}M16 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0`,
  shards: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  decisions: "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  person: "M16 8a4 4 0 1 1-8 0 4 4 0 0 1 8 0M5 20a7 6 0 0 1 14 0",
  good: `${CIRCLE}M8 12.5l3 3 5-6`,
  warn: "M12 4 2.5 20h19zM12 10v4M12 17h.01",
  bad: `${CIRCLE}M9 9l6 6M15 9l-6 6`,
  info: `${CIRCLE}M12 11v5M12 8h.01`,
  plain: `${CIRCLE}M12 7v5l3 2`,
  away: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @type {(name: Icon) => SVGElement} */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
