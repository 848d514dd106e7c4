// Who decided what, and why, from the audit trail.

import { get } from "./api.js";
import { h } from "./dom.js";
import { capitalised, count, moment, words } from "./format.js";
import { badge, card, empty, gaps, heading, muted, spanButtons, table, twoLines } from "./parts.js";
import { runLink, stepName } from "./rows.js";
import { session } from "./session.js";

const MOST_ROWS = 200;
/** A long journal is read a part at each refresh. */
const PAGES_AT_ONCE = 3;
const SPANS = [
  ["1h", "Hour"],
  ["24h", "Day"],
  ["7d", "Week"],
];

/** What has been read so far, so that a refresh asks only for what is new. */
let trail = { of: "", cursor: "", rows: /** @type {Api.AuditRow[]} */ ([]) };

/** @type {import("./live.js").Page} */
export async function decisionsPage(query) {
  const since = query.get("since") ?? "24h";
  const of = `${since} ${session.me.name}`;
  const read = (trail = trail.of === of ? trail : { of, cursor: "", rows: [] });
  let page;
  for (let pages = 0; !page || (page.next && pages < PAGES_AT_ONCE); pages += 1) {
    page = await get("audit", { kind: "decision,note,act", since, cursor: read.cursor });
    const byId = new Map(
      [...read.rows, ...page.rows]
        .filter((row) => row.actor && row.what !== "advice")
        .map((row) => [identity(row), row]),
    );
    read.rows = [...byId.values()].sort((a, b) => b.at.localeCompare(a.at)).slice(0, MOST_ROWS);
    read.cursor = page.next ?? page.cursor;
  }
  const spans = spanButtons(SPANS, since, "decisions");
  return [
    heading("Decisions", `The latest ${count(MOST_ROWS)} at most. The command oncebox audit exports them all.`, spans),
    gaps(page),
    card(
      "Newest first",
      read.rows.length
        ? decisionTable(read.rows)
        : !page.next &&
            empty(
              "decisions",
              "No decisions in this time",
              "Each one is journaled with who made it and why, and shows here.",
            ),
      page.next && muted("Still reading the journal…"),
    ),
  ];
}

/** One pause is journaled in every shard, and shown once. @param {Api.AuditRow} row */
const identity = (row) => (row.key ? row.id : JSON.stringify([row.at.slice(0, -5), row.detail, row.actor, row.reason]));

/** @param {Api.AuditRow[]} rows */
const decisionTable = (rows) =>
  table(rows, identity, [
    [
      "Decision",
      (row) =>
        twoLines(
          [
            h("strong", {}, words(row.what ?? "")),
            " ",
            row.accepted_risk && badge("Accepted the risk", "warn"),
            " ",
            row.in_bulk && badge("In bulk"),
          ],
          moment(row.at),
        ),
    ],
    ["About", (row) => (row.key ? runLink(row.key, stepName(row)) : capitalised(row.detail ?? ""))],
    ["Who", (row) => twoLines(row.actor, row.second_person && `with ${row.second_person}`)],
    ["Why", (row) => row.reason],
  ]);
