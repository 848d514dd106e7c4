-- Run `call purge_outbox(7, 'debezium', 300)` hourly, outside a transaction. Whoever creates it needs the process privilege.
-- `keep_days` must be longer than it takes you to run `oncebox verify`, and shorter than `retention.window`.
delimiter //
create procedure purge_outbox(keep_days int, debezium_user varchar(128), patience_seconds int)
begin
    declare cutoff datetime(6) default utc_timestamp(6) - interval keep_days day;
    declare deadline datetime(6) default utc_timestamp(6) + interval patience_seconds second;
    -- The server knows what it has sent to Debezium, though not what Debezium has written to Kafka.
    while not exists (
        select 1 from information_schema.processlist
        where cast(user as binary) = cast(debezium_user as binary)
          and command like 'Binlog Dump%' and state like '%has sent all binlog%'
    ) do
        if utc_timestamp(6) >= deadline then
            signal sqlstate '45000' set message_text = 'Debezium has not caught up on the binlog, so nothing was purged';
        end if;
        do sleep(0.2);
    end while;
    -- Oldest first, by which `oncebox verify` tells a purge from a restore.
    repeat
        delete from outbox where created_at < cutoff order by created_at limit 5000;
    until row_count() = 0 end repeat;
end //
delimiter ;
