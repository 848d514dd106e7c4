// What an event ID, an operation key, a Kafka key or a search field names.

import { get } from "./api.js";
import { h } from "./dom.js";
import { plural, words } from "./format.js";
import { card, code, empty, gaps, heading, muted, since, spanButtons } from "./parts.js";
import { runLink, stateTable } from "./rows.js";

const SPANS = [
  ["1h", "Hour"],
  ["24h", "Day"],
  ["7d", "Week"],
  ["", "All"],
];

/** @type {import("./live.js").Page} */
export async function searchPage(query) {
  const text = query.get("id") ?? "";
  const period = { since: query.get("since") ?? "", until: query.get("until") };
  const found = await get("search", { q: text, ...period });
  const summary = `${found.more ? "The first " : ""}${plural(found.events.length, "event")} for `;
  return [
    heading(
      "Search",
      [summary, code(text)],
      spanButtons(SPANS, period.until ? null : period.since, "search", { id: text }),
    ),
    gaps(found),
    !found.events.length &&
      h(
        "div",
        { class: "card" },
        empty(
          "search",
          "Nothing found",
          "The whole ID or key must match, or a search field as name=value. An event that has not been read yet, or is past retention, is not found.",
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
