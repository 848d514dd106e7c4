// Operations in a table.

import { h } from "./dom.js";
import { words } from "./format.js";
import { badge, code, href, muted, since, stateBadge, table, twoLines } from "./parts.js";

/** No request of its own is in doubt, and yet its effect may be there. */
const UNCLEAR = ["BEFORE_HORIZON", "CONFLICT", "IDENTITY_CONFLICT", "LOOKUP_FAILED", "CONFIRMATION_OVERDUE"];

/** @type {(operation: { workflow: Api.Text, step: Api.Text }) => string} */
export const stepName = ({ workflow, step }) => (workflow ? `${workflow} › ${step}` : "Record");

/** @type {(key: string, text?: import("./dom.js").Child) => HTMLElement} */
export const runLink = (key, text = code(key)) => h("a", { href: href("run", { id: key }) }, text);

/** @type {(rows: Api.Row[]) => HTMLElement} */
export const heldTable = (rows) =>
  table(rows, (row) => row.key, [
    ["Operation", (row) => twoLines(runLink(row.key, stepName(row)), code(row.event_id ?? row.key))],
    ["Cause", (row) => words(row.code ?? "")],
    [
      "Did it happen?",
      (row) =>
        row.may_have_happened
          ? badge("It may have", "warn")
          : UNCLEAR.includes(row.code ?? "")
            ? badge("Check first")
            : muted("No"),
    ],
    ["Owner", (row) => row.owner ?? muted("Nobody")],
    ["Attempts", (row) => row.attempts, "number"],
    ["Held for", (row) => since(row.held_at), "number"],
  ]);

/** @type {(rows: Api.Row[]) => HTMLElement} */
export const stateTable = (rows) =>
  table(
    rows,
    (row) => row.key,
    [
      ["Operation", (row) => twoLines(runLink(row.key, stepName(row)), code(row.key))],
      ["State", (row) => [stateBadge(row.state), " ", row.may_have_happened && badge("May have happened", "warn")]],
      ["Cause", (row) => words(row.code ?? "")],
      ["Target", (row) => row.target],
      ["Attempts", (row) => row.attempts, "number"],
    ],
    "aligned",
  );
