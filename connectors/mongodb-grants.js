// The least that Debezium needs: mongosh URL/shop mongodb-grants.js, with a password of your own.
// Its change stream is on the database, so it must be able to read all of that.
db.getSiblingDB("admin").createUser({
  user: "debezium",
  pwd: "change-me",
  roles: [{ role: "read", db: db.getName() }],
});
