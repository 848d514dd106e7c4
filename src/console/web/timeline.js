// One operation: its request, and all that followed, in order.

import { actionButtons } from "./actions.js";
import { h } from "./dom.js";
import { capitalised, count, indented, moment, words } from "./format.js";
import { icon } from "./icons.js";
import { badge, block, card, code, facts, muted, prose, stateBadge, toneOf } from "./parts.js";
import { runLink, stepName } from "./rows.js";
import { valuesText } from "./values.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{ at: string, tone: import("./parts.js").Tone, byPerson?: boolean, title: Child, body?: Child }} Moment */

/** @type {Record<string, string>} */
const VERDICTS = {
  done: "accepted",
  not_executed: "not carried out",
  rejected: "rejected",
  unauthorised: "credentials refused",
  unknown: "outcome unknown",
};
/** @type {Record<string, string>} */
const DEEDS = {
  confirm: "confirmed that it happened",
  retry: "retried it",
  cancel: "cancelled it",
  accept: "accepted it as new",
  dismiss: "dismissed it",
  approve: "approved it",
  reject: "rejected it",
  compensate: "had its run undone",
  correct: "corrected it",
  hold: "held it",
  release: "released it",
  assign: "assigned it to",
  reconcile: "asked for a lookup",
  request: "asked a second person to",
};

/** @type {(operation: Api.Operation, isLead: boolean) => HTMLElement} */
export function stepCard(operation, isLead) {
  const { request, corrects, corrected_by } = operation;
  const requestText =
    request &&
    [
      `${request.method} ${request.path}`,
      ...request.headers.map((header) => header.join(": ")),
      "",
      indented(request.body),
    ]
      .join("\n")
      .trimEnd();
  const all = moments(operation).sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  const view = card(
    [stepName(operation), stateBadge(operation.state)],
    [
      h(
        "div",
        { class: "inset" },
        facts([
          ["Operation key", code(operation.key)],
          ["Provider's ID", operation.provider_id && code(operation.provider_id)],
          ["Outputs", valuesText(operation.outputs)],
          ["Corrects", corrects && runLink(corrects)],
          ["Changed", valuesText(operation.corrected_fields)],
          ["Corrected by", corrected_by && runLink(corrected_by)],
        ]),
        requestText &&
          h("details", { open: isLead && operation.state === "held" }, h("summary", {}, "Request"), block(requestText)),
        !isLead && actionButtons(operation),
      ),
      all.length > 0 &&
        h(
          "ol",
          { class: "timeline" },
          all.map(({ at, tone, byPerson, title, body }) =>
            h(
              "li",
              { class: tone },
              icon(byPerson ? "person" : tone),
              h(
                "div",
                {},
                h("header", {}, h("h3", {}, title), h("small", {}, h("time", { datetime: at }, moment(at)))),
                body,
              ),
            ),
          ),
        ),
    ],
    operation.target && muted(`to ${operation.target}`),
  );
  view.dataset.key = operation.key;
  return view;
}

/** @type {(operation: Api.Operation) => Moment[]} */
function moments({ history, lookup, confirmation, decisions, notes, held_at, problem }) {
  /** @type {(Moment | null | "")[]} */
  const all = [
    ...history.map(attemptMoment),
    lookup && {
      at: lookup.at,
      tone: lookup.finding === "found" ? "good" : "plain",
      title: `Lookup: ${words(lookup.finding).toLowerCase()}`,
      body: lookup.cause,
    },
    confirmation && {
      at: confirmation.at,
      tone: confirmation.succeeded ? "good" : "bad",
      title: `The webhook ${confirmation.webhook} says that it ${confirmation.succeeded ? "succeeded" : "failed"}`,
    },
    ...notes.map((note) => deed(note, [DEEDS[note.kind] ?? note.kind, note.detail && ` ${note.detail}`])),
    ...decisions.map((decision) =>
      deed(decision, [
        DEEDS[decision.action] ?? decision.action,
        [
          decision.accepted_risk && badge("Accepted the risk", "warn"),
          decision.in_bulk && badge("In bulk"),
          decision.seconder && badge(`With ${decision.seconder}`),
        ].map((it) => [" ", it]),
      ]),
    ),
    held_at && {
      at: held_at,
      tone: "plain",
      title: "Held for a person",
      body: problem && muted(prose(problem.message)),
    },
  ];
  return all.flatMap((it) => it || []);
}

/** @type {(attempt: Api.Attempt) => Moment} */
function attemptMoment({ number, at, verdict, status, took_ms, cause, response }) {
  const detail = [status && `Status ${status}`, cause, took_ms !== null && `${count(took_ms)} ms`]
    .filter(Boolean)
    .join(" · ");
  return {
    at,
    tone: toneOf(verdict ?? "in_flight"),
    title: `Attempt ${number}: ${verdict ? (VERDICTS[verdict] ?? verdict) : "in flight"}`,
    body: [muted(capitalised(detail)), response && block(response)],
  };
}

/** @type {(signed: Api.Signed, what: Child) => Moment} */
const deed = ({ actor, reason, at }, what) => ({
  at,
  tone: "info",
  byPerson: true,
  title: [actor, " ", what],
  body: h("blockquote", {}, reason),
});
