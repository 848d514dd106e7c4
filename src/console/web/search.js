// What an event ID, an operation key or a Kafka key names.

import { get } from "./api.js";
import { h } from "./dom.js";
import { plural, words } from "./format.js";
import { card, code, empty, gaps, heading, muted, since } from "./parts.js";
import { runLink, stateTable } from "./rows.js";

/** @type {import("./live.js").Page} */
export async function searchPage(query) {
  const text = query.get("id") ?? "";
  const found = await get("search", { q: text });
  return [
    heading("Search", [`${found.more ? "The first " : ""}${plural(found.events.length, "event")} for `, code(text)]),
    gaps(found),
    !found.events.length &&
      h(
        "div",
        { class: "card" },
        empty(
          "search",
          "Nothing found",
          "The whole ID or key must match. An event that has not been read yet, or is past retention, is not found.",
        ),
      ),
    found.events.map((event) => {
      const rows = found.operations.filter((row) => event.keys.includes(row.key));
      return card(
        [event.type ?? "Event", event.event_id && runLink(event.event_id)],
        rows.length
          ? stateTable(rows)
          : h("p", { class: "inset" }, `${words(event.standing)}: no workflow ran for it.`),
        muted(`${event.topic} · `, since(event.changed_at, " ago")),
      );
    }),
  ];
}
