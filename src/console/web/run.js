// One event and its runs: what may already have happened, what to do next, and the evidence.

import { get } from "./api.js";
import { actionButtons, wishFacts } from "./actions.js";
import { h } from "./dom.js";
import { count, moment, plural, withMoments, words } from "./format.js";
import {
  badge,
  block,
  card,
  code,
  empty,
  facts,
  gaps,
  heading,
  muted,
  notice,
  prose,
  runbook,
  since,
  stateBadge,
  toneOf,
} from "./parts.js";
import { runLink, stepName } from "./rows.js";
import { stepCard } from "./timeline.js";

/** @type {import("./live.js").Page} */
export async function runPage(query) {
  const id = query.get("id") ?? "";
  const shown = await get("events", { id });
  const missing = empty("search", "No such event or operation", [
    code(id),
    " has not been read yet, is past retention, or is not yours to see.",
  ]);
  return [
    gaps(shown),
    shown.events.length ? shown.events.map((event) => eventView(event, id)) : h("div", { class: "card" }, missing),
  ];
}

/** @type {(event: Api.Event, id: string) => import("./dom.js").Child} */
function eventView(event, id) {
  /**
   * What was corrected goes with its correction, or the page would say "cancelled" of a charge that was made.
   * @type {(operation: Api.Operation) => string}
   */
  const runOf = (operation) => {
    const correction = event.operations.find((it) => it.key === operation.corrected_by);
    return correction ? runOf(correction) : operation.run;
  };
  const runs = [...new Set(event.operations.map(runOf))].map((run) =>
    event.operations.filter((it) => runOf(it) === run),
  );
  /** @param {Api.Operation[]} run */
  const rank = (run) => (run.some((it) => it.key === id) ? 0 : run.some((it) => it.state === "held") ? 1 : 2);
  runs.sort((a, b) => rank(a) - rank(b));
  const lead = runs[0] && leadOf(runs[0]);
  return [
    heading(
      [event.type ?? "Event", lead && stateBadge(lead.state)],
      [event.record?.key && ["Key ", code(event.record.key), " · "], "Event ", code(event.event_id ?? "without an ID")],
    ),
    h(
      "div",
      { class: "run" },
      h(
        "div",
        { class: "stack" },
        !lead && notice("plain", words(event.standing), "No workflow ran for this event, so Oncebox called nothing."),
        runs.map((run) => [
          verdict(leadOf(run)),
          advice(leadOf(run).advice),
          run.map((operation) => stepCard(operation, operation === leadOf(run))),
        ]),
      ),
      h("div", { class: "stack" }, lead && caseCard(lead), behindCard(event), eventCard(event)),
    ),
  ];
}

/** The operation that says how a run stands. @param {Api.Operation[]} run */
function leadOf(run) {
  const current = run.filter((it) => !it.corrected_by);
  const first = (/** @type {string[]} */ ...states) => current.find((it) => states.includes(it.state));
  return (
    first("held") ??
    first("in_flight", "retrying", "uncertain", "awaiting", "waiting", "batched") ??
    first("pending") ??
    first("failed", "cancelled") ??
    current.findLast((it) => it.state === "succeeded") ??
    current[0] ??
    run[0]
  );
}

/** @param {Api.Operation} operation */
function verdict(operation) {
  const { state, happened, next, waits_for, blocked_by, awaits_second: wish } = operation;
  // Anything short of these takes the API's sentences to say truly.
  const outcome = operation.may_have_happened
    ? "may already have happened"
    : state === "succeeded"
      ? "happened"
      : `is ${words(state).toLowerCase()}`;
  const tone = operation.may_have_happened ? "warn" : state === "held" ? "info" : toneOf(state);
  const view = notice(
    tone,
    `${stepName(operation)} ${outcome}`,
    h("p", {}, prose(withMoments(happened.join(" ")))),
    waits_for &&
      state !== "held" &&
      h(
        "p",
        {},
        `It waits for ${withMoments(waits_for)}. `,
        blocked_by && runLink(blocked_by.key, "Open the one ahead"),
      ),
    next &&
      h(
        "p",
        {},
        h("strong", {}, "Next: "),
        prose(next.replace(happened[0], "").replace(" --accept-risk`", "`, accepting the risk")),
        " ",
        state === "held" && runbook(operation.runbook),
      ),
    wish && notice("plain", `${wish.actor} asks to ${wish.action}, and a second person must agree`, wishFacts(wish)),
    actionButtons(operation),
  );
  view.classList.add("verdict");
  // Its title changes, and a focused link in it should last.
  view.dataset.key = `run ${operation.run}`;
  return view;
}

/** @param {Api.Operation["advice"]} given */
const advice = (given) =>
  given &&
  h(
    "section",
    { class: "card advice" },
    h(
      "header",
      {},
      h("h2", {}, "Advice from a model", given.class && badge(words(given.class))),
      h("small", {}, given.model),
    ),
    h("div", { class: "inset" }, h("p", {}, given.summary), h("small", {}, "It may be wrong, and nothing acts on it.")),
  );

/** @param {Api.Operation} operation */
const caseCard = (operation) =>
  card(
    "Case",
    h(
      "div",
      { class: "inset" },
      facts([
        ["Owner", operation.owner ?? muted("Nobody")],
        ["Cause", operation.problem && code(operation.problem.code)],
        ["Held for", since(operation.held_at)],
        ["Target", operation.target],
      ]),
    ),
    runbook(operation.runbook),
  );

/** @param {Api.Event} event */
const behindCard = ({ waiting_behind, behind }) =>
  waiting_behind > 0 &&
  card(
    `${plural(waiting_behind, "event waits", "events wait")} behind it`,
    h(
      "div",
      { class: "inset" },
      behind.map((it) => h("div", { "data-key": it.key }, runLink(it.key, code(it.event_id ?? it.key)))),
      waiting_behind > behind.length && muted(`and ${count(waiting_behind - behind.length)} more`),
    ),
  );

/** @param {Api.Event} event */
const eventCard = ({ record, ...event }) =>
  card(
    "Event",
    h(
      "div",
      { class: "inset" },
      facts([
        ["Topic", event.topic],
        ["Position", `Partition ${event.partition}${event.offset === null ? "" : `, offset ${event.offset}`}`],
        ["Created", event.created_at && moment(event.created_at)],
        ["Duplicates", event.duplicates ? `${count(event.duplicates)}, with no effect` : "None seen"],
        ["Instance", event.owner],
      ]),
      record?.value && block(record.value),
      !!record?.headers.length &&
        h(
          "details",
          {},
          h("summary", {}, "Headers"),
          block(record.headers.map(([name, value]) => `${name}: ${value ?? ""}`).join("\n")),
        ),
    ),
    event.masked && badge("Partly masked"),
  );
