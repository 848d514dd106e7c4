// Shards, and the instances that own them.

import { bytes, count, plural } from "./format.js";
import { pauseButton, pauseText } from "./pauses.js";
import { card, code, empty, gaps, heading, muted, prose, stateBadge, table, twoLines } from "./parts.js";
import { status as readStatus } from "./pulse.js";

/** @type {(shard: Api.Shard) => string} */
export const shardName = (shard) => `${shard.topic}-${shard.partition}`;

/** @type {import("./live.js").Page} */
export async function shardsPage() {
  const status = await readStatus();
  const owners = [...new Set(status.shards.map((shard) => shard.owner))].sort();
  return [
    heading("Shards", "A shard is one partition of one topic, and one instance owns it at a time."),
    gaps(status),
    !owners.length &&
      card(
        "No shards",
        empty(
          "shards",
          "Nothing is being read yet",
          "A shard appears once a topic matches the config, or the first inbound event comes.",
        ),
      ),
    owners.map((owner) => {
      const shards = status.shards.filter((shard) => shard.owner === owner);
      return card(
        owner ? ["Instance", code(owner)] : "No owner",
        shardTable(shards, status),
        muted(plural(shards.length, "shard")),
      );
    }),
  ];
}

/** @type {(shards: Api.Shard[], status: Api.Status) => HTMLElement} */
function shardTable(shards, status) {
  /** @param {Api.Shard} shard */
  const pauseOf = (shard) => status.pauses.find((pause) => pause.scope === "shard" && pause.name === shardName(shard));
  /** @param {Api.Shard} shard */
  const detail = (shard) =>
    pauseText(pauseOf(shard)) ??
    (shard.problem
      ? [code(shard.problem.code), " ", prose(shard.problem.message)]
      : shard.replay && `Replayed ${count(shard.replay.read)} of ${count(shard.replay.total)}`);
  return table(shards, shardName, [
    ["Shard", (shard) => twoLines(shard.topic, `Partition ${shard.partition}`)],
    ["State", (shard) => twoLines(stateBadge(shard.state), detail(shard))],
    ["Position", (shard) => count(shard.position), "number"],
    ["Lag", (shard) => (shard.lag === null ? muted("Unknown") : count(shard.lag)), "number"],
    ["Parked", (shard) => bytes(shard.parked_bytes), "number"],
    ["Receipts", (shard) => count(shard.receipts), "number"],
    [
      "Actions",
      (shard) =>
        pauseButton(
          `shard ${shardName(shard)}`,
          { topic: shard.topic, partition: shard.partition },
          shard.state === "paused" || !!pauseOf(shard),
        ),
      "buttons",
    ],
  ]);
}
