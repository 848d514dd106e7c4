-- Run `call purge_outbox()` hourly, outside a transaction, as a role with select and delete on outbox.
-- `keep` must be longer than it takes you to run `oncebox verify`, and shorter than `retention.window`.
create or replace procedure purge_outbox(
    keep     interval default '7 days',
    slot     name     default 'outbox',     -- the connector's slot.name
    patience interval default '5 minutes',  -- over Connect's offset.flush.interval.ms
    batch    integer  default 5000
) language plpgsql as $$
declare
    cutoff   timestamptz := now() - keep;
    deadline timestamptz := now() + patience;
    written  pg_lsn      := pg_current_wal_lsn();
begin
    -- The slot moves once Kafka has the rows. Heartbeats move it while the outbox is quiet.
    while not exists (
        select from pg_replication_slots
        where slot_name = slot and database = current_database() and confirmed_flush_lsn >= written
    ) loop
        if clock_timestamp() >= deadline then
            raise 'Debezium has not caught up on the slot %, so nothing was purged', slot;
        end if;
        perform pg_sleep(0.2);
    end loop;
    -- Oldest first, by which `oncebox verify` tells a purge from a restore.
    loop
        delete from outbox
        where id = any (array(select id from outbox where created_at < cutoff order by created_at limit batch));
        exit when not found;
        commit;
    end loop;
end $$;
