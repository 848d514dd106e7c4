//! What stops a shard, and the command that an operator then runs. Each command takes the same steps as in
//! `crate::migrate`, with the I/O in memory.

use std::ops::Range;

use super::{
    host::MemoryHost,
    run::{Run, Seen},
};
use crate::{
    engine::{
        Engine,
        commands::{Command, RecordAction},
        memory::MemoryJournal,
        migrate::{
            self, Doubted, Gap, Host, NewPosition, OldShard, PositionMove, Recovery, Salvage, Survey, Topic,
            Witness,
        },
    },
    model::{AdminAction, Code, Fault, RecordLocation, ShardId},
};

impl Run {
    pub fn incident(&mut self) -> Result<(), Fault> {
        self.engines.clear();
        let shard = self.random.choice(self.host.shards_of(&self.topic)).expect("there is one");
        match self.random.u8(..9) {
            0 => self.drop_oldest_records(&shard),
            1 => self.move_position(&shard),
            2 => self.recreate_partition(&shard),
            3 | 4 => self.change_layout(Seen::MorePartitions),
            5 => self.change_layout(Seen::NewRoute),
            6 if !self.quotes_keys => self.change_layout(Seen::NewKeyEncoding),
            6 | 7 => self.lose_journals(Seen::JournalTailLost, vec![shard]),
            _ => self.lose_journals(Seen::Failover, self.host.shards_of(&self.topic)),
        }
    }

    fn begin_incident(&mut self, kind: Seen) {
        self.trace(format_args!("! {kind:?}"));
        self.incidents.push(kind);
    }

    /// Kafka's retention overtakes the shard: `repair accept-gap`.
    fn drop_oldest_records(&mut self, shard: &ShardId) -> Result<(), Fault> {
        self.begin_incident(Seen::GapWithUnreadRecords);
        self.produce();
        let (state, offsets) = (self.host.examine(shard)?.state, self.host.offsets(shard)?);
        let first_offset = self.random.i64(offsets.start..=offsets.end);
        let missed = self.miss_records(shard, state.meta.read..first_offset);
        let partition = self.host.partitions.get_mut(shard).expect("it exists");
        partition.records.retain(|(_, record)| record.offset >= first_offset);
        partition.first_offset = first_offset;
        if let Some(gap) = Gap::find(&state, &self.host.source(shard)) {
            self.note_if(gap.unread > 0, Seen::GapWithUnreadRecords);
            self.note_if(gap.begun > 0, Seen::GapWithBegunEvents);
            self.expect_stop(shard, Code::SourceGap);
        }
        self.run_command(Seen::RepairKilled, |host| {
            let gap = Gap::find(&host.examine(shard)?.state, &host.source(shard));
            gap.map_or(Ok(()), |gap| repair(host, shard, gap))
        })?;
        for row in missed {
            self.deliver(row);
        }
        Ok(())
    }

    /// `repair move`, to any offset of a shard that was running well.
    fn move_position(&mut self, shard: &ShardId) -> Result<(), Fault> {
        let (read, offsets) = (self.host.examine(shard)?.state.meta.read, self.host.offsets(shard)?);
        let to =
            if self.random.bool() { offsets.start } else { self.random.i64(offsets.start..=offsets.end) };
        let kind = if to > read { Seen::MovedForward } else { Seen::MovedBack };
        self.begin_incident(kind);
        self.note_if(to != read, kind);
        let missed = self.miss_records(shard, read..to);
        self.move_to(shard, NewPosition::Offset(to))?;
        for row in missed {
            self.deliver(row);
        }
        Ok(())
    }

    /// The partition starts again from offset 0, and the connector takes a snapshot: `repair move --to earliest`.
    fn recreate_partition(&mut self, shard: &ShardId) -> Result<(), Fault> {
        self.begin_incident(Seen::RecreatedTopicStopped);
        self.host.partitions.insert(shard.clone(), Default::default());
        if self.host.examine(shard)?.state.meta.read > 0 {
            self.note_if(true, Seen::RecreatedTopicStopped);
            self.expect_stop(shard, Code::SourceChanged);
        }
        self.send_again(0);
        self.move_to(shard, NewPosition::Earliest)
    }

    fn move_to(&mut self, shard: &ShardId, position: NewPosition) -> Result<(), Fault> {
        self.run_command(Seen::RepairKilled, |host| {
            repair(
                host,
                shard,
                PositionMove::new(&host.examine(shard)?.state, &host.source(shard), position)?,
            )
        })
    }

    /// The rows at offsets that the shard will never read. The operator has them sent again, so they come too late
    /// to keep their order.
    fn miss_records(&mut self, shard: &ShardId, offsets: Range<i64>) -> Vec<usize> {
        let rows: Vec<usize> = self.host.partitions[shard].within(offsets).map(|(row, _)| *row).collect();
        for row in &rows {
            self.history.operations[*row].turn = None;
        }
        rows
    }

    /// Kafka keys begin to arrive on other shards: `migrate --topic`.
    fn change_layout(&mut self, kind: Seen) -> Result<(), Fault> {
        self.begin_incident(kind);
        self.note_if(true, kind);
        // An event that has lost its record can follow its Kafka key only by the key's hash. That takes the same
        // encoding, and a topic whose records do not still show an earlier layout.
        let layouts = [Seen::MorePartitions, Seen::NewRoute, Seen::NewKeyEncoding];
        let is_first_change = self.incidents.iter().filter(|earlier| layouts.contains(earlier)).count() == 1;
        if self.lacks_a_record()? {
            if is_first_change && kind != Seen::NewKeyEncoding {
                self.note_if(true, Seen::EventWithoutRecordResharded);
            } else {
                self.settle()?;
                self.engines.clear();
            }
        }
        self.produce();
        let (from, shards) = (self.topic.clone(), self.host.shards_of(&self.topic));
        match kind {
            Seen::MorePartitions => {
                let count = shards.len() as u32 + self.random.u32(1..3);
                self.create_partitions(count);
                self.expect_stop(&shards[0], Code::PartitionsChanged);
            }
            Seen::NewRoute => {
                let count = self.random.u32(1..4);
                self.topic.push('s');
                self.create_partitions(count);
            }
            _ => self.quotes_keys = true,
        }
        // The operator waits for the connector's first records.
        self.insert_rows(1);
        self.produce();
        let to = self.topic.clone();
        let preview = survey(&self.host, &from, &to)?;
        for old in &preview.old_shards {
            self.note_if(old.state.open_events().next().is_some(), Seen::OpenEventsResharded);
            self.note_if(!old.backlog().is_empty(), Seen::BacklogAdopted);
        }
        self.note_if(preview.copies_receipts_everywhere(), Seen::ReceiptsCopiedEverywhere);
        self.note_if(
            !preview.copies_receipts_everywhere() && preview.to.partitions > 1,
            Seen::ReceiptsCopiedByKey,
        );
        // The preview warns of this.
        if !preview.keeps_order() {
            self.trace(format_args!("the order is not kept"));
            for operation in &mut self.history.operations {
                operation.turn = None;
            }
        }
        self.run_command(Seen::ReshardKilled, |host| match survey(host, &from, &to)? {
            survey if survey.has_work() => migrate::reshard(host, &survey, &action(host, "migrate")),
            _ => Ok(()),
        })?;
        // An event that waits on another shard than its Kafka key's could not get its record back either.
        if !preview.keeps_order() {
            self.settle()?;
        }
        // The records that moved still lie in the old partition.
        if from == to && self.random.u8(..3) == 0 {
            self.engines.clear();
            self.note_if(!preview.copies_receipts_everywhere(), Seen::OldPartitionReadAgain);
            self.move_to(&shards[0], NewPosition::Earliest)?;
        }
        Ok(())
    }

    fn lacks_a_record(&self) -> Result<bool, Fault> {
        for shard in self.host.shards_of(&self.topic) {
            if self
                .host
                .examine(&shard)?
                .state
                .open_events()
                .any(|event| event.record == RecordLocation::Gone)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The journals lose all that is written from now on, or everything: `recover`, or `repair new-journal`.
    fn lose_journals(&mut self, kind: Seen, shards: Vec<ShardId>) -> Result<(), Fault> {
        // After any other incident, the source may no longer have all that a lost journal had.
        let may_lose_all = self.incidents.is_empty();
        self.begin_incident(kind);
        self.note_if(true, kind);
        let since_ms = self.host.now().wall_ms;
        let ends: Vec<i64> =
            shards.iter().map(|shard| self.host.shards.borrow()[shard].journal.end_offset()).collect();
        self.work_a_while()?;
        self.engines.clear();
        if kind == Seen::Failover {
            self.mirror_source();
            self.expect_stop(&shards[0], Code::ClusterChanged);
        }
        for (shard, end) in shards.iter().zip(ends) {
            let (loses_journal, loses_ledger) =
                (may_lose_all && self.random.u8(..3) == 0, self.random.bool());
            self.trace(format_args!(
                "{shard} loses its whole journal: {loses_journal}, its ledger: {loses_ledger}"
            ));
            self.note_if(loses_journal, if loses_ledger { Seen::NothingLeft } else { Seen::JournalMissing });
            let stored = self.host.shards.get_mut().get_mut(shard).expect("it has run");
            let old = std::mem::take(&mut stored.journal);
            if !loses_journal {
                stored.journal = records_before(&old, end);
            }
            if loses_ledger {
                stored.store.ledger.take();
            }
            let doubted = Doubted { since_ms: (!loses_journal).then_some(since_ms), until_ms: None };
            let preview = plan_recovery(&self.host, shard, doubted)?;
            self.note_if(preview.doubtful_operations > 0, Seen::OperationsDoubted);
            self.note_if(preview.doubtful_records > 0, Seen::RecordsDoubted);
            self.run_command(Seen::RecoveryKilled, |host| recover(host, shard, doubted))?;
        }
        // An event with no creation time is doubted by its offset, which the next incident could change.
        if self.is_dated { Ok(()) } else { self.settle() }
    }

    /// The same records in another cluster, at other offsets.
    fn mirror_source(&mut self) {
        self.host.cluster.push('+');
        for partition in self.host.partitions.values_mut() {
            partition.first_offset = self.random.i64(0..20);
            for (offset, (_, record)) in (partition.first_offset..).zip(&mut partition.records) {
                record.offset = offset;
            }
        }
    }

    fn expect_stop(&self, shard: &ShardId, code: Code) {
        assert_eq!(self.host.check(shard).map_err(|fault| fault.into_problem().code), Err(code));
    }

    /// Runs the command again each time that it is killed.
    fn run_command(
        &mut self,
        killed: Seen,
        command: impl Fn(&MemoryHost) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        loop {
            let most = if self.random.bool() { 8 } else { 120 };
            self.host.appends_until_kill.set(self.random.bool().then(|| self.random.usize(..most)));
            self.host.now_ms += 1_000;
            let result = command(&self.host);
            self.host.appends_until_kill.set(None);
            self.trace(format_args!("the command ends with {result:?}"));
            match result {
                Err(Fault::Outage(_)) => self.note_if(true, killed),
                result => return result,
            }
        }
    }
}

fn action(host: &MemoryHost, what: &str) -> AdminAction {
    AdminAction {
        what: what.into(),
        actor: "person".into(),
        reason: String::new(),
        at_ms: host.now().wall_ms,
    }
}

fn repair(host: &MemoryHost, shard: &ShardId, change: impl Command) -> Result<(), Fault> {
    let mut engine = host.open(shard, None)?;
    engine.drain();
    engine.execute((RecordAction(action(host, "repair")), change))?;
    host.flush(&mut engine)
}

fn survey<'a>(host: &MemoryHost, from: &str, to: &'a str) -> Result<Survey<'a>, Fault> {
    let partitions = |topic| host.shards_of(topic).len() as u32;
    let (from, to) =
        (Topic { name: from, partitions: partitions(from) }, Topic { name: to, partitions: partitions(to) });
    let mut old_shards = Vec::new();
    for shard in host.shards_of(from.name) {
        let replay = host.examine(&shard)?;
        if replay.cursor.is_some() {
            old_shards.push(OldShard::new(host, &host.cluster, from, shard, replay.state)?);
        }
    }
    Survey::new(host, &host.config.decode, from, to, old_shards)
}

fn plan_recovery(host: &MemoryHost, shard: &ShardId, doubted: Doubted) -> Result<Recovery, Fault> {
    let shards = host.shards.borrow();
    let own_ledger = shards[shard].store.ledger.borrow().clone();
    let accounts = [(own_ledger.restore(None), own_ledger), shards[shard].replay()?];
    let witnesses =
        accounts.into_iter().filter_map(|(replay, ledger)| Witness::new(replay, ledger)).collect();
    let salvage = Salvage::new(witnesses, None)?;
    Recovery::new(host, &host.setup(shard), &host.source(shard), salvage, doubted, host.now().wall_ms)
}

fn recover(host: &MemoryHost, shard: &ShardId, doubted: Doubted) -> Result<(), Fault> {
    let (recovery, act) = (plan_recovery(host, shard, doubted)?, action(host, "recover"));
    let image = recovery.image();
    if host.examine(shard)?.cursor.is_none() {
        host.begin_journal(shard, 0, image.placeholder_meta(&act, act.at_ms), true)?;
    }
    let replay = host.begin_journal(shard, recovery.generation(), image.first_meta(act.at_ms), false)?;
    let (cursor, store) =
        (replay.cursor.expect("it has read a record"), host.shards.borrow()[shard].store.without_ledger());
    let start = cursor.offset;
    image.write(
        host,
        Engine::open(host.setup(shard), replay.state, cursor, store, Default::default(), host.now()),
        act,
    )?;
    host.shards.borrow_mut().get_mut(shard).expect("it exists").journal.cut(start);
    Ok(())
}

fn records_before(journal: &MemoryJournal, end: i64) -> MemoryJournal {
    let mut kept = MemoryJournal::default();
    kept.first_offset = journal.first_offset;
    for (_, record) in journal.read(journal.first_offset..end).unwrap_or_default() {
        kept.push(record);
    }
    kept
}
