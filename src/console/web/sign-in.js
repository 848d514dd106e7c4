// Asks for a token.

import { field } from "./dialog.js";
import { h } from "./dom.js";
import { brand } from "./frame.js";
import { failure, muted } from "./parts.js";
import { session } from "./session.js";

/** @type {(enter: () => void, error: unknown) => HTMLElement} */
export function signInPage(enter, error) {
  // With no name, it could not reach a URL even if the form were sent.
  const token = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = token.value.trim();
    enter();
  };
  document.title = "Sign in · Oncebox";
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    brand(),
    h("div", {}, h("h1", {}, "Sign in"), muted("Your decisions are journaled under your token's name.")),
    error !== undefined && h("div", { role: "alert" }, failure(error)),
    field("Token", token, "It is kept in this tab only, until you close it."),
    h("button", { class: "primary" }, "Sign in"),
  );
}
