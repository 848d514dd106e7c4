//! A `wait` step: when it ends, and which later events make it needless.

use serde::{Deserialize, Serialize};

use super::{
    environment,
    error::Mistake,
    template::{self, CompileContext, Keys, Scope, Snippet, Source},
};
use crate::{
    decode::time::epoch_ms,
    model::{Code, Event, Problem},
};

/// No wait is longer, so that a wrong unit or year cannot keep an event for ever.
pub const HORIZON_DAYS: u64 = 730;
pub const HORIZON_MS: u64 = HORIZON_DAYS * 86_400_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitDefinition {
    pub length: Length,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unless: Option<UnlessDefinition>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    Ms(u64),
    Until(Source),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnlessDefinition {
    pub types: Vec<Source>,
    pub when: Option<Source>,
}

pub struct Wait {
    label: String,
    /// 0 with `until`.
    pub length_ms: u64,
    pub until: Option<Snippet>,
    pub unless: Option<Unless>,
}

pub struct Unless {
    label: String,
    pub types: Vec<String>,
    when: Option<Snippet>,
}

impl Wait {
    pub fn compile(stored: &WaitDefinition, step: &CompileContext) -> Result<Self, Mistake> {
        let context = step.child("wait");
        let (length_ms, until) = match &stored.length {
            Length::Ms(length_ms) => (*length_ms, None),
            Length::Until(source) => {
                (0, Some(template::compile_expression(source, &context.child("until"))?))
            }
        };
        let unless = stored.unless.as_ref().map(|unless| Unless::compile(unless, &step.child("unless")));
        Ok(Self { label: context.label, length_ms, until, unless: unless.transpose()? })
    }

    /// When a wait that begins now is over. That may be in the past.
    pub fn due_ms(&self, event: &Event, keys: &Keys, now_ms: i64) -> Result<i64, Problem> {
        let invalid = |why: &str| Problem::new(Code::WaitInvalid, format!("{}: {why}", self.label));
        if self.unless.is_some() && event.key.is_none() {
            return Err(invalid("the event has no Kafka key, so no later event could match its `unless`."));
        }
        let Some(until) = &self.until else { return Ok(now_ms.saturating_add_unsigned(self.length_ms)) };
        let mut json = String::new();
        until.with_value(&Scope::operation(event, keys, false), |value| {
            template::write_json(value, &mut json)
        })?;
        match epoch_ms(json.trim_matches('"')) {
            None => Err(invalid("`until` gives no time. Give it one in RFC 3339, or a number since 1970.")),
            Some(due_ms) if due_ms > now_ms.saturating_add_unsigned(HORIZON_MS) => {
                Err(invalid(&format!("`until` is over the limit of {HORIZON_DAYS} days from now.")))
            }
            Some(due_ms) => Ok(due_ms),
        }
    }
}

impl Unless {
    fn compile(stored: &UnlessDefinition, owner: &CompileContext) -> Result<Self, Mistake> {
        let context =
            CompileContext { label: owner.label.clone(), names: Scope::EVENT, extra: &[], ..*owner };
        let text =
            |source: &Source| Ok(environment::expand(&source.text, source.at, owner.env)?.trim().into());
        Ok(Self {
            types: stored.types.iter().map(text).collect::<Result<_, Mistake>>()?,
            when: template::compile_optional(&stored.when, &context, "when")?,
            label: context.label,
        })
    }

    pub fn matches(&self, later: &Event) -> Result<bool, Problem> {
        matches(&self.types, self.when.as_ref(), later, || self.label.clone())
    }
}

/// Tests the type and then `when`, as `match` and `unless` both do. `label` names the one that asks.
pub fn matches(
    types: &[String],
    when: Option<&Snippet>,
    event: &Event,
    label: impl Fn() -> String,
) -> Result<bool, Problem> {
    let type_missing = || {
        let message = format!(
            "{}.type: this event has no type, since Debezium sends none by default. Set the connector's \
             `table.fields.additional.placement` to `type:header:eventType`, or say where the type is in `decode.type`.",
            label()
        );
        Problem::new(Code::EventTypeMissing, message)
    };
    if !types.is_empty() && !types.contains(event.kind.as_ref().ok_or_else(type_missing)?) {
        return Ok(false);
    }
    when.map_or(Ok(true), |when| when.decide(&Scope::event(event)))
}
