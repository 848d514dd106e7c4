//! Kafka and the data directory, as the engine's migrations see them.

use std::ops::Range;

use crate::{
    engine::migrate::{EachReceipt, Host, Receipts},
    model::{Decoded, Fault, Record, ShardId, ShardMeta},
    runtime::{
        Storage, crash,
        open::{Engine, Purpose},
        storage::ShardStore,
    },
    storage::ledger::View,
};

pub struct StorageHost<'a>(pub &'a Storage);

impl Host for StorageHost<'_> {
    type Store = ShardStore;

    fn offsets(&self, shard: &ShardId) -> Result<Range<i64>, Fault> {
        self.0.cluster()?.bounds(&shard.topic, shard.partition).map(|(first, end)| first..end)
    }

    fn read_records(
        &self,
        shard: &ShardId,
        offsets: Range<i64>,
        each: impl FnMut(Record) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.0.cluster()?.read_records(shard, offsets, each)
    }

    fn decode(&self, record: &Record) -> Result<Decoded, Fault> {
        self.0.decode(record)
    }

    fn each_receipt(&self, shard: &ShardId, each: EachReceipt<'_>) -> Result<(), Fault> {
        self.0.ledger.view(shard).visit(each)
    }

    fn open(&self, shard: &ShardId, first: Option<&ShardMeta>) -> Result<Engine, Fault> {
        let purpose = first.map_or(Purpose::Amend, Purpose::Begin);
        Ok(self.0.open(shard, &mut None, purpose, &mut Default::default(), &|_, _| Ok(()))?.0)
    }

    fn flush(&self, engine: &mut Engine) -> Result<(), Fault> {
        self.0.flush(engine)
    }

    fn crash_point(&self, step: &str) {
        crash::point(step);
    }
}

impl Receipts for View {
    fn visit(&self, each: EachReceipt<'_>) -> Result<(), Fault> {
        self.each_receipt(&|_| true, each)
    }
}
