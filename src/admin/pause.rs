//! `pause` and `resume`. A person's pause is journaled in every shard that it affects.

use std::sync::Arc;

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admin, AdminRequest, Caller, bad_request, impl_answer, merge::unite, not_serving};
use crate::{
    config::Config,
    engine::commands::{AddPause, Command, EndPauses, SaveNow},
    model::{self, AdminAction, Code, PauseScope, Problem, ShardId},
    runtime::Instance,
};

/// Pauses a target, a workflow or a topic's shards until a person resumes it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Pause(pub Resume);

/// With no target, workflow or topic, everything that is paused.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub target: Option<String>,
    pub workflow: Option<String>,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    /// A pause needs one.
    pub reason: Option<String>,
    /// It counts only where the credentials name nobody.
    pub actor: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Paused {
    /// Including what was paused already.
    pub paused: Vec<String>,
    /// These shards are not paused. Ask again once they are back.
    pub unreachable: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    pub resumed: Vec<String>,
    pub unreachable: Vec<String>,
}

impl Resume {
    /// The target and the workflow that the request names. A pause knows a workflow by its `id`.
    fn named(&self, config: &Config, caller: &Caller) -> Result<Vec<(PauseScope, String)>, Problem> {
        let lacks = |kind: &str, name: &String| bad_request(format!("the config has no {kind} {name:?}"));
        let target = self.target.as_ref().map(|name| {
            let known = config
                .targets
                .iter()
                .find(|target| target.name == *name)
                .ok_or_else(|| lacks("target", name))?;
            Ok((PauseScope::Target, known.name.clone()))
        });
        let workflow = self.workflow.as_ref().map(|name| {
            let known = config
                .workflows
                .iter()
                .find(|workflow| workflow.name == *name)
                .ok_or_else(|| lacks("workflow", name))?;
            Ok((PauseScope::Workflow, known.id.clone()))
        });
        let named: Vec<_> = target.into_iter().chain(workflow).collect::<Result<_, Problem>>()?;
        let is_own = matches!(&named[..], [(PauseScope::Workflow, id)] if caller.sees(Some(id)))
            && !self.is_of_shards();
        if caller.workflows.is_some() && !is_own {
            let why = "your role may pause and resume only its own workflows. Nothing was changed.";
            return Err(Problem::new(Code::Forbidden, why));
        }
        Ok(named)
    }

    fn is_of_shards(&self) -> bool {
        self.topic.is_some() || self.partition.is_some()
    }

    fn covers(&self, shard: &ShardId) -> bool {
        self.is_of_shards()
            && self.topic.as_deref().is_none_or(|topic| *topic == *shard.topic)
            && self.partition.is_none_or(|partition| partition == shard.partition)
    }
}

/// The name that people know. For a workflow, that is its name in today's config, and not its `id`.
pub fn pause_name(config: &Config, scope: PauseScope, name: &str) -> String {
    let workflow = config.workflow_by_id(name).filter(|_| scope == PauseScope::Workflow);
    workflow.map_or(name, |workflow| &workflow.name).to_owned()
}

fn label(config: &Config, scope: PauseScope, name: &str) -> String {
    format!("{} {}", scope.name(), pause_name(config, scope, name))
}

/// Executes a command on each shard. Returns the labels of what they did, and the shards that could not be asked.
async fn on_each<C: Command<Output: Send> + Send + 'static>(
    instance: &Arc<Instance>,
    shards: Vec<ShardId>,
    command: impl Fn(&ShardId) -> C,
    labels: impl Fn(&ShardId, C::Output) -> Vec<String>,
) -> (Vec<String>, Vec<String>) {
    // `resume` finds pauses in the ledger.
    let asks = shards.iter().map(|shard| instance.execute(shard, (SaveNow, command(shard))));
    let (mut done, mut unreachable) = (Vec::new(), Vec::new());
    for (answer, shard) in join_all(asks.collect::<Vec<_>>()).await.into_iter().zip(&shards) {
        match answer {
            Ok(Some(((), output))) => unite(&mut done, labels(shard, output)),
            Ok(None) => unreachable.push(not_serving(shard)),
            Err(problem) => unreachable.push(format!("{shard}: {problem}")),
        }
    }
    (done, unreachable)
}

impl AdminRequest for Pause {
    type Answer = Paused;
    const CHANGES: bool = true;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/pause".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Paused, Problem> {
        let (asked, config) = (self.0, instance.storage.current_config());
        let act = instance.storage.act(
            "pause",
            caller.actor(asked.actor.as_deref()),
            asked.reason.as_deref().unwrap_or(""),
        )?;
        let named = asked.named(&config, &caller)?;
        if named.len() + usize::from(asked.is_of_shards()) != 1 {
            return Err(bad_request("name one target, one workflow or one topic to pause"));
        }
        let mut shards = instance.own_shards()?;
        shards.retain(|shard| !named.is_empty() || asked.covers(shard));
        let subject = |shard: &ShardId| {
            named.first().cloned().unwrap_or_else(|| (PauseScope::Shard, shard.to_string()))
        };
        let command = |shard: &ShardId| {
            let (scope, name) = subject(shard);
            let act = AdminAction { what: format!("pause {} {name}", scope.name()), ..act.clone() };
            AddPause(model::Pause { scope, name, act })
        };
        let labels = |shard: &ShardId, ()| {
            let (scope, name) = subject(shard);
            vec![label(&config, scope, &name)]
        };
        let (paused, unreachable) = on_each(&instance, shards, command, labels).await;
        Ok(Paused { paused, unreachable })
    }
}

impl AdminRequest for Resume {
    type Answer = Resumed;
    const CHANGES: bool = true;
    const HONOURS_WORKFLOWS: bool = true;

    fn path(&self) -> String {
        "/v1/resume".into()
    }

    async fn answer(self, Admin { instance, .. }: Admin, caller: Caller) -> Result<Resumed, Problem> {
        let reason = self.reason.as_deref().unwrap_or("not given");
        let (act, loaded_config) = (
            instance.storage.act("resume", caller.actor(self.actor.as_deref()), reason)?,
            instance.loaded_config(),
        );
        let named = self.named(&loaded_config.config, &caller)?;
        let everything = named.is_empty() && !self.is_of_shards();
        let paused = instance.read_ledgers(Vec::new(), |paused, _, shard, view| {
            let binding = view.saved()?.map(|saved| saved.meta.binding);
            paused.extend(
                binding
                    .filter(|binding| binding.paused.is_some() || binding.pauses.is_some())
                    .map(|_| shard.clone()),
            );
            Ok(())
        });
        let command = |shard: &ShardId| EndPauses {
            named: (!everything).then(|| named.clone()),
            of_shard: everything || self.covers(shard),
            act: act.clone(),
        };
        let labels = |_: &ShardId, ended: Vec<(PauseScope, String)>| {
            ended.iter().map(|(scope, name)| label(&loaded_config.config, *scope, name)).collect()
        };
        let (mut resumed, unreachable) = on_each(&instance, paused.await?, command, labels).await;
        let targets = loaded_config
            .limits
            .targets
            .iter()
            .filter(|target| everything || self.target.as_ref() == Some(&target.name));
        let workflows = loaded_config
            .limits
            .workflows
            .iter()
            .filter(|workflow| everything || self.workflow.as_ref() == Some(&workflow.name));
        let now_ms = instance.storage.clock.now().monotonic_ms;
        let targets =
            targets.filter(|target| target.resume(now_ms)).map(|target| format!("target {}", target.name));
        let workflows = workflows
            .filter(|workflow| workflow.resume())
            .map(|workflow| format!("workflow {}", workflow.name));
        unite(&mut resumed, targets.chain(workflows).collect());
        Ok(Resumed { resumed, unreachable })
    }
}

impl_answer!(Paused { paused: unite });

impl_answer!(Resumed { resumed: unite });
