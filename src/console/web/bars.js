// A short list of counts, each with a bar and a link.

import { h, svg } from "./dom.js";
import { compact } from "./format.js";
import { muted } from "./parts.js";

/** @typedef {{ label: string, value: number, link?: string, isChosen?: boolean, tone?: import("./parts.js").Tone }} Bar */

/** @param {Bar[]} all */
export function bars(all) {
  const most = Math.max(1, ...all.map((bar) => bar.value));
  return h(
    "div",
    { class: "bars" },
    !all.length && h("p", {}, muted("None")),
    all.map(({ label, value, link, isChosen, tone = "info" }) =>
      h(
        link ? "a" : "div",
        { href: link, class: tone, "data-key": `bar ${label}`, "aria-current": isChosen && "true" },
        h("span", {}, label),
        svg(
          "svg",
          { "aria-hidden": "true" },
          svg("rect", { width: `${value && Math.max(3, (value * 100) / most)}%`, height: 6, rx: 3 }),
        ),
        h("b", {}, compact(value)),
      ),
    ),
  );
}
