// Signs in, and shows the page that the address names.

import { Refusal, get } from "./api.js";
import { decisionsPage } from "./decisions.js";
import { frame, markPage, markStatus } from "./frame.js";
import { main, show, stop } from "./live.js";
import { overviewPage } from "./overview.js";
import { empty } from "./parts.js";
import { startPulse, stopPulse } from "./pulse.js";
import { queuePage } from "./queue.js";
import { runPage } from "./run.js";
import { searchPage } from "./search.js";
import { session } from "./session.js";
import { shardsPage } from "./shards.js";
import { signInPage } from "./sign-in.js";
import { targetsPage } from "./targets.js";

/** @type {Map<string, import("./live.js").Page>} */
const PAGES = new Map(
  Object.entries({
    overview: overviewPage,
    queue: queuePage,
    run: runPage,
    search: searchPage,
    targets: targetsPage,
    shards: shardsPage,
    decisions: decisionsPage,
  }),
);
const noSuchPage = async () => empty("search", "No such page", "Choose one from the menu.");

let current = "";

function route() {
  if (!main.isConnected) return;
  const [, path, search] = /^#?\/?([^?]*)(.*)$/.exec(location.hash) ?? [];
  const [name, query] = [path || (session.seesGroup ? "overview" : "queue"), new URLSearchParams(search)];
  const page = `${name} ${query.get("id")}`;
  const isAnother = page !== current;
  document.querySelector("dialog")?.close();
  if (isAnother && current) main.focus({ preventScroll: true });
  if (isAnother || query.has("after")) scrollTo(0, 0);
  current = page;
  markPage(name);
  show(() => (PAGES.get(name) ?? noSuchPage)(query), isAnother);
}

/** @param {unknown} [error] */
function leave(error) {
  stop();
  stopPulse();
  current = "";
  document.body.replaceChildren(signInPage(enter, error));
  document.querySelector("input")?.focus();
}

async function enter() {
  try {
    session.me = await get("me");
    if (session.me.role === "submitter")
      throw new Refusal(
        "ROLE_REQUIRED",
        "This token may only submit events. The console needs a viewer's or an operator's.",
      );
  } catch (error) {
    const isFirstAsking = !session.token && error instanceof Refusal && error.code === "TOKEN_REQUIRED";
    if (!(error instanceof Refusal && error.code === "NO_ANSWER")) session.token = "";
    return leave(isFirstAsking ? undefined : error);
  }
  session.seesGroup =
    !session.me.workflows ||
    (await get("status").then(
      () => true,
      (error) => error.code !== "FORBIDDEN",
    ));
  document.body.replaceChildren(...frame(signOut));
  if (session.seesGroup) startPulse(markStatus);
  route();
}

function signOut() {
  sessionStorage.clear();
  leave();
}

addEventListener("hashchange", route);
addEventListener("signedout", () => {
  if (!main.isConnected) return;
  session.token = "";
  leave(new Refusal("SIGNED_OUT", "Oncebox no longer accepts this token."));
});
enter();
