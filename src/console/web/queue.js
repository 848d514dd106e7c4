// The exception queue: what is held, by owner, age and cause.

import { get } from "./api.js";
import { bars } from "./bars.js";
import { chooseBulk, openBulk } from "./bulk.js";
import { h } from "./dom.js";
import { plural, words } from "./format.js";
import { card, empty, gaps, heading, href, muted } from "./parts.js";
import { heldTable } from "./rows.js";
import { session } from "./session.js";

const PAGE_ROWS = 50;
const NOBODY = "-";
const FACETS = /** @type {const} */ (["owner", "code", "workflow", "target"]);
/** Where each of the API's bands of age begins. */
const AGES = [
  ["", "Any time"],
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["1d", "1 day"],
  ["7d", "7 days"],
];

/** @typedef {Record<string, string>} Filter */

/** @type {import("./live.js").Page} */
export async function queuePage(query) {
  /** @type {Filter} */
  const filter = Object.fromEntries(
    [...query].filter(([name, value]) => value && [...FACETS, "older_than"].includes(name)),
  );
  const after = query.get("after");
  const [queue, page] = await Promise.all([
    get("queue"),
    get("operations", { ...filter, state: "held", limit: PAGE_ROWS, after }),
  ]);
  const isFiltered = Object.keys(filter).length > 0;
  const bulk =
    session.mayAct &&
    page.operations.length > 0 &&
    h(
      "div",
      { class: "buttons" },
      h("button", { onclick: () => chooseBulk(filter) }, "Act on these…"),
      h("button", { class: "primary", onclick: () => openBulk("replay", filter) }, "Replay…"),
    );
  const rows = page.operations.length
    ? heldTable(page.operations)
    : isFiltered || after
      ? empty("search", "Nothing held matches", "It may have been resolved since.")
      : empty(
          "good",
          "Nothing is held",
          "When Oncebox cannot tell whether a call took effect, or a target refuses one, it waits here for a person.",
        );
  return [
    heading("Queue", "Held operations. Each keeps back its own key's later events, and no others."),
    gaps(queue, page),
    queue.total.held > 0 &&
      h(
        "div",
        { class: "facets filters" },
        card(
          "Owner",
          facet(queue, filter, "owner", (name) => (name === NOBODY ? "Nobody" : name)),
        ),
        card("Cause", facet(queue, filter, "code", words)),
        card(
          "Held for at least",
          bars(
            AGES.map(([older_than, label]) => ({
              label,
              value: heldIn(queue, { ...filter, older_than }),
              link: href("queue", { ...filter, older_than }),
              isChosen: !!older_than && filter.older_than === older_than,
            })),
          ),
        ),
      ),
    card(
      [
        `${plural(heldIn(queue, filter), "held operation")}`,
        isFiltered && [muted(Object.values(filter).join(" · ")), h("a", { href: href("queue") }, "Show all")],
      ],
      [rows, pager(filter, after, page.next)],
      bulk,
    ),
  ];
}

/** @type {(queue: Api.Queue, filter: Filter) => number} */
function heldIn(queue, filter) {
  const bands = queue.by_age
    .slice(
      Math.max(
        0,
        AGES.findIndex(([from]) => from === filter.older_than),
      ),
    )
    .map((band) => band.name);
  return queue.groups
    .filter(
      (group) =>
        bands.includes(group.age) && FACETS.every((name) => !filter[name] || filter[name] === (group[name] ?? NOBODY)),
    )
    .reduce((held, group) => held + group.sum.held, 0);
}

/**
 * Each choice counts what it would leave, given the other choices.
 * @type {(queue: Api.Queue, filter: Filter, by: "owner" | "code", label: (name: string) => string) => HTMLElement}
 */
function facet(queue, filter, by, label) {
  const names = queue[`by_${by}`].map((share) => share.name ?? NOBODY).sort();
  return bars(
    names.map((name) => {
      const isChosen = filter[by] === name;
      return {
        label: label(name),
        value: heldIn(queue, { ...filter, [by]: name }),
        isChosen,
        link: href("queue", { ...filter, [by]: isChosen ? null : name }),
      };
    }),
  );
}

/** @type {(filter: Filter, after: Api.Text, next: Api.Text) => import("./dom.js").Child} */
const pager = (filter, after, next) =>
  (after || next) &&
  h(
    "footer",
    {},
    after && h("a", { class: "button", "data-key": "first", href: href("queue", filter) }, "First page"),
    next && h("a", { class: "button", href: href("queue", { ...filter, after: next }) }, "Next page"),
  );
