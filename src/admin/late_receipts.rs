//! Hands the replies that an instance could not record to the one that has their shard now.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admin, AdminRequest, Caller, Deployment, Transport, impl_answer};
use crate::{
    engine::{LateReceipt, commands::RecordLateReceipts},
    model::{Problem, ShardId},
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RECEIPTS_PER_REQUEST: usize = 256;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LateReceipts {
    topic: String,
    partition: i32,
    receipts: Vec<LateReceipt>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptsTaken {
    /// How many instances have dealt with them, durably and as the shard's owner.
    owners: u64,
    unreachable: Vec<String>,
}

impl_answer!(ReceiptsTaken { owners });

impl AdminRequest for LateReceipts {
    type Answer = ReceiptsTaken;
    const CHANGES: bool = true;
    const NAMES_MISSING_SHARDS: bool = true;

    fn path(&self) -> String {
        "/v1/late-receipts".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, _caller: Caller) -> Result<ReceiptsTaken, Problem> {
        let shard = ShardId::new(&self.topic, self.partition);
        let recorded = instance.execute(&shard, RecordLateReceipts(self.receipts)).await?;
        Ok(ReceiptsTaken { owners: recorded.is_some().into(), ..ReceiptsTaken::default() })
    }
}

impl<T: Transport> Deployment<T> {
    /// Never returns. A shard's replies are offered until its owner has taken them, or they expire.
    pub async fn keep_handing_over_replies(&self) {
        let instance = &self.local.instance;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for (shard, receipts) in instance.unrecorded().late_receipts(|id| instance.shard(id).is_some()) {
                if instance.kafka.is_up() && self.hand_over(&shard, &receipts).await {
                    instance.unrecorded().note_handed_over(&shard);
                }
            }
        }
    }

    async fn hand_over(&self, shard: &ShardId, receipts: &[LateReceipt]) -> bool {
        for receipts in receipts.chunks(RECEIPTS_PER_REQUEST) {
            let request = LateReceipts {
                topic: shard.topic.to_string(),
                partition: shard.partition,
                receipts: receipts.to_vec(),
            };
            if !self.ask(request, &Caller::local()).await.is_ok_and(|taken| taken.owners > 0) {
                return false;
            }
        }
        true
    }
}
