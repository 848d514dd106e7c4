// Shows one page and keeps it fresh, without taking a row from under the pointer or the focus.

import { h, update } from "./dom.js";
import { failure } from "./parts.js";

const EVERY_MS = 3000;

/** @typedef {(query: URLSearchParams) => Promise<import("./dom.js").Child>} Page */

export const main = h("main", { tabindex: -1 });
/** Floats over the page, so that it moves nothing. */
export const staleness = h("div", { class: "staleness", role: "status" });

/** @type {() => Promise<import("./dom.js").Child>} */
let draw = async () => null;
/** Counts loads, so that only the latest is shown. */
let latest = 0;
let timer = 0;

/**
 * @param {typeof draw} page
 * @param {boolean} isAnother A change of filter keeps the page that is there until the new one has loaded.
 */
export function show(page, isAnother) {
  draw = page;
  if (isAnother)
    main.replaceChildren(
      h("div", { class: "loading", role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i")),
    );
  return load("asked");
}

export const refresh = () => load("asked");

export function stop() {
  latest += 1;
  clearTimeout(timer);
}

/** @param {"asked" | "timed"} cause */
async function load(cause) {
  stop();
  const mine = latest;
  if (cause === "asked" || !(document.hidden || document.querySelector("dialog"))) {
    const outcome = await draw().then(
      (page) => ({ page }),
      (error) => ({ error }),
    );
    if (mine !== latest) return;
    if ("page" in outcome) present(h("div", {}, outcome.page), cause);
    else if (cause === "timed") hold(`Not up to date. ${outcome.error.message}`, "Try again");
    else present(h("div", {}, failure(outcome.error), h("button", { onclick: refresh }, "Try again")), cause);
  }
  timer = window.setTimeout(load, EVERY_MS, "timed");
}

/** @type {(fresh: Element, cause: string) => void} */
function present(fresh, cause) {
  if (cause === "timed" && wouldDisturb(fresh)) return hold("This page has changed.", "Show changes");
  const hadFocus = main.contains(document.activeElement) || staleness.contains(document.activeElement);
  update(main, [...fresh.childNodes]);
  update(staleness, null);
  if (hadFocus && document.activeElement === document.body) main.focus({ preventScroll: true });
}

/** @type {(text: string, label: string) => void} */
const hold = (text, label) => update(staleness, h("p", {}, text, h("button", { onclick: refresh }, label)));

/** Whether the row or button under the pointer would move, or the focused one go. @param {Element} fresh */
function wouldDisturb(fresh) {
  /** @type {(root: Element, selector?: string) => (string | null)[]} */
  const keys = (root, selector = "") =>
    [...root.querySelectorAll(`[data-key]${selector}`)].map((it) => it.getAttribute("data-key"));
  const [before, after] = [keys(main), keys(fresh)];
  const isAiming = matchMedia("(hover: hover)").matches && main.querySelector(":is(tr, a, button):hover");
  const pointed = isAiming ? keys(main, ":hover").at(-1) : undefined;
  const above = pointed === undefined ? [] : before.slice(0, before.lastIndexOf(pointed) + 1);
  return (
    above.some((key, place) => key !== after[place]) || keys(main, ":focus-within").some((key) => !after.includes(key))
  );
}
