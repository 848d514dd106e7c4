// The decisions that a person can make about one operation.

import { post } from "./api.js";
import { acknowledgement, field, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { words } from "./format.js";
import { code, facts, muted, notice, since } from "./parts.js";
import { stepName } from "./rows.js";
import { session } from "./session.js";
import { valuesEditor, valuesText } from "./values.js";

/** Each action's name on a button, and what it does. The first that fits is the one put forward. */
const ACTIONS = new Map([
  ["second", ["Agree and carry out", "Carries out what was asked, under both names."]],
  ["release", ["Release", "Ends its wait now, or the hold that a person put on it."]],
  [
    "confirm",
    ["Confirm it happened", "Records it as succeeded and sends nothing. Its run, and what waits behind it, go on."],
  ],
  ["approve", ["Approve", "Sends the request as it is shown, and no other."]],
  [
    "correct",
    [
      "Correct",
      "A new, linked operation takes its place, under a new key. For a model's answer, only the outputs change.",
    ],
  ],
  ["retry", ["Retry", "Sends the same key and bytes again. What was never sent is made afresh under today's config."]],
  [
    "replay",
    [
      "Replay",
      "After a config fix: sends what today's config makes of it, under a new key if that is another request.",
    ],
  ],
  ["reconcile", ["Look it up now", "Asks the target whether it happened."]],
  ["accept", ["Accept as new", "Runs it as a new event, under keys of its own."]],
  ["dismiss", ["Dismiss", "Closes the record without running it."]],
  ["reject", ["Reject", "Fails this step, and undoes the run's earlier ones."]],
  ["compensate", ["Compensate", "Gives up this step, and undoes the run's earlier ones."]],
  ["cancel", ["Cancel it", "Gives it up, with the rest of its run. Earlier steps stay done, and nothing is undone."]],
  ["hold", ["Hold", "Keeps it from being sent until a person decides."]],
  ["assign", ["Assign", "Gives the case to another person or team."]],
]);

/** @param {Api.Operation} operation */
export function actionButtons(operation) {
  const isOwnWish = operation.awaits_second?.actor === session.me.name;
  const fitting = [...ACTIONS].flatMap(([name, [label, about]]) => {
    const action = operation.actions.find((it) => it.action === name && !(name === "second" && isOwnWish));
    return action ? { action, label, about } : [];
  });
  // Where nothing is in doubt, "it happened" is the rare answer.
  const forward =
    operation.state === "held" &&
    fitting.find(({ action }) => action.action !== "confirm" || operation.may_have_happened);
  return (
    session.mayAct &&
    fitting.length > 0 &&
    h(
      "div",
      { class: "buttons", "data-key": `actions ${operation.revision}` },
      fitting
        .sort((a, b) => Number(b === forward) - Number(a === forward))
        .map((it) =>
          h("button", { class: it === forward && "primary", onclick: () => decide(operation, it) }, it.label),
        ),
    )
  );
}

/** @param {Api.Wish} wish */
export const wishFacts = (wish) =>
  facts([
    ["Reason", [wish.reason, " ", muted(since(wish.at, " ago"))]],
    ["Risk", wish.accept_risk && "It may repeat an effect."],
    ["Provider's ID", wish.provider_id && code(wish.provider_id)],
    ["Changes", valuesText(wish.fields)],
    ["Outputs", valuesText(wish.outputs)],
  ]);

/** @type {(operation: Api.Operation, choice: { action: Api.Action, label: string, about: string }) => void} */
function decide(operation, { action: { action, needs_accept_risk, needs_second }, label, about }) {
  const wish = action === "second" && operation.awaits_second;
  const isRisky = needs_accept_risk || (wish && wish.accept_risk) || false;
  const risk = h("input", { type: "checkbox", required: true });
  const [providerId, owner] = [h("input", { autocomplete: "off" }), h("input", { required: true })];
  const fields = valuesEditor("Fields that may be corrected", action === "correct" ? operation.correctable : {});
  const missing = Object.fromEntries(operation.missing_outputs.map((path) => [path, ""]));
  const outputs =
    action === "retry"
      ? valuesEditor("Outputs that earlier steps did not give", missing)
      : valuesEditor(
          "Outputs for later steps",
          ["confirm", "correct"].includes(action) ? operation.outputs : {},
          action === "confirm" ? "Add an output" : undefined,
        );
  openDialog({
    title: `${label}: ${stepName(operation)}`,
    button: needs_second && !wish ? "Ask a second person" : label,
    isRisky,
    body: [
      h("p", {}, about),
      wish && notice("plain", `${wish.actor} asks to ${wish.action}`, wishFacts(wish)),
      needs_second && !wish && notice("info", "It needs a second person", "Nothing is done until someone else agrees."),
      action === "confirm" &&
        field("Provider's ID", providerId, "Optional: what the provider calls it, such as a charge's ID."),
      action === "assign" && field("New owner", owner),
      fields.view,
      outputs.view,
      isRisky &&
        acknowledgement(
          risk,
          h("strong", {}, "It may already have happened. "),
          "I have checked at the target, and accept that this could repeat it.",
        ),
    ],
    async submit(signature) {
      /** @type {Api.Resolved} */
      const answer = await post(`operations/${encodeURIComponent(operation.key)}/resolve`, {
        action,
        ...signature,
        revision: operation.revision,
        accept_risk: risk.checked,
        provider_id: providerId.value.trim() || undefined,
        owner: owner.value.trim() || undefined,
        fields: fields.read(),
        outputs: outputs.read(),
      });
      if (answer.awaits_second) return "Recorded. It waits for a second person.";
      if (answer.finding) return `The lookup says: ${words(answer.finding).toLowerCase()}.`;
      return `Recorded. It is ${words(answer.state ?? "unchanged").toLowerCase()}.`;
    },
  });
}
