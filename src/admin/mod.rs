//! What people and programs can ask of an instance. Each request is answered for this process's own
//! shards, and the answers of several instances merge into one.

pub mod advice;
pub mod audit;
pub mod backfill;
pub mod bulk;
mod caller;
mod confirm;
mod decide;
mod deployment;
mod erase;
mod execute;
mod gauges;
mod late_receipts;
pub mod list;
pub mod mask;
mod merge;
mod pause;
pub mod queue;
pub mod receipts;
mod repair;
pub mod search;
pub mod selector;
pub mod show;
pub mod status;
mod submit;
mod troubles;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use advice::keep_advising;
pub use audit::Audit;
pub use bulk::{BulkApply, BulkPreview};
pub use caller::Caller;
pub use confirm::{Confirm, Confirmed};
pub use decide::{Resolve, Resolved};
pub use deployment::{Deployment, Transport};
pub use erase::Erase;
pub use gauges::metrics_text;
pub use late_receipts::LateReceipts;
pub use list::List;
pub use merge::{Answer, Merge};
use merge::{impl_answer, unite};
pub use pause::{Pause, Resume};
pub use queue::Queue;
pub use repair::{Remedy, Repair};
use schemars::JsonSchema;
pub use search::Search;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use show::Show;
pub use status::{Status, StatusQuery, readiness};
pub use submit::{Fate, Runs, Submission, Submit};
pub use troubles::Troubles;

use crate::{
    config::Role,
    engine::commands::SaveNow,
    model::{AdminAction, Code, Fault, Problem, ShardId},
    notify::Notifier,
    runtime::{
        Instance, Mode, Storage,
        storage::{blocking, guarded},
    },
    storage::ledger::View,
};

const REASON_CHARS: usize = 2_000;
const NAME_CHARS: usize = 255;
/// How long a request waits for a shard to open, and to save what it knows.
const OPENING: Duration = Duration::from_secs(5);
const CHECKPOINT: Duration = Duration::from_secs(3);

/// An instance, with the state that its admin requests share. Cheap to clone.
#[derive(Clone)]
pub struct Admin {
    pub instance: Arc<Instance>,
    pub notifier: Arc<Notifier>,
    bulk_turns: Arc<bulk::Turns>,
    audit_readers: Arc<audit::Readers>,
}

impl Admin {
    pub fn new(instance: Arc<Instance>) -> Self {
        let notifier = Arc::new(Notifier::new(instance.clone()));
        Self { instance, notifier, bulk_turns: Arc::default(), audit_readers: Arc::default() }
    }
}

pub trait AdminRequest: Clone + JsonSchema + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Answer: Answer;
    /// Asked with POST rather than GET.
    const CHANGES: bool;
    const NEEDS: Role = if Self::CHANGES { Role::Operator } else { Role::Viewer };
    /// Without it, a caller who is limited to some workflows may not ask.
    const HONOURS_WORKFLOWS: bool = false;
    /// Its answer shows by itself that no instance has answered for some shard.
    const NAMES_MISSING_SHARDS: bool = false;

    fn path(&self) -> String;

    fn answer(
        self,
        admin: Admin,
        caller: Caller,
    ) -> impl Future<Output = Result<Self::Answer, Problem>> + Send;

    /// Completes the merged answer.
    fn finish(&self, _answer: &mut Self::Answer, _instance: &Instance) {}
}

impl Instance {
    /// The shards that this instance answers for.
    fn own_shards(&self) -> Result<Vec<ShardId>, Problem> {
        match self.mode {
            Mode::Offline => self.storage.ledger.shards().map_err(Fault::into_problem),
            Mode::Kafka | Mode::File => Ok(self.shards().iter().map(|shard| shard.id.clone()).collect()),
        }
    }

    /// Brings a stopped instance's ledger up to its journals, so that it answers as of now. Returns
    /// what could not be. Blocks.
    pub fn catch_up_offline(&self) -> Vec<(Option<ShardId>, Problem)> {
        let storage = &self.storage;
        let mut shards = match storage.journaled_shards(storage.config.journal) {
            Ok(shards) => shards,
            Err(fault) => return vec![(None, fault.into_problem())],
        };
        shards.extend(storage.ledger.shards().unwrap_or_default());
        shards.sort();
        shards.dedup();
        let caught_up = shards.into_iter().filter_map(|shard| {
            let fault = storage
                .catch_up(&shard, &mut storage.store_lock(&shard).blocking_lock(), &|_, _| Ok(()))
                .err()?;
            Some((Some(shard), fault.into_problem()))
        });
        caught_up.collect()
    }

    /// Has each own shard put all that it has recorded into its ledger. Returns those that have.
    async fn save_ledgers(&self) -> BTreeSet<ShardId> {
        let saving = self.shards().into_iter().map(|shard| async move {
            let saved = tokio::time::timeout(CHECKPOINT, shard.execute(SaveNow)).await;
            matches!(saved, Ok(Ok(Some(_)))).then(|| shard.id.clone())
        });
        futures_util::future::join_all(saving).await.into_iter().flatten().collect()
    }

    /// Reads each own shard's ledger, once it has all that the shard has recorded.
    async fn read_ledgers<T: Send + 'static>(
        self: &Arc<Self>,
        mut answer: T,
        read: impl Fn(&mut T, &Instance, &ShardId, &View) -> Result<(), Fault> + Send + 'static,
    ) -> Result<T, Problem> {
        // A shard that cannot write still has its last checkpoint to show.
        self.save_ledgers().await;
        let (instance, ids) = (self.clone(), self.own_shards()?);
        let reading = blocking(move || {
            for id in ids {
                instance.read_ledger(&id, |view| read(&mut answer, &instance, &id, view))?;
            }
            Ok(answer)
        });
        reading.await.map_err(Fault::into_problem)
    }

    /// Damage that it meets starts a rebuild. Blocks.
    fn read_ledger<T>(&self, id: &ShardId, read: impl FnOnce(&View) -> Result<T, Fault>) -> Result<T, Fault> {
        let (ledger, number) = (&self.storage.ledger, self.storage.ledger.number());
        let result = guarded(|| read(&ledger.view(id)));
        // Only the journal of a shard that serves is known to be whole. Otherwise the ledger may be evidence.
        if matches!(result, Err(Fault::Ledger(_))) && self.shard(id).is_some_and(|shard| shard.is_serving()) {
            ledger.discard(number)?;
        }
        result
    }
}

impl Storage {
    /// Checks a person's name and reason, for the journal.
    pub fn act(&self, what: &str, actor: Option<&str>, reason: &str) -> Result<AdminAction, Problem> {
        let actor = actor.filter(|actor| !actor.trim().is_empty()).unwrap_or("api");
        if reason.trim().is_empty()
            || reason.chars().count() > REASON_CHARS
            || actor.chars().count() > NAME_CHARS
        {
            let rule = format!(
                "give a reason of 1 to {REASON_CHARS} characters, and an actor of at most {NAME_CHARS}"
            );
            return Err(bad_request(rule));
        }
        Ok(AdminAction {
            what: what.to_owned(),
            actor: actor.to_owned(),
            reason: reason.to_owned(),
            at_ms: self.clock.now().wall_ms,
        })
    }
}

/// What a command that previews would do, or has done.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub changes: Vec<String>,
    pub unreachable: Vec<String>,
}

impl_answer!(Changes { changes: unite });

pub fn bad_request(why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::BadRequest, format!("{why}. Nothing was changed."))
}

fn not_serving(shard: &ShardId) -> String {
    format!("{shard} is stopped or still opening")
}
