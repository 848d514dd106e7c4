-- The least that Debezium and `oncebox verify` need. Run it in the outbox's database after mysql.sql, with passwords of your own.
create user debezium identified by 'change-me';
grant replication slave, replication client on *.* to debezium;
grant select on outbox to debezium;

create user oncebox_verify identified by 'change-me';
grant select on outbox to oncebox_verify;

-- Your application needs only: grant insert on outbox to ...;
