-- The outbox table that postgres.json reads. The server needs wal_level=logical.
create table outbox (
    id            uuid primary key default gen_random_uuid(),  -- the event ID
    aggregatetype text not null,                               -- the topic: outbox.event.<aggregatetype>
    aggregateid   text not null,                               -- the Kafka key; its events keep their order
    type          text not null,                               -- the eventType header
    payload       jsonb,                                       -- no default: Debezium would send it in place of NULL
    created_at    timestamptz not null default now()           -- the createdAt header
);
create index on outbox (created_at);                           -- for the purge and `oncebox verify`
