//! Which operations a listing or a bulk action is about.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoEnumIterator, VariantNames};

use super::Names;
use crate::{
    admin::{
        Caller, bad_request,
        selector::{Period, Selector, fixed_time},
    },
    config,
    config::Config,
    model::{Code, EventState, OperationState, Problem, ShardId},
    runtime::Instance,
};

/// The `owner` that asks for operations that have none.
const NOBODY: &str = "-";

// Every field is text, since it is flattened into queries.
/// An operation must meet all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Filter {
    /// Only operations in this state
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(OperationState::VARIANTS))]
    pub state: Option<String>,
    /// Only this workflow's
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// Only this step's
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
    /// Only those that call this target
    #[arg(long, value_name = "NAME")]
    pub target: Option<String>,
    /// Only this person's or team's; `-` for those that have no owner
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Only those held or failed for this cause, such as REJECTED
    #[arg(long)]
    pub code: Option<Code>,
    /// Only those from this source topic
    #[arg(long)]
    pub topic: Option<String>,
    /// Only those held, or else unchanged, for at least this long, such as 30m or 2d
    #[arg(long, value_name = "DURATION")]
    pub older_than: Option<String>,
    /// Only those with this event ID, operation key or Kafka key, or search field as NAME=VALUE
    #[arg(long, value_name = "TEXT")]
    pub key: Option<String>,
    // Not a flattened `Period`: a filter is itself flattened, and neither serde nor clap can then check its fields.
    /// From this time on: 2026-01-02T03:04:05Z, 2026-01-02, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = fixed_time)]
    pub since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = fixed_time)]
    pub until: Option<String>,
}

/// A filter that has been checked, for one caller at one time.
#[derive(Clone)]
pub struct Selection {
    filter: Filter,
    pub state: Option<OperationState>,
    latest_ms: Option<i64>,
    pub selector: Selector,
    caller: Caller,
    config: Arc<Config>,
}

impl Filter {
    pub fn select(&self, instance: &Instance, caller: &Caller) -> Result<Selection, Problem> {
        let state = |name: &String| {
            OperationState::iter().find(|state| state.name() == name).ok_or_else(|| {
                let states = OperationState::VARIANTS.join(", ");
                bad_request(format!("a state is one of {states}"))
            })
        };
        let now_ms = instance.storage.clock.now().wall_ms;
        let latest_ms = |text: &str| {
            let age = config::duration(text).map(|age| age.as_millis() as i64);
            age.map(|age| now_ms - age)
                .ok_or_else(|| bad_request("older_than is a duration with its unit, such as 30m, 24h or 7d"))
        };
        let period = Period { since: self.since.clone(), until: self.until.clone() };
        Ok(Selection {
            filter: self.clone(),
            state: self.state.as_ref().map(state).transpose()?,
            latest_ms: self.older_than.as_deref().map(latest_ms).transpose()?,
            selector: Selector::new(self.key.as_deref(), &period, now_ms)?,
            caller: caller.clone(),
            config: instance.storage.current_config(),
        })
    }
}

impl Selection {
    pub fn covers(&self, shard: &ShardId) -> bool {
        self.filter.topic.as_deref().is_none_or(|topic| *topic == *shard.topic)
    }

    /// Of an event on a shard that it [covers](Self::covers).
    pub fn admits(&self, event: &EventState, place: usize, names: &Names) -> bool {
        let operation = &event.operations[place];
        let is = |wanted: &Option<String>, name: Option<&String>| wanted.is_none() || wanted.as_ref() == name;
        let (filter, workflow, step) = (&self.filter, names.workflow(operation), names.step(operation));
        self.state.is_none_or(|state| state == operation.state)
            && names.is_seen_by(&self.caller, operation)
            && is(&filter.workflow, workflow.map(|workflow| &workflow.name))
            && is(&filter.step, step.map(|step| &step.name))
            && is(&filter.target, step.map(|step| &step.target))
            && filter.code.clone().is_none_or(|code| operation.has_code(code))
            && self.latest_ms.is_none_or(|latest| event.held_ms(place).unwrap_or(event.at_ms) <= latest)
            && self.selector.takes(event, operation)
            && filter.owner.as_ref().is_none_or(|wanted| {
                names.steward(operation, &self.config).owner.as_deref().unwrap_or(NOBODY) == wanted
            })
    }
}
