//! `erase`: removes what is stored of the events that a person names. IDs and digests stay, so nothing repeats.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Admin, AdminRequest, Caller, Changes, OPENING, bad_request, not_serving,
    selector::{Period, Selector},
};
use crate::{
    config::JournalKind,
    engine::Subject,
    model::{
        AdminAction, Code, EventId, EventState, Fault, Problem, RecordLocation, ShardId, Term, short_hash,
    },
    runtime::{Instance, Mode, Phase, blocking, shard::Shard, storage::guarded},
    storage::ledger::View,
};

/// Erases a key or an event. If nothing matches, `changes` is empty.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    /// A Kafka key, an operation key, a search field as `name=value`, or an event ID that is no whole number.
    pub key: Option<String>,
    /// An event ID.
    pub event: Option<String>,
    #[serde(flatten)]
    pub period: Period,
    /// Without it, this is a preview.
    #[serde(default)]
    pub apply: bool,
    pub reason: Option<String>,
    pub actor: Option<String>,
}

impl Erase {
    /// With the journal's words for it. A key may be personal data, so those have only its hash.
    fn select(&self, now_ms: i64) -> Result<(Selector, String), Problem> {
        let (text, what) = match (&self.key, &self.event) {
            (Some(key), None) => (key, format!("erase key {:016x}", short_hash(key.as_bytes()))),
            (None, Some(id)) => (id, format!("erase event {id:.512}")),
            _ => return Err(bad_request("name either a key or an event")),
        };
        let mut selector = Selector::new(Some(text), &self.period, now_ms)?;
        // Customer 42 has nothing to do with event 42, and an erasure cannot be undone.
        let is_serial = EventId::new("", text.trim()).is_serial();
        let is_meant = |term: &Term| match term {
            Term::Event(_) => self.event.is_some() || !is_serial,
            _ => self.key.is_some(),
        };
        selector.terms.iter_mut().for_each(|terms| terms.retain(is_meant));
        Ok((selector, what))
    }
}

impl AdminRequest for Erase {
    type Answer = Changes;
    const CHANGES: bool = true;

    fn path(&self) -> String {
        "/v1/erase".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Changes, Problem> {
        let (selector, what) = self.select(instance.storage.clock.now().wall_ms)?;
        let (actor, reason) = (caller.actor(self.actor.as_deref()), self.reason.as_deref());
        let act =
            self.apply.then(|| instance.storage.act(&what, actor, reason.unwrap_or_default())).transpose()?;
        // In a task of its own, so that it goes on when its caller stops waiting.
        let erasing = tokio::spawn(erase(instance, selector, act));
        erasing.await.unwrap_or_else(|error| Err(Problem::new(Code::InternalError, error.to_string())))
    }
}

/// Without an `act`, this is a preview.
async fn erase(
    instance: Arc<Instance>,
    selector: Selector,
    act: Option<AdminAction>,
) -> Result<Changes, Problem> {
    await_opening(&instance).await;
    let (mut answer, looked_for) = (Changes::default(), selector.clone());
    // Only a shard that is running is sure to have every receipt, and a copy of every body.
    let idle = instance.shards().into_iter().filter(|shard| !shard.is_serving());
    let idle: BTreeSet<ShardId> = idle.map(|shard| shard.id.clone()).collect();
    answer.unreachable.extend(idle.iter().map(not_serving));
    let found = instance.read_ledgers(Vec::new(), move |found, instance, shard, view| {
        if !idle.contains(shard) {
            found.extend(preview(instance, shard, view, &looked_for)?.map(|found| (shard.clone(), found)));
        }
        Ok(())
    });
    for (id, (subject, change)) in found.await? {
        if let Some(act) = &act
            && let Err(fault) = erase_in(&instance, &id, &subject, act.clone()).await
        {
            answer.unreachable.push(format!("{id}: {fault}"));
        } else {
            answer.changes.push(change);
        }
    }
    if let Some(act) = act {
        erase_in_other_shards(&instance, &selector, act, &mut answer).await.map_err(Fault::into_problem)?;
        await_opening(&instance).await;
    }
    Ok(answer)
}

/// What is to be erased on this shard, if anything, and the same in words.
fn preview(
    instance: &Instance,
    shard: &ShardId,
    view: &View,
    selector: &Selector,
) -> Result<Option<(Subject, String)>, Fault> {
    let ((subject, events), mut open) = (find_subject(view, selector)?, view.open_events()?);
    if instance.mode == Mode::Offline {
        instance.storage.journal(shard)?.fetch_bodies(&mut open.iter().flat_map(EventState::bodies))?;
    }
    open.retain(|event| subject.covers(event) && event.record != RecordLocation::Erased);
    let bodies = instance.storage.bodies_of(shard, &subject)?;
    let (open, count, bytes) = (open.len(), bodies.len(), bodies.iter().map(|body| body.size).sum::<u64>());
    Ok((events + count > 0).then(|| {
        let change = format!(
            "{shard}: remove the outputs, provider IDs and messages of {events} events, and {count} stored bodies \
             ({bytes} bytes); {open} open events can then only be confirmed or cancelled"
        );
        (subject, change)
    }))
}

/// With the number of its events.
fn find_subject(view: &View, selector: &Selector) -> Result<(Subject, usize), Fault> {
    let terms = selector.terms.as_deref().unwrap_or_default();
    // With no period, it also takes the bodies of events whose receipts have expired.
    let is_always = selector.time_ms == (i64::MIN..i64::MAX);
    let (mut subject, mut numbers) =
        (Subject::of(terms.iter().copied().filter(|_| is_always)), BTreeSet::new());
    let mut add = |event: EventState| {
        if selector.matched(&event, &event.operations).is_some() {
            subject.add(&event);
            numbers.insert(event.number);
        }
        Ok(())
    };
    view.each_open_from(0, |event| add(event).map(|()| true))?;
    view.each_receipt_with(terms, &|_, _| true, &mut add)?;
    Ok((subject, numbers.len()))
}

async fn erase_in(
    instance: &Arc<Instance>,
    id: &ShardId,
    subject: &Subject,
    act: AdminAction,
) -> Result<(), Fault> {
    let mut store_lock = instance.take_store(id).await;
    let (storage, id, subject) = (instance.storage.clone(), id.clone(), subject.clone());
    blocking(move || storage.erase(&id, &mut store_lock, &subject, act)).await
}

/// The ledger keeps the shards that this instance once ran. With a Kafka journal, such a ledger is only a copy and
/// is deleted, while the shard's owner rewrites the journal. One that is followed is deleted when that has happened.
async fn erase_in_other_shards(
    instance: &Arc<Instance>,
    selector: &Selector,
    act: AdminAction,
    answer: &mut Changes,
) -> Result<(), Fault> {
    let mut others =
        if instance.mode == Mode::Offline { Vec::new() } else { instance.storage.ledger.shards()? };
    others.retain(|id| instance.shard(id).is_none() && !instance.follows(id));
    for id in others {
        let Ok(mut store_lock) =
            tokio::time::timeout(OPENING, instance.storage.store_lock(&id).lock_owned()).await
        else {
            answer.unreachable.push(not_serving(&id));
            continue;
        };
        let (instance, selector, act) = (instance.clone(), selector.clone(), act.clone());
        let erasing = blocking(move || {
            let (storage, view) = (&instance.storage, instance.storage.ledger.view(&id));
            if storage.config.journal == JournalKind::Local {
                let change = guarded(|| preview(&instance, &id, &view, &selector))?;
                return change
                    .map(|(subject, change)| {
                        storage.erase(&id, &mut store_lock, &subject, act).map(|()| change)
                    })
                    .transpose();
            }
            if guarded(|| find_subject(&view, &selector))?.1 > 0 {
                *store_lock = None;
                guarded(|| storage.ledger.purge(&id))?;
            }
            Ok(None)
        });
        answer.changes.extend(erasing.await?);
    }
    Ok(())
}

async fn await_opening(instance: &Instance) {
    let is_opening = |shard: &Arc<Shard>| !shard.is_serving() && shard.live.lock().phase != Phase::Stopped;
    let began = Instant::now();
    while instance.shards().iter().any(is_opening) && began.elapsed() < OPENING {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
