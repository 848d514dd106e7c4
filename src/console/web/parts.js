// What several pages are made of.

import { Refusal, queryText } from "./api.js";
import { h } from "./dom.js";
import { age, capitalised, indented, moment, words } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  succeeded: "good",
  running: "good",
  done: "good",
  held: "warn",
  uncertain: "warn",
  unknown: "warn",
  paused: "warn",
  failed: "bad",
  stopped: "bad",
  rejected: "bad",
  unauthorised: "bad",
  in_flight: "info",
  retrying: "info",
  awaiting: "info",
  waiting: "info",
  batched: "info",
};

/** @type {(state: string) => Tone} */
export const toneOf = (state) => TONES[state] ?? "plain";

/** @type {(page: string, query?: import("./api.js").Query) => string} */
export const href = (page, query = {}) => `#/${page}${queryText(query)}`;

/**
 * Links that set a page's `since`. Each span is a value and its label.
 * @type {(spans: string[][], chosen: string | null, page: string, query?: import("./api.js").Query) => HTMLElement[]}
 */
export const spanButtons = (spans, chosen, page, query) =>
  spans.map(([since, label]) =>
    h(
      "a",
      { class: "button", href: href(page, { ...query, since }), "aria-current": since === chosen && "true" },
      label,
    ),
  );

/** @type {(text: Child, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @type {(state: string) => HTMLElement} */
export const stateBadge = (state) => badge(words(state), toneOf(state));

/** @type {(...text: Child[]) => HTMLElement} */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** @type {(text: Child) => HTMLElement} */
export const code = (text) => h("code", {}, text);

/** @type {(first: Child, second: Child) => Child} */
export const twoLines = (first, second) => [h("div", {}, first), h("small", {}, second)];

/** @type {(text: string) => HTMLElement} */
export const block = (text) => h("pre", { tabindex: 0 }, indented(text));

/** @type {(time: string | null | undefined, suffix?: string) => Child} */
export const since = (time, suffix = "") =>
  time && h("time", { datetime: time, title: moment(time) }, age(time), suffix);

/** @type {(title: Child, about: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", {}, about)),
    h("div", { class: "buttons" }, actions),
  );

/** @type {(title: Child, body: Child, extra?: Child) => HTMLElement} */
export const card = (title, body, extra) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), extra), body);

/** @type {(tone: Tone, title: string, ...body: Child[]) => HTMLElement} */
export const notice = (tone, title, ...body) =>
  h(
    "div",
    { class: `notice ${tone}`, "data-key": title },
    icon(tone),
    h("div", {}, h("strong", {}, title), h("div", {}, body)),
  );

/** @type {(picture: import("./icons.js").Icon, title: string, text: Child) => HTMLElement} */
export const empty = (picture, title, text) =>
  h("div", { class: "empty" }, icon(picture), h("strong", {}, title), h("p", {}, text));

/** @type {(error: unknown) => HTMLElement} */
export const failure = (error) =>
  error instanceof Refusal
    ? notice("bad", words(error.code), prose(error.message))
    : notice("bad", "The console failed", String(error));

/** @type {(...answers: { unreachable: string[] }[]) => Child} */
export function gaps(...answers) {
  const missing = [...new Set(answers.flatMap((answer) => answer.unreachable))];
  return (
    missing.length > 0 &&
    notice(
      "warn",
      "Part of the group is unreachable",
      "What is shown leaves it out.",
      h(
        "ul",
        {},
        missing.map((text) => h("li", {}, text)),
      ),
    )
  );
}

/** Oncebox's messages put names between backticks. @type {(text: string) => Child} */
export const prose = (text) =>
  capitalised(text)
    .split("`")
    .map((part, place) => (place % 2 ? code(part) : part));

/** Only a web address becomes a link. @type {(url: string | null | undefined) => Child} */
export const runbook = (url) =>
  url &&
  (/^https?:\/\//i.test(url)
    ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Runbook", icon("away"))
    : url);

/** Pairs with nothing to say are left out. @type {(pairs: [string, Child][]) => HTMLElement} */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => (value || value === 0) && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * At phone width each row becomes a block, and each cell shows its column's title.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {[title: string, cell: (row: Row) => Child, style?: "number" | "buttons"][]} columns
 * @param {"aligned"} [style] For tables that stand above one another.
 */
export function table(rows, keyOf, columns, style) {
  return h(
    "table",
    { class: style },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columns.map(([title, , style]) =>
          h("th", { scope: "col", class: style && `of-${style}` }, h("span", {}, title)),
        ),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) =>
        h(
          "tr",
          { "data-key": keyOf(row) },
          columns.map(([title, cell, style]) =>
            h("td", { "data-title": title, class: style && `of-${style}` }, h("div", {}, cell(row))),
          ),
        ),
      ),
    ),
  );
}
