// A bulk action: first its preview, and then the action on exactly what the preview showed.

import { post } from "./api.js";
import { acknowledgement, field, modal, openDialog } from "./dialog.js";
import { h, nodes } from "./dom.js";
import { count, plural, words } from "./format.js";
import { badge, code, empty, failure, gaps, muted, notice, prose, table, twoLines } from "./parts.js";
import { stepName } from "./rows.js";
import { session } from "./session.js";

const PREVIEW_ROWS = 500;
/** About a second's work at the default rate, so that progress shows and closing stops it soon. */
const BATCH = 100;

/** @type {Record<string, string>} */
const BULK_ACTIONS = {
  replay: "After a fix: reads held records again, and sends rejected operations under today's config, in key order.",
  retry: "Sends each again, with the same key and bytes.",
  reconcile: "Looks each up at its target now.",
  confirm: "Records that each did happen, and sends nothing.",
  assign: "Gives each to another owner.",
  approve: "Sends the requests that wait for approval.",
  reject: "Refuses the requests that wait for approval, and undoes earlier steps.",
  cancel: "Gives each up, with the rest of its run. Earlier steps stay done.",
  compensate: "Gives each up, and undoes its run's earlier steps.",
  accept: "Runs conflicts and expired records as new events.",
  dismiss: "Closes held records without running them.",
  second: "Carries out what another person has asked for.",
};

/** @type {Record<string, string>} */
const COMES_TO = {
  redecode: "Read again",
  resend: "Same key and bytes",
  render: "First send",
  rerender: "New request, new key",
};
/** @type {Record<string, string>} */
const OUTCOMES = {
  done: "done",
  awaits_second: "waiting for a second person",
  stale: "changed since the preview",
  refused: "refused",
  unreached: "not reached",
};

/** @param {import("./api.js").Query} filter */
export function chooseBulk(filter) {
  const choices = Object.entries(BULK_ACTIONS).map(([action, about]) =>
    h(
      "button",
      { type: "button", onclick: () => (dialog.close(), openBulk(action, filter)) },
      h("strong", {}, words(action)),
      h("small", {}, about),
    ),
  );
  const dialog = modal(
    "Which action? You will see its preview first.",
    {},
    h("div", { class: "content choices" }, choices),
  );
}

/** @type {(action: string, filter: import("./api.js").Query) => void} */
export function openBulk(action, filter) {
  /** @type {Api.Prospect[]} */
  let rows = [];
  let latest = 0;
  const doubtful = h("input", { type: "checkbox", onchange: () => preview() });
  const risk = acknowledgement(
    doubtful,
    h("strong", {}, "Include those that may have happened. "),
    "I have checked them at the target, and accept the risk.",
  );
  const owner = h("input", { required: true, onchange: () => preview() });
  const shown = h("div", { class: "preview" });
  const scope = Object.entries(filter).map(([name, value]) => [" ", badge(`${words(name)}: ${value}`)]);
  const { dialog, go } = openDialog({
    title: `${words(action)} in bulk`,
    isWide: true,
    button: words(action),
    body: [h("p", {}, BULK_ACTIONS[action], scope), action === "assign" && field("New owner", owner), shown, risk],
    submit: apply,
  });
  const chosen = () => rows.flatMap((row) => row.handle ?? []);
  const common = () => ({ action, assign_to: owner.value.trim() || undefined });
  risk.hidden = true;
  preview();

  /** @param {string} [after] */
  async function preview(after) {
    const mine = ++latest;
    go.disabled = true;
    if (action === "assign" && !owner.value.trim())
      return shown.replaceChildren(muted("Name the owner to see the preview."));
    if (!rows.length) shown.replaceChildren(h("div", { class: "loading" }, h("i"), h("i")));
    try {
      /** @type {Api.Previewed} */
      const page = await post("bulk/preview", {
        ...common(),
        filter,
        include_doubtful: doubtful.checked,
        limit: PREVIEW_ROWS,
        after,
        actor: session.actor || undefined,
      });
      if (mine !== latest) return;
      rows = [...(after ? rows : []), ...page.operations];
      const more =
        page.next &&
        h(
          "button",
          { type: "button", onclick: () => preview(page.next ?? undefined) },
          "More match: add them to the preview",
        );
      shown.replaceChildren(...nodes([gaps(page), prospects(rows), more]));
      risk.hidden = !doubtful.checked && !rows.some((row) => row.left_out?.code === "RISK_NOT_ACCEPTED");
      go.textContent = `${words(action)} ${plural(chosen().length, "operation")}`;
      go.className = doubtful.checked ? "danger" : "primary";
      go.disabled = !chosen().length;
    } catch (error) {
      if (mine === latest) shown.replaceChildren(failure(error));
    }
  }

  /** @param {import("./dialog.js").Signature} signature */
  async function apply(signature) {
    const [handles, request] = [chosen(), { ...common(), ...signature }];
    /** @type {Api.ItemResult[]} */
    const results = [];
    doubtful.disabled = true;
    for (let start = 0; start < handles.length; start += BATCH) {
      if (!dialog.open) break;
      go.textContent = `${count(start)} of ${count(handles.length)}…`;
      try {
        results.push(...(await post("bulk", { ...request, handles: handles.slice(start, start + BATCH) })).results);
      } catch (error) {
        return [failure(error), report(results, handles.length)];
      }
    }
    return dialog.open
      ? report(results, handles.length)
      : `Stopped after ${count(results.length)} of ${count(handles.length)}.`;
  }
}

/** @param {Api.Prospect[]} rows */
function prospects(rows) {
  if (!rows.length) return empty("queue", "Nothing matches", "No operation here is one that this action is for.");
  const leftOut = rows.filter((row) => !row.handle).length;
  return [
    h(
      "p",
      { role: "status" },
      h("strong", {}, `Preview: ${count(rows.length - leftOut)} will be acted on`),
      leftOut > 0 && `, and ${count(leftOut)} left out`,
      ". Nothing has changed yet.",
      rows.some((row) => row.awaits_second) && " A second person must carry this out.",
    ),
    h(
      "div",
      { class: "card rows", tabindex: 0 },
      table(rows, (row) => row.cursor, [
        ["Operation", (row) => twoLines(stepName(row), code(row.key))],
        ["Last confirmed", (row) => row.last_confirmed_step ?? muted("No step")],
        ["Known result", (row) => row.known_result],
        [
          "Risk",
          (row) =>
            row.doubtful ? twoLines(badge("May have happened", "warn"), row.risk) : (row.risk ?? muted("None")),
        ],
        [
          "Comes to",
          (row) =>
            row.left_out
              ? twoLines(badge("Left out"), words(row.left_out.code))
              : (COMES_TO[row.comes_to ?? ""] ?? words(row.comes_to ?? "")),
        ],
      ]),
    ),
  ];
}

/** @type {(results: Api.ItemResult[], total: number) => import("./dom.js").Child[]} */
function report(results, total) {
  const tally = Object.entries(OUTCOMES).flatMap(([outcome, text]) => {
    const { length } = results.filter((result) => result.outcome === outcome);
    return length ? `${count(length)} ${text}` : [];
  });
  const left = results.filter((result) => result.problem);
  return [
    notice(
      left.length || results.length < total ? "warn" : "good",
      `${tally.join(", ") || "None known to be done"}, of ${plural(total, "operation")}`,
      "Calls follow in key order. Whatever fails again comes back to the queue.",
    ),
    left.length > 0 &&
      h(
        "div",
        { class: "card" },
        table(left, (result) => result.key, [
          ["Left alone", (result) => code(result.key)],
          ["Why", (result) => prose(result.problem?.message ?? "")],
        ]),
      ),
  ];
}
