//! Asks a model about this instance's held operations. An answer is only stored as text, and decides nothing.

mod prompt;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use prompt::Evidence;

use super::mask::Masker;
use crate::{
    config::{Adviser, Config},
    engine::Advice,
    model::{Code, Digest, EventState, Operation, RecordLocation, ShardId, Slot, Verdict, excerpt_from_body},
    runtime::{Instance, blocking, open::Engine},
    targets::Client,
};

/// The most cases that one round takes from one shard.
const BATCH: usize = 256;
const ANSWERS_KEPT: usize = 10_000;
const AFTER_A_FAILURE: Duration = Duration::from_secs(60);
/// Nothing has gone wrong with these holds.
const NO_FAILURES: [Code; 2] = [Code::ApprovalRequired, Code::HeldByPerson];

/// A held operation that lacks advice.
struct Unadvised {
    shard: ShardId,
    slot: Slot,
    event: EventState,
}

impl Unadvised {
    fn operation(&self) -> &Operation {
        &self.event.operations[usize::from(self.slot.operation)]
    }
}

/// All that is kept between rounds. A reload starts it afresh.
struct Advising {
    config: Arc<Config>,
    client: Option<Client>,
    /// By prompt. `None` where the answer was of no use, so that it is not paid for again.
    answers: HashMap<Digest, Option<(&'static str, String)>>,
    /// By shard: the last slot of a full batch, so that cases that get no answer do not hold up the rest.
    after: BTreeMap<ShardId, Slot>,
    /// By shard: its journal's latest record when it last had nothing to advise on.
    idle_at: BTreeMap<ShardId, Digest>,
    next_call: Instant,
}

pub async fn keep_advising(instance: Arc<Instance>) {
    let mut advising = Advising::new(instance.storage.current_config());
    while !instance.is_closing() {
        let config = instance.storage.current_config();
        if !Arc::ptr_eq(&config, &advising.config) {
            advising = Advising::new(config.clone());
        }
        if let Some(adviser) = &config.notices.advice {
            advising.round(&instance, adviser).await;
        }
        tokio::time::sleep(config.notices.interval()).await;
    }
}

impl Advising {
    fn new(config: Arc<Config>) -> Self {
        let (client, answers, after, idle_at) = Default::default();
        Self { config, client, answers, after, idle_at, next_call: Instant::now() }
    }

    async fn round(&mut self, instance: &Arc<Instance>, adviser: &Adviser) {
        let (cases, evidence) = self.gather(instance).await;
        for (prompt, places) in prompt::prompts(&evidence) {
            let digest = Digest::of(prompt.as_bytes());
            if !self.answers.contains_key(&digest) && Instant::now() >= self.next_call {
                self.ask(adviser, &prompt, digest).await;
            }
            let Some(Some((class, summary))) = self.answers.get(&digest) else { continue };
            let recorded =
                places.iter().map(|place| record(instance, &cases[*place], &adviser.model, class, summary));
            futures_util::future::join_all(recorded).await;
        }
    }

    async fn gather(&mut self, instance: &Arc<Instance>) -> (Vec<Unadvised>, Vec<Evidence>) {
        let mut found = Vec::new();
        for shard in instance.shards() {
            let id = shard.id.clone();
            let (after, idle_at) = (self.after.remove(&id), self.idle_at.remove(&id));
            let batch = shard.ask(move |engine| {
                let latest = engine.cursor().record;
                Ok((latest, if idle_at == Some(latest) { Vec::new() } else { unadvised(engine, &id, after) }))
            });
            let Ok(Some((latest, mut batch))) = batch.await else { continue };
            if batch.len() == BATCH {
                self.after.insert(shard.id.clone(), batch[BATCH - 1].0.slot);
            } else if batch.is_empty() && after.is_none() {
                self.idle_at.insert(shard.id.clone(), latest);
            }
            found.append(&mut batch);
        }
        let instance = instance.clone();
        let reading = blocking(move || {
            for (case, evidence) in &mut found {
                let excerpt = case.operation().attempts.last().and_then(|last| last.excerpt);
                let body = excerpt.and_then(|body| instance.storage.body(&case.shard, body).ok()?);
                let excerpt = body.and_then(|body| excerpt_from_body(&body));
                let masker = Masker::for_event(&instance, &case.shard, &case.event);
                evidence.response = excerpt.map(|excerpt| masker.excerpt(&excerpt));
                let masked = &masker.messages(&case.event).operations[usize::from(case.slot.operation)];
                let mut masked = prompt::summary(masked, None);
                for quoting in ["problem", "latest_attempts"] {
                    evidence.summary[quoting] = masked[quoting].take();
                }
            }
            Ok(found.into_iter().unzip())
        });
        reading.await.unwrap_or_default()
    }

    /// Uses a client of its own, so that asking takes no permit from the target's steps and cannot pause it.
    async fn ask(&mut self, adviser: &Adviser, prompt: &str, digest: Digest) {
        self.next_call = Instant::now() + adviser.gap;
        if self.client.is_none() {
            let (target, config) = (adviser.target.clone(), self.config.clone());
            self.client =
                blocking(move || Ok(Client::new(&target, &config.limits).ok())).await.ok().flatten();
        }
        let Some(client) = &self.client else { return };
        let reply = client.ask(&prompt::request(&adviser.model, prompt), 0).await;
        let is_done = reply.verdict == Verdict::Done;
        let advice = reply.response.as_ref().filter(|_| is_done).and_then(prompt::advice_in);
        let advice = advice.map(|(class, summary)| (class, reply.secrets.hide_text(&summary)));
        if advice.is_none() {
            let cause =
                if is_done { "its answer is not a summary and a class".to_owned() } else { reply.detail() };
            tracing::warn!(cause, "{}: the model gave no advice. The case is unchanged.", Code::AdviceFailed);
        }
        if is_done || reply.verdict == Verdict::Rejected {
            if self.answers.len() >= ANSWERS_KEPT {
                self.answers.clear();
            }
            self.answers.insert(digest, advice);
        } else {
            let wait = reply.retry_after_ms.map_or(AFTER_A_FAILURE, Duration::from_millis);
            self.next_call = self.next_call.max(Instant::now() + wait);
        }
    }
}

fn unadvised(engine: &Engine, shard: &ShardId, after: Option<Slot>) -> Vec<(Unadvised, Evidence)> {
    let case = |slot: Slot| {
        let event =
            engine.state().event(slot.event).filter(|event| event.record != RecordLocation::Erased)?;
        let operation = &event.operations[usize::from(slot.operation)];
        let is_advised = operation.case.as_ref().is_some_and(|case| case.advice.is_some());
        if is_advised || NO_FAILURES.into_iter().any(|code| operation.has_code(code)) {
            return None;
        }
        let summary = prompt::summary(operation, engine.step_of(operation).map(|step| &**step));
        Some((
            Unadvised { shard: shard.clone(), slot, event: event.clone() },
            Evidence { summary, response: None },
        ))
    };
    engine.state().held().filter(|slot| Some(*slot) > after).filter_map(case).take(BATCH).collect()
}

/// Stores the advice, unless the operation has changed meanwhile.
async fn record(instance: &Instance, case: &Unadvised, model: &str, class: &str, summary: &str) {
    let (key, event, revision) = (case.operation().key, case.slot.event, case.operation().revision());
    let advice =
        Advice { key, event, model: model.into(), class: class.into(), summary: summary.into(), revision };
    if let Some(shard) = instance.shard(&case.shard) {
        shard.execute(advice).await.ok();
    }
}
