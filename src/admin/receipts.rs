//! `verify`, at the shards: a page of the events that one shard knows. The command compares them with the table.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admin, AdminRequest, CHECKPOINT, Caller, bad_request, impl_answer};
use crate::{
    config::{Role, Workflow},
    engine::{commands::SaveNow, intake::classify},
    model::{EventState, Fault, Problem, ShardId, ShardMeta, Version},
    runtime::{Instance, Mode, Phase, Storage, blocking},
    storage::ledger::View,
};

/// Looked at, whether or not they are in the time, so that no page takes long.
const PAGE_EVENTS: usize = 5_000;

/// A page of the events, open or finished, that one shard knows. It is for `oncebox verify` of the same release.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Receipts {
    pub topic: String,
    pub partition: i32,
    /// Of an event's creation, or if it has none, of its last change.
    pub since_ms: i64,
    /// Of an event's creation.
    pub until_ms: i64,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptsAnswer {
    /// Null while no instance serves the shard, or if it has moved since the page before.
    pub page: Option<ReceiptPage>,
    pub unreachable: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReceiptPage {
    /// One can come twice.
    pub events: Vec<KnownEvent>,
    pub next: Option<String>,
    /// That an event made by this time is unknown proves nothing.
    pub horizon_ms: Option<i64>,
    pub partitions: u32,
    pub key_encoding: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KnownEvent {
    pub id: String,
    /// Null for an imported ID.
    pub digest: Option<String>,
    /// Kafka's hash of the record's key.
    pub placement: Option<u32>,
    pub created_ms: Option<i64>,
    pub changed_ms: i64,
    #[serde(rename = "standing")]
    pub classification: String,
    /// The ID of each operation's workflow, and the operation's state.
    pub operations: Vec<(String, String)>,
}

/// Open events come first, so that one which finishes meanwhile is found among the receipts.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Place {
    Open(u64),
    Page(u32),
}

impl AdminRequest for Receipts {
    type Answer = ReceiptsAnswer;
    const CHANGES: bool = false;
    /// A digest would let a viewer test guesses at a masked field.
    const NEEDS: Role = Role::Operator;
    const NAMES_MISSING_SHARDS: bool = true;

    fn path(&self) -> String {
        "/v1/receipts".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, _caller: Caller) -> Result<ReceiptsAnswer, Problem> {
        let id = ShardId::new(&self.topic, self.partition);
        // Each ledger numbers its pages in its own way.
        let (owner, place) = match &self.after {
            Some(cursor) => {
                serde_json::from_str(cursor).map_err(|_| bad_request("`after` is no page's `next`"))?
            }
            None => (instance.storage.address.clone(), Place::Open(0)),
        };
        if owner != instance.storage.address || !instance.has_saved(&id, self.after.is_none()).await {
            return Ok(ReceiptsAnswer::default());
        }
        let page =
            blocking(move || instance.read_ledger(&id, |view| self.read(&instance.storage, view, place)));
        Ok(ReceiptsAnswer { page: page.await.map_err(Fault::into_problem)?, unreachable: Vec::new() })
    }
}

impl_answer!(ReceiptsAnswer {}, final if page);

impl Instance {
    /// Whether the ledger here has all that the shard had recorded at the first page.
    async fn has_saved(&self, id: &ShardId, is_first_page: bool) -> bool {
        let Some(shard) = self.shard(id) else { return self.mode == Mode::Offline };
        if !is_first_page {
            return matches!(shard.live.lock().phase, Phase::Running | Phase::Paused);
        }
        let saved = shard.execute(SaveNow);
        matches!(tokio::time::timeout(CHECKPOINT, saved).await, Ok(Ok(Some(()))))
    }
}

impl Receipts {
    fn read(&self, storage: &Storage, view: &View, mut place: Place) -> Result<Option<ReceiptPage>, Fault> {
        let (mut seen, mut next) = (Vec::new(), None);
        if let Place::Open(first) = place {
            view.each_open_from(first, |event| {
                next = (seen.len() + 1 == PAGE_EVENTS).then_some(Place::Open(event.number + 1));
                seen.push(event);
                Ok(next.is_none())
            })?;
            place = next.unwrap_or(Place::Page(0));
        }
        if let Place::Page(first) = place {
            next = view.receipts_from(first, PAGE_EVENTS, &mut seen)?.map(Place::Page);
        }
        // Read last, so that the horizon covers whatever was forgotten meanwhile.
        let Some(meta) = view.saved()?.map(|saved| saved.meta) else { return Ok(None) };
        let definitions = view.definitions()?.workflows.into_iter();
        let workflows = definitions.filter_map(|(it, text)| Some((it, Workflow::id_in(&text)?))).collect();
        Ok(Some(ReceiptPage {
            events: seen.iter().filter_map(|event| self.describe(event, &workflows)).collect(),
            next: next.map(|place| serde_json::json!([storage.address, place]).to_string()),
            horizon_ms: horizon_ms(storage, &meta),
            partitions: meta.binding.partitions.max(1),
            key_encoding: meta.binding.key_encoding,
        }))
    }

    fn describe(&self, event: &EventState, workflows: &BTreeMap<Version, String>) -> Option<KnownEvent> {
        let is_in_time = event.created_ms.unwrap_or(event.at_ms) >= self.since_ms
            && event.created_ms.is_none_or(|made_ms| made_ms < self.until_ms);
        let id = event.id.as_ref().filter(|_| is_in_time && event.memo.is_none())?;
        let operations = event.operations.iter();
        Some(KnownEvent {
            id: id.to_string(),
            digest: event.digest.map(|digest| digest.to_string()),
            placement: event.placement,
            created_ms: event.created_ms,
            changed_ms: event.at_ms,
            classification: event.classification.name().to_owned(),
            operations: operations
                .filter_map(|operation| {
                    Some((workflows.get(&operation.workflow?)?.clone(), operation.state.name().to_owned()))
                })
                .collect(),
        })
    }
}

/// The horizon for a row of the outbox table, which has no offset.
fn horizon_ms(storage: &Storage, meta: &ShardMeta) -> Option<i64> {
    let retention = &storage.current_config().retention;
    // Receipts with no creation time are forgotten without moving the shard's own horizon.
    let of_undated = (retention.outbox_purged && meta.first_segment > 0)
        .then(|| storage.clock.now().wall_ms - retention.window.as_millis() as i64);
    classify::horizon_ms(meta, i64::MAX).max(of_undated)
}
