//! `resolve`: one person's decision about one operation. Success is reported only once the entry is journaled.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admin, AdminRequest, Caller, NAME_CHARS, bad_request, impl_answer, not_serving};
use crate::{
    config::OWNER_CHARS,
    engine::{Decided, Resolution, Verb},
    model::{Fields, OperationKey, Problem, ShardId},
    runtime::{Instance, Mode},
};

const VALUE_BYTES: usize = 32 << 10;
/// How long `reconcile` waits for its lookup, which still goes on after the wait ends.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Acts on one operation.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    /// It travels in the path.
    #[serde(skip)]
    pub key: String,
    pub action: Verb,
    /// It is journaled, so keep personal data out of it.
    pub reason: String,
    /// Send it although an earlier attempt may have taken effect.
    #[serde(default)]
    pub accept_risk: bool,
    /// Refuse unless the operation has had exactly this many attempts.
    pub attempt: Option<u32>,
    /// Refuse unless the operation is still at this revision.
    pub revision: Option<String>,
    /// For `confirm`: the ID under which the target has it.
    pub provider_id: Option<String>,
    /// For `confirm`, and for `correct` of a model's answer. For `retry`: those that an earlier step did not give,
    /// as `STEP.NAME`.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub outputs: serde_json::Map<String, serde_json::Value>,
    /// For `correct`: payload values by dotted path.
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub fields: Fields,
    /// For `assign`.
    pub owner: Option<String>,
    /// It counts only where the credentials name nobody.
    pub actor: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    /// The operation's state now, or its correction's. `None` if no shard that was asked has it open.
    pub state: Option<String>,
    /// Of the operation that a correction has made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// It is only requested, until another person seconds it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_second: bool,
    /// For `reconcile`: `found`, `absent` or `cannot_tell`. Missing while the lookup is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
    pub unreachable: Vec<String>,
}

impl Resolve {
    pub fn new(key: String, action: Verb, reason: String, actor: String) -> Self {
        let (attempt, revision, provider_id, outputs, fields, owner) = Default::default();
        let (accept_risk, actor) = (false, Some(actor));
        Self {
            key,
            action,
            reason,
            accept_risk,
            attempt,
            revision,
            provider_id,
            outputs,
            fields,
            owner,
            actor,
        }
    }

    fn resolution(self, instance: &Instance, caller: Caller) -> Result<Resolution, Problem> {
        let key = self.operation_key()?;
        let act = instance.storage.act("resolve", caller.actor(self.actor.as_deref()), &self.reason)?;
        let Self { action, accept_risk, attempt, revision, provider_id, fields, owner, .. } = self;
        let outputs: Vec<_> =
            self.outputs.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
        let output_bytes: usize = outputs.iter().map(|(_, json)| json.len()).sum();
        let field_bytes: usize =
            fields.0.iter().map(|(path, value)| path.len() + value.to_string().len()).sum();
        let owner = owner.map(|owner| owner.trim().to_owned());
        let broken = [
            (
                provider_id
                    .as_ref()
                    .is_some_and(|id| id.chars().count() > NAME_CHARS || action != Verb::Confirm),
                "a provider's ID goes with confirm, and has at most 255 characters",
            ),
            (
                output_bytes > VALUE_BYTES
                    || output_bytes > 0 && !matches!(action, Verb::Confirm | Verb::Correct | Verb::Retry),
                "outputs go with confirm, correct and retry, and take at most 32 KiB",
            ),
            (
                field_bytes > VALUE_BYTES || field_bytes > 0 && action != Verb::Correct,
                "fields go with correct, and take at most 32 KiB",
            ),
            (
                owner.as_ref().is_some_and(|owner| {
                    !(1..=OWNER_CHARS).contains(&owner.chars().count()) || action != Verb::Assign
                }),
                "an owner goes with assign, and has 1 to 255 characters",
            ),
            (
                action == Verb::Reconcile && instance.mode == Mode::Offline,
                "only a running instance can make a lookup; start one",
            ),
        ];
        if let Some((_, rule)) = broken.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(bad_request(rule));
        }
        Ok(Resolution {
            accept_risk,
            attempt,
            revision,
            provider_id,
            outputs,
            fields,
            owner,
            workflows: caller.workflows,
            ..Resolution::new(key, action, act.actor, act.reason)
        })
    }

    pub fn operation_key(&self) -> Result<OperationKey, Problem> {
        self.key
            .trim()
            .parse()
            .map_err(|_| bad_request("that is not an operation key; `oncebox list` shows them"))
    }
}

impl AdminRequest for Resolve {
    type Answer = Resolved;
    const CHANGES: bool = true;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        format!("/v1/operations/{}/resolve", self.operation_key().map_or("-".into(), |key| key.to_string()))
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Resolved, Problem> {
        let (resolution, mut resolved) = (self.resolution(&instance, caller)?, Resolved::default());
        let asks = candidates(&instance, resolution.key).await?.into_iter().map(|shard| {
            let (instance, resolution) = (instance.clone(), resolution.clone());
            async move { (instance.execute(&shard, resolution).await, shard) }
        });
        let mut asks: FuturesUnordered<_> = asks.collect();
        while let Some((answer, shard)) = asks.next().await {
            match answer {
                Ok(Some(Some(answer))) => return Ok(report(&instance, &shard, answer?).await),
                Ok(Some(None)) => {}
                Ok(None) => resolved.unreachable.push(not_serving(&shard)),
                Err(problem) => resolved.unreachable.push(problem.to_string()),
            }
        }
        Ok(resolved)
    }
}

async fn report(instance: &Arc<Instance>, shard: &ShardId, decided: Decided) -> Resolved {
    let Decided { verb, state, new_key, awaits_second, .. } = decided;
    let lookup = async {
        loop {
            let shard = instance.opened_shard(shard).await?;
            match shard.ask(move |engine| engine.reconciled(&decided)).await.ok()?? {
                None => tokio::time::sleep(Duration::from_millis(25)).await,
                over => return over,
            }
        }
    };
    let looked = match verb {
        Verb::Reconcile => tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.ok().flatten(),
        _ => None,
    };
    let (state, finding) = looked.unwrap_or((state, None));
    Resolved {
        state: Some(state.name().to_owned()),
        key: new_key.map(String::from),
        awaits_second,
        finding: finding.map(|finding| finding.name().to_owned()),
        unreachable: Vec::new(),
    }
}

/// The shards that may have the operation. With no instance running, asking a shard means taking it over, so the
/// ledgers are searched first.
async fn candidates(instance: &Arc<Instance>, key: OperationKey) -> Result<Vec<ShardId>, Problem> {
    if instance.mode != Mode::Offline {
        return instance.own_shards();
    }
    instance
        .read_ledgers(Vec::new(), move |found, _, shard, view| {
            let has_key = view.open_events()?.iter().any(|event| event.place_to_decide(key).is_some());
            found.extend(has_key.then(|| shard.clone()));
            Ok(())
        })
        .await
}

impl_answer!(Resolved {}, final if state);
