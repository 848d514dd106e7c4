// Targets and workflows, with their pauses.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, words } from "./format.js";
import { pauseButton, pauseText } from "./pauses.js";
import { badge, card, gaps, heading, href, muted, since, table, twoLines } from "./parts.js";
import { status as readStatus } from "./pulse.js";

/** @type {import("./live.js").Page} */
export async function targetsPage() {
  const [status, queue] = await Promise.all([readStatus(), get("queue")]);
  const known = [
    ...(status.workflows ?? []),
    ...status.paused_workflows,
    ...queue.by_workflow.flatMap((it) => it.name ?? []),
  ];
  const workflows = [...new Set(known)].map((name) => ({
    name,
    paused: status.paused_workflows.includes(name),
    verdict: "rejected",
  }));
  return [
    heading("Targets and workflows", "A pause spends no attempts and loses nothing. Other work goes on."),
    gaps(status, queue),
    card("Targets", pausable("target", status.targets, status, queue)),
    workflows.length > 0 && card("Workflows", pausable("workflow", workflows, status, queue)),
  ];
}

/** @type {(scope: "target" | "workflow", rows: Api.Target[], status: Api.Status, queue: Api.Queue) => HTMLElement} */
function pausable(scope, rows, status, queue) {
  /** @param {Api.Target} row */
  const held = (row) => queue[`by_${scope}`].find((share) => share.name === row.name)?.sum;
  /** @param {Api.Target} row */
  const why = (row) =>
    pauseText(status.pauses.find((pause) => pause.scope === scope && pause.name === row.name)) ??
    `By itself, after calls in a row were ${words(row.verdict ?? "failing").toLowerCase()}. It is tried now and then.`;
  /** @param {Api.Target} row */
  const running = (row) =>
    row.paused_tenants
      ? twoLines(badge("Running", "good"), `Tenants paused: ${count(row.paused_tenants)}`)
      : badge("Running", "good");
  /** @param {Api.Target} row */
  const atOnce = (row) =>
    row.max_concurrency ? `${count(row.concurrency ?? 0)} of ${count(row.max_concurrency)}` : muted("–");
  return table(
    rows.toSorted((a, b) => a.name.localeCompare(b.name)),
    (row) => `${scope} ${row.name}`,
    [
      [words(scope), (row) => h("strong", {}, row.name)],
      ["State", (row) => (row.paused ? twoLines(badge("Paused", "warn"), why(row)) : running(row))],
      ["Calls at once", atOnce, "number"],
      [
        "Held",
        (row) =>
          held(row) ? h("a", { href: href("queue", { [scope]: row.name }) }, count(held(row)?.held ?? 0)) : muted("0"),
        "number",
      ],
      ["Oldest", (row) => since(held(row)?.oldest_at), "number"],
      ["Actions", (row) => pauseButton(`${scope} ${row.name}`, { [scope]: row.name }, row.paused), "buttons"],
    ],
    "aligned",
  );
}
