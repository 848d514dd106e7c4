// The dialog in which every change is made. It always takes a reason, and a name where the API knows none.

import { Refusal } from "./api.js";
import { h, nodes } from "./dom.js";
import { main, refresh } from "./live.js";
import { failure, notice, prose } from "./parts.js";
import { session } from "./session.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{ reason: string, actor?: string }} Signature */

const TOAST_MS = 8000;
export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const line = h("p", {}, text);
  toasts.replaceChildren(line);
  setTimeout(() => line.remove(), TOAST_MS);
}

/** @type {(label: Child, control: HTMLElement, hint?: Child) => HTMLElement} */
export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @type {(control: HTMLInputElement, ...text: Child[]) => HTMLElement} */
export const acknowledgement = (control, ...text) =>
  h("label", { class: "acknowledge warn" }, control, h("span", {}, text));

/** @type {(title: string, attributes: import("./dom.js").Attributes, body: Child, button?: Child) => HTMLDialogElement} */
export function modal(title, attributes, body, button) {
  const onclose = () => {
    dialog.remove();
    if (main.isConnected) refresh();
  };
  const close = h("button", { type: "button", onclick: () => void dialog.close() }, "Close");
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { ...attributes, "aria-label": title, onclose },
    h("form", {}, h("h2", {}, title), body, h("footer", {}, close, button)),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.body
 * @param {string} options.button
 * @param {boolean} [options.isRisky]
 * @param {boolean} [options.isWide]
 * @param {(signature: Signature) => Promise<string | Child[]>} options.submit Gives a line that says what
 *   was done, or a report to show in place of the form.
 */
export function openDialog({ title, body, button, isRisky, isWide, submit }) {
  const reason = h("input", { required: true, pattern: ".*\\S.*", autocomplete: "off" });
  const name = h("input", { required: true, pattern: ".*\\S.*", value: session.actor, autocomplete: "name" });
  const go = h("button", { class: isRisky ? "danger" : "primary" }, button);
  const problem = h("div", { role: "alert" });
  const content = h(
    "div",
    { class: "content" },
    body,
    h(
      "div",
      { class: "signature" },
      field("Reason", reason, `Kept in the journal${session.me.name ? ` under the name ${session.me.name}` : ""}.`),
      !session.me.name && field("Your name", name),
    ),
  );
  const dialog = modal(title, { class: isWide && "wide", onsubmit }, [content, problem], go);

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (go.ariaBusy) return;
    // A disabled button would drop the focus.
    go.ariaBusy = "true";
    problem.replaceChildren();
    try {
      if (!session.me.name) session.actor = name.value.trim();
      const outcome = await submit({ reason: reason.value.trim(), actor: session.me.name ? undefined : session.actor });
      if (typeof outcome === "string") {
        toast(outcome);
        dialog.close();
      } else finish(outcome);
    } catch (error) {
      if (!dialog.open) toast(`${title}: ${error instanceof Error ? error.message : error}`);
      else if (error instanceof Refusal && error.code === "STALE") finish(stale(error));
      else problem.append(failure(error));
    }
    go.ariaBusy = null;
  }

  /** @param {Child} report */
  function finish(report) {
    content.replaceChildren(...nodes(report));
    content.role = "alert";
    go.remove();
    dialog.querySelector("button")?.focus();
  }

  return { dialog, go };
}

/** @param {Refusal} refusal */
const stale = (refusal) =>
  notice(
    "warn",
    "It changed after you looked, so nothing was done",
    h("p", {}, prose(refusal.message)),
    h("p", {}, "Someone else may have decided, or an answer may have come in. Close this to see how it stands now."),
  );
