-- The outbox table that mysql.json reads, in the database `shop`.
-- The server needs a binlog, with binlog_format=ROW and binlog_row_image=FULL.
create table outbox (
    id            char(36) primary key,                                -- the event ID: a UUID from your application
    aggregatetype varchar(200) not null,                               -- the topic: outbox.event.<aggregatetype>
    aggregateid   varchar(255) not null,                               -- the Kafka key; its events keep their order
    type          varchar(255) not null,                               -- the eventType header
    payload       longtext check (json_valid(payload)),                -- text, so that the binlog and a snapshot spell it alike
    created_at    datetime(6) not null default (utc_timestamp(6)),     -- the createdAt header; Debezium reads a datetime as UTC
    index (created_at)                                                 -- for the purge and `oncebox verify`
) engine = InnoDB, character set = utf8mb4;
