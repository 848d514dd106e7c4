// Run it hourly, as a user who may find and remove in the outbox:
//   OFFSETS=$(curl -s http://CONNECT:8083/connectors/outbox/offsets) mongosh URL/shop mongodb-purge.js
// KEEP_DAYS must be longer than it takes you to notice a loss, and shorter than `retention.window`.
const KEEP_DAYS = 7;
const BATCH = 5000;

// The server does not know how far Debezium has read, so days are counted back from the place that Connect has stored.
const offset = JSON.parse(process.env.OFFSETS || "{}").offsets?.[0]?.offset;
// A resume token starts with the byte 0x82 and the cluster time's seconds.
const token = Buffer.from(offset?.resume_token ?? "", "base64").toString("latin1").match(/82([0-9A-F]{8})/);
if (!token || offset.initsync) {
  throw new Error("Debezium has not finished its snapshot, or OFFSETS is not set, so nothing was purged");
}
const cutoff = new Date((parseInt(token[1], 16) - KEEP_DAYS * 86400) * 1000);

let ids;
do {
  const oldest = db.outbox.find({ created_at: { $lt: cutoff } }, { _id: 1 }).sort({ created_at: 1 }).limit(BATCH);
  ids = oldest.toArray().map((row) => row._id);
  db.outbox.deleteMany({ _id: { $in: ids } });
} while (ids.length === BATCH);
