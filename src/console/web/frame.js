// What surrounds every page: the menu, the search box, and who is signed in.

import { toasts } from "./dialog.js";
import { h, update } from "./dom.js";
import { compact, words } from "./format.js";
import { icon } from "./icons.js";
import { main, staleness } from "./live.js";
import { badge, href, muted } from "./parts.js";
import { session } from "./session.js";

const MENU = /** @type {const} */ (["overview", "queue", "targets", "shards", "decisions"]);
const SEARCH = "Event ID, key or field=value";

const [deployment, held, connection] = [h("small"), h("span", { class: "count" }), h("span", { role: "status" })];
const links = MENU.map((page) => h("a", { href: href(page) }, icon(page), words(page), page === "queue" && held));
const search = h("input", {
  type: "search",
  placeholder: SEARCH,
  "aria-label": SEARCH,
  "aria-keyshortcuts": "/",
  autocomplete: "off",
  spellcheck: "false",
});
const root = document.documentElement;

/** @type {(...more: Node[]) => HTMLElement} */
export const brand = (...more) =>
  h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "Oncebox", more);

/** @param {() => void} signOut */
export function frame(signOut) {
  const { name, role } = session.me;
  for (const part of [deployment, held, connection]) update(part, null);
  const menu = links.filter((_, place) => session.seesGroup || ["queue", "decisions"].includes(MENU[place]));
  return [
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the page"),
    h(
      "div",
      { class: "frame" },
      h("aside", { class: "side" }, h("div", {}, brand(deployment), h("nav", { "aria-label": "Pages" }, menu))),
      h(
        "header",
        { class: "top" },
        h("form", { role: "search", onsubmit: find }, icon("search"), search, h("kbd", { "aria-hidden": "true" }, "/")),
        connection,
        h(
          "button",
          { class: "quiet", "aria-label": "Switch between light and dark", onclick: switchTheme },
          icon("theme"),
        ),
        name && h("span", { class: "who" }, name, muted(` · ${role}`)),
        session.token && h("button", { class: "quiet", onclick: signOut }, "Sign out"),
      ),
      main,
    ),
    h("div", { class: "floating" }, staleness, toasts),
  ];
}

/** @param {string} name */
export function markPage(name) {
  links.forEach((link, place) => (link.ariaCurrent = MENU[place] === name ? "page" : null));
  document.title = `${words(name)} · Oncebox`;
}

/** @param {Api.Status | null} status */
export function markStatus(status) {
  update(
    connection,
    !status
      ? badge("No answer", "bad")
      : status.unreachable.length
        ? badge("Partly unreachable", "warn")
        : badge("Live", "good"),
  );
  if (!status) return;
  update(deployment, status.name);
  update(held, status.operations.held > 0 && badge(compact(status.operations.held), "warn"));
}

/** @param {SubmitEvent} event */
function find(event) {
  event.preventDefault();
  if (search.value.trim()) location.hash = href("search", { id: search.value.trim() });
}

function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("oncebox.theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

root.dataset.theme = localStorage.getItem("oncebox.theme") ?? "";

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target === search) main.focus({ preventScroll: true });
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, dialog");
  if (event.key !== "/" || isTyping || event.metaKey) return;
  event.preventDefault();
  search.focus();
  search.select();
});
