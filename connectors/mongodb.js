// The outbox collection that mongodb.json reads: mongosh URL/shop mongodb.js. The server must be in a replica set.
db.createCollection("outbox", {
  validator: {
    $jsonSchema: {
      required: ["aggregatetype", "aggregateid", "type", "payload", "created_at"],
      properties: {
        _id: { bsonType: ["objectId", "string"] }, // the event ID
        aggregatetype: { bsonType: "string" },     // the topic: outbox.event.<aggregatetype>
        aggregateid: { bsonType: "string" },       // the Kafka key; its events keep their order
        type: { bsonType: "string" },              // the eventType header
        payload: { bsonType: "string" },           // JSON text, which arrives as it was written
        created_at: { bsonType: "date" },          // the createdAt header
      },
    },
  },
});
// For the purge. It is no TTL index, which would delete what Debezium has yet to read.
db.outbox.createIndex({ created_at: 1 });
