// How the whole group is doing, and whether a person is needed.

import { get } from "./api.js";
import { bars } from "./bars.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { age, count, plural, words } from "./format.js";
import { card, gaps, heading, href, notice, prose, toneOf } from "./parts.js";
import { levels, rates, status as readStatus } from "./pulse.js";

/** An effect that was later undone still happened. @param {Api.Status} status */
const effects = (status) => status.operations.succeeded + status.operations.compensated;

/** @type {import("./live.js").Page} */
export async function overviewPage() {
  const [status, queue] = await Promise.all([readStatus(), get("queue")]);
  const instances = new Set(status.shards.flatMap((shard) => shard.owner ?? [])).size;
  const states = Object.entries(status.operations)
    .filter(([, value]) => value)
    .sort(([, a], [, b]) => b - a);
  return [
    heading(
      "Overview",
      `${plural(status.events, "event")} on ${plural(status.shards.length, "shard")} and ${plural(instances, "instance")}`,
    ),
    gaps(status, queue),
    troubles(status),
    need(queue),
    h(
      "div",
      { class: "tiles" },
      tile("good", "Effects", effects(status), chart(rates(effects), "/s")),
      tile(
        "info",
        "Duplicates prevented",
        status.duplicates,
        chart(
          rates((it) => it.duplicates),
          "/s",
        ),
      ),
      tile(
        "warn",
        "Held for a person",
        status.operations.held,
        chart(
          levels((it) => it.operations.held),
          "",
        ),
      ),
      tile(
        "plain",
        "Lag, in records",
        status.lag,
        chart(
          levels((it) => it.lag),
          "",
        ),
      ),
    ),
    h(
      "div",
      { class: "facets" },
      card(
        "Operations by state",
        bars(states.map(([state, value]) => ({ label: words(state), value, tone: toneOf(state) }))),
      ),
      card(
        "Held, by cause",
        shares(queue.by_code, (code) => [words(code ?? "other"), { code }]),
      ),
      card(
        "Held, by owner",
        shares(queue.by_owner, (owner) => [owner ?? "Nobody", { owner: owner ?? "-" }]),
      ),
    ),
  ];
}

/** @type {(tone: import("./parts.js").Tone, title: string, value: number, picture: Node) => HTMLElement} */
const tile = (tone, title, value, picture) =>
  h("section", { class: `card tile ${tone}` }, h("h2", {}, title), h("b", {}, count(value)), picture);

/** @type {(all: Api.Share[], describe: (name: Api.Text) => [string, import("./api.js").Query]) => HTMLElement} */
const shares = (all, describe) =>
  bars(
    all.map(({ name, sum }) => {
      const [label, filter] = describe(name);
      return { label, value: sum.held, tone: "warn", link: href("queue", filter) };
    }),
  );

/** @param {Api.Queue} queue */
function need({ total: { held, may_have_happened, oldest_at }, unreachable }) {
  if (!held)
    return (
      !unreachable.length &&
      notice("good", "Nothing needs a person", "Whatever Oncebox cannot settle by itself will show here.")
    );
  return notice(
    "warn",
    `${plural(held, "operation needs", "operations need")} a person`,
    `${may_have_happened ? count(may_have_happened) : "None"} may already have happened. `,
    oldest_at && `The oldest has waited ${age(oldest_at)}. `,
    h("a", { href: href("queue") }, "Open the queue"),
  );
}

/** @param {Api.Status} status */
function troubles(status) {
  /** @type {(state: string) => string[]} */
  const shards = (state) => status.shards.filter((it) => it.state === state).map((it) => `${it.topic}-${it.partition}`);
  /** @type {[import("./parts.js").Tone, string, string[], string][]} */
  const kinds = [
    ["bad", "stopped shard", shards("stopped"), "shards"],
    ["warn", "paused shard", shards("paused"), "shards"],
    ["warn", "paused target", status.targets.filter((it) => it.paused).map((it) => it.name), "targets"],
    ["warn", "paused workflow", status.paused_workflows, "targets"],
  ];
  return [
    kinds.map(
      ([tone, kind, names, page]) =>
        names.length > 0 && notice(tone, plural(names.length, kind), h("a", { href: href(page) }, names.join(", "))),
    ),
    Object.entries(status.refused_reloads).map(([instance, problem]) =>
      notice("warn", `${instance} refused its new config`, prose(problem.message)),
    ),
  ];
}
