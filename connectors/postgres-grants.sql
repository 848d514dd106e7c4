-- The least that Debezium and `oncebox verify` need. Run it as a superuser after postgres.sql, with passwords of your own.
-- In postgres.json, then set database.user, database.password and "publication.autocreate.mode": "disabled".
create role debezium login replication password 'change-me';
grant select on outbox to debezium;
-- Only inserts are published, so a purge never reaches Debezium.
create publication outbox for table outbox with (publish = 'insert');

create role oncebox_verify login password 'change-me';
grant select on outbox to oncebox_verify;

-- Your application needs only: grant insert on outbox to ...;
