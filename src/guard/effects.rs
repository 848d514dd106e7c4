//! Workflows as tools. A call is an inbound event, so the engine and its journal give every guarantee,
//! and nothing here remembers what was done.

mod arguments;
mod host;
mod intent;
mod receipt;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Map, Value};

pub use self::receipt::{Outcome, Receipt};
use self::{
    arguments::Arguments,
    host::{Host, Link},
    intent::Intent,
    receipt::Turn,
};
use super::Effect;
use crate::{
    admin::{Show, StatusQuery, show::ShownEvent},
    config::Workflow,
    model::{Code, Problem},
};

/// After this a run is reported as it stands. Both are under the minute that clients usually allow.
const WAIT: Duration = Duration::from_secs(20);
const GIVE_UP: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// The instance is starting, ending or busy.
const PASSING: [Code; 3] = [Code::Unavailable, Code::DataDirLocked, Code::InboundFull];

pub struct Effects {
    hosts: BTreeMap<PathBuf, Arc<Host>>,
    tools: BTreeMap<String, Tool>,
}

pub struct Tool {
    pub description: String,
    pub arguments: Arguments,
    workflow: Arc<Workflow>,
    host: Arc<Host>,
}

impl Effects {
    /// Reads each config, and starts nothing.
    pub fn load(effects: &[Effect]) -> Result<Self, Problem> {
        let (mut hosts, mut tools) = (BTreeMap::new(), BTreeMap::new());
        for effect in effects {
            if !hosts.contains_key(&effect.config) {
                hosts.insert(effect.config.clone(), Host::new(&effect.config)?);
            }
            tools.insert(effect.tool.clone(), Tool::new(effect, &hosts[&effect.config])?);
        }
        Ok(Self { hosts, tools })
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    pub async fn close(&self) {
        futures_util::future::join_all(self.hosts.values().map(Host::close)).await;
    }
}

impl Tool {
    fn new(effect: &Effect, host: &Arc<Host>) -> Result<Self, Problem> {
        let workflow =
            host.config.workflows.iter().find(|workflow| workflow.name == effect.workflow).ok_or_else(
                || {
                    let why = format!("{} has no workflow `{}`.", effect.config.display(), effect.workflow);
                    Problem::new(Code::GuardEffectUnfit, why)
                },
            )?;
        intent::check_fit(&host.config, workflow)?;
        Ok(Self {
            description: effect.description.clone(),
            arguments: Arguments::new(&effect.arguments, workflow)?,
            workflow: workflow.clone(),
            host: host.clone(),
        })
    }

    pub async fn call(&self, arguments: Map<String, Value>) -> Result<Receipt, Problem> {
        let intent = Intent::new(&self.host.config, &self.workflow, self.arguments.accept(arguments)?)?;
        let timed_out = |_| Err(Problem::new(Code::Unavailable, "the instance did not answer in time."));
        tokio::time::timeout(GIVE_UP, self.follow(&intent)).await.unwrap_or_else(timed_out).map_err(|cause| {
            let advice = "Whether the effect has happened is not known here. Calling again is safe, and gives \
                          the receipt if there is one. Do not try to do it another way.";
            Problem::new(Code::GuardEffectUnavailable, format!("{cause} {advice}"))
        })
    }

    /// Until the run is settled or the wait is over, through whichever instance is there.
    async fn follow(&self, intent: &Intent) -> Result<Receipt, Problem> {
        let (began, mut link, mut turn) = (Instant::now(), None, None);
        loop {
            let (looked, is_over) = (self.look(intent, &mut link, &mut turn).await, began.elapsed() > WAIT);
            match looked {
                Ok(receipt) if receipt.is_settled || is_over => return Ok(receipt),
                Ok(_) => {}
                Err(problem) if is_over || !PASSING.contains(&problem.code) => return Err(problem),
                Err(_) => link = None,
            }
            tokio::time::sleep((began.elapsed() / 4).clamp(FIRST_PAUSE, MAX_PAUSE)).await;
        }
    }

    async fn look(
        &self,
        intent: &Intent,
        link: &mut Option<Link>,
        turn: &mut Option<Turn>,
    ) -> Result<Receipt, Problem> {
        let link = match link {
            Some(link) => link,
            None => link.insert(self.host.link().await?),
        };
        let turn = match *turn {
            Some(turn) => turn,
            None => *turn.insert(self.hand_in(intent, link).await?),
        };
        let event = match show(link, &intent.key).await? {
            // An instance with another version of the workflow may have made other keys.
            None => show(link, &intent.event_id).await?,
            found => found,
        };
        let event =
            event.ok_or_else(|| Problem::new(Code::Unavailable, "the call's shard does not answer."))?;
        let turn = if intent.is(&event) { turn } else { Turn::AfterOtherEvent };
        Receipt::of(event, &self.workflow.name, &intent.key, turn).ok_or_else(|| {
            let why = "the instance stored the call and ran nothing, since its config matches other events. \
                       A person reloads it.";
            Problem::new(Code::GuardInstanceStale, why)
        })
    }

    async fn hand_in(&self, intent: &Intent, link: &Link) -> Result<Turn, Problem> {
        let Link { client, url } = link;
        // The engine knows an identity only within its shard, and would hold other arguments for a person.
        match show(link, &intent.key).await? {
            Some(first) if !intent.is(&first) => return Ok(Turn::AfterOtherEvent),
            Some(_) => {}
            // An event that matches nothing would still use up its ID. A limited role may not ask.
            None => {
                let status = client.ask(url, &StatusQuery {}).await;
                if status.is_ok_and(|status| !status.workflows.contains(&self.workflow.name)) {
                    let why = "the running instance's config lacks this workflow, so nothing was sent. A person \
                               reloads or restarts it.";
                    return Err(Problem::new(Code::GuardInstanceStale, why));
                }
            }
        }
        match client.submit(url, &intent.event_id, &intent.event).await {
            Ok(created) => Ok(if created { Turn::First } else { Turn::Same }),
            Err(problem) if problem.code == Code::IdempotencyKeyReused => Ok(Turn::Different),
            Err(problem) => Err(problem),
        }
    }
}

/// It needs a role that may read, so a submitter's token gets nobody's receipt.
async fn show(link: &Link, id: &str) -> Result<Option<ShownEvent>, Problem> {
    Ok(link.client.ask(&link.url, &Show::of(id)).await?.events.into_iter().next())
}
