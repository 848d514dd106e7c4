// Pausing and resuming a target, a workflow or a shard.

import { post } from "./api.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { gaps, since } from "./parts.js";
import { session } from "./session.js";

/** @type {(pause: Api.Pause | undefined) => import("./dom.js").Child} */
export const pauseText = (pause) => pause && [`By ${pause.actor}, `, since(pause.at, " ago"), `: ${pause.reason}`];

/** @type {(what: string, scope: object, isPaused: boolean) => import("./dom.js").Child} */
export function pauseButton(what, scope, isPaused) {
  const [verb, about] = isPaused
    ? ["Resume", "What has been waiting goes on at once. If the cause is still there, it may pause again."]
    : [
        "Pause",
        "Calls in flight finish, and nothing is lost. It stays paused, across restarts, until someone resumes it.",
      ];
  const onclick = () =>
    openDialog({
      title: `${verb} ${what}`,
      body: h("p", {}, about),
      button: verb,
      async submit(signature) {
        const answer = await post(verb.toLowerCase(), { ...scope, ...signature });
        return answer.unreachable.length
          ? [gaps(answer), h("p", {}, "Do it again once they answer.")]
          : `${verb}d ${what}.`;
      },
    });
  const isTheirs = !session.me.workflows || "workflow" in scope;
  return session.mayAct && isTheirs && h("button", { onclick, "aria-label": `${verb} ${what}` }, verb);
}
