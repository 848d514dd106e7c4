//! Keeps the payload fields that `mask` names out of whatever is shown of an event.
//!
//! A field is hidden by its path where the structure is known, and by its value everywhere else. Where
//! the values cannot be known, whatever might hold them is withheld.

use std::sync::Arc;

use serde_json::{Map, Value};

pub use crate::model::HIDDEN;
use crate::{
    config::{Config, Earlier},
    decode::decode,
    engine::explain::may_quote,
    model::{Decoded, EXCERPT_BYTES, Event, EventState, Payload, Record, Request, Scrubber, ShardId},
    runtime::Instance,
    targets::secrets_of,
};

pub const WITHHELD: &str = "(withheld: it may hold a masked field)";
/// Stands in where an email needs an address.
const HIDDEN_ADDRESS: &str = "***@masked.invalid";
/// A text beyond this is cut short, with its size.
const SHOWN_BYTES: usize = 64 << 10;
/// Searching for more would be slow, so everything is withheld instead.
const MAX_SPELLINGS: usize = 4_000;

/// The masking of one event.
#[derive(Clone)]
pub struct Masker {
    config: Arc<Config>,
    values: Scrubber,
    /// The payload, if it has a masked field, with those hidden.
    payload: Option<Value>,
    /// The masked values cannot be known, so whatever might hold them is withheld.
    withholds_all: bool,
}

impl Masker {
    /// Reads the event's record and corrections, unless nothing is to be masked. Blocks.
    pub fn for_event(instance: &Instance, shard: &ShardId, event: &EventState) -> Self {
        Self::with_record(instance, shard, event, || instance.parked_record(shard, event))
    }

    /// For an event that no journal knows.
    pub fn for_payload(config: Arc<Config>, payload: &Payload) -> Self {
        let mut masker = Self { config, values: Scrubber::default(), payload: None, withholds_all: false };
        if !masker.config.mask.is_empty() {
            masker.learn_payload(payload);
        }
        masker
    }

    pub(super) fn with_record(
        instance: &Instance,
        shard: &ShardId,
        event: &EventState,
        record: impl FnOnce() -> Option<Record>,
    ) -> Self {
        let config = instance.storage.current_config();
        let mut masker = Self { config, values: Scrubber::default(), payload: None, withholds_all: false };
        if masker.config.mask.is_empty() {
            return masker;
        }
        match record().map(|record| decode(&record, &masker.config.decode_rules(&shard.topic))) {
            Some(Decoded::Event(event)) => masker.learn_payload(&event.payload),
            _ => masker.withholds_all = true,
        }
        for case in event.operations.iter().filter_map(|operation| operation.case.as_deref()) {
            let corrected = case.fields.map(|body| instance.corrected_fields(shard, body));
            let requested = case
                .request
                .as_ref()
                .and_then(|note| note.body)
                .map(|body| Some(instance.pending_decision(shard, body)?.fields));
            for fields in corrected.into_iter().chain(requested) {
                masker.withholds_all |= fields.is_none();
                masker.learn(&mut Value::Object(fields.unwrap_or_default().0));
            }
        }
        masker
    }

    /// Whether it changes anything.
    pub fn is_active(&self) -> bool {
        self.withholds_all || self.payload.is_some() || !self.values.is_empty()
    }

    /// Bytes that came of the payload, such as a body, a header or a model's summary.
    pub fn text(&self, bytes: &[u8]) -> String {
        self.cut_text(bytes, false)
    }

    /// The start of a response.
    pub fn excerpt(&self, bytes: &[u8]) -> String {
        self.cut_text(&self.without_secrets(bytes), bytes.len() >= EXCERPT_BYTES)
    }

    /// A reason, a cause or a provider's ID, any of which may quote the payload.
    pub fn words(&self, text: &str) -> String {
        if self.withholds_all && !text.is_empty() { WITHHELD.to_owned() } else { self.name(text) }
    }

    /// A header's name. It is no value, so it is never withheld.
    pub fn name(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.values.scrub(&self.without_secrets(text.as_bytes()), false))
            .into_owned()
    }

    /// The event with its causes and messages masked, for whatever is worded from them.
    pub fn messages(&self, event: &EventState) -> EventState {
        let mut event = event.clone();
        for operation in &mut event.operations {
            let is_quoting = may_quote(operation);
            let message =
                operation.problem.iter_mut().filter(|_| is_quoting).map(|problem| &mut problem.message);
            let attempts = operation.attempts.iter_mut().map(|attempt| &mut attempt.cause);
            let causes = attempts.chain(operation.look.iter_mut().map(|look| &mut look.cause)).flatten();
            for text in message.chain(causes) {
                *text = self.words(text);
            }
        }
        event
    }

    /// Names and JSON texts, as values.
    pub fn outputs(&self, named: &[(String, String)]) -> Map<String, Value> {
        let without_secrets =
            |text: &str| String::from_utf8_lossy(&self.without_secrets(text.as_bytes())).into_owned();
        let value = |json: &str| {
            self.value(hide_in_json(serde_json::from_str(json).unwrap_or_default(), &without_secrets))
        };
        named.iter().map(|(name, json)| (name.clone(), value(json))).collect()
    }

    /// Payload fields, by dotted path.
    pub fn fields(&self, fields: Map<String, Value>) -> Map<String, Value> {
        let mut fields = Value::Object(fields);
        self.hide(&mut fields, &mut Vec::new(), &mut |_| {});
        let fields = fields.as_object().into_iter().flatten();
        fields.map(|(path, value)| (path.clone(), self.value(value.clone()))).collect()
    }

    /// Any JSON that came of the payload.
    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if !self.is_active() => value,
            _ if self.withholds_all => WITHHELD.into(),
            _ => hide_in_json(value, &|text| self.words(text)),
        }
    }

    /// A record's value. If a field is masked, only the payload is shown, because the wrapping can hold the payload
    /// in base64, or twice.
    pub fn record_value(&self, bytes: &[u8]) -> String {
        match &self.payload {
            Some(payload) => self.text(self.value(payload.clone()).to_string().as_bytes()),
            None => self.text(bytes),
        }
    }

    /// Renders from an event that has lost its masked values, so that no filter or encoding can carry
    /// one through. `None` if that fails. Pass each part of the result through [`Self::text`].
    pub fn render(
        &self,
        event: &Event,
        earlier: &Earlier,
        render: impl Fn(&Event, &Earlier) -> Option<Request>,
    ) -> Option<Request> {
        let Payload::Json(json) = &event.payload else {
            return render(event, earlier).filter(|_| !self.withholds_all);
        };
        let mut payload = serde_json::from_slice(json).ok().filter(|_| !self.withholds_all)?;
        self.hide(&mut payload, &mut Vec::new(), &mut |_| {});
        let payload = self.value(payload);
        [HIDDEN, HIDDEN_ADDRESS].into_iter().find_map(|stand_in| {
            let json = |value: &Value| {
                value.to_string().replace(&format!("\"{HIDDEN}\""), &format!("\"{stand_in}\""))
            };
            let text = |text: &str| {
                Some(self.words(text)).filter(|masked| masked != HIDDEN).unwrap_or_else(|| stand_in.into())
            };
            let header = |value: &bytes::Bytes| text(&String::from_utf8_lossy(value)).into();
            let event = Event {
                payload: Payload::Json(json(&payload).into()),
                key: event.key.as_deref().map(text),
                headers: event
                    .headers
                    .iter()
                    .map(|(name, value)| (name.clone(), value.as_ref().map(header)))
                    .collect(),
                ..event.clone()
            };
            let outputs = |named: &Vec<_>| {
                self.outputs(named).iter().map(|(name, output)| (name.clone(), json(output))).collect()
            };
            render(&event, &earlier.map(outputs))
        })
    }

    /// Hides the config's secrets, which a stored output or a provider's ID can bring along.
    pub fn without_secrets(&self, text: &[u8]) -> Vec<u8> {
        let of_targets = self.config.targets.iter().map(|target| secrets_of(target));
        let steps = self.config.workflows.iter().flat_map(|workflow| workflow.all_steps());
        of_targets
            .chain(steps.map(|step| &step.secrets))
            .fold(text.to_vec(), |text, secrets| secrets.hide(&text))
    }

    fn cut_text(&self, bytes: &[u8], is_cut: bool) -> String {
        if self.withholds_all {
            return WITHHELD.to_owned();
        }
        let is_long = bytes.len() > SHOWN_BYTES;
        let shown = self.values.scrub(&bytes[..bytes.len().min(SHOWN_BYTES)], is_cut || is_long);
        let shown = String::from_utf8_lossy(&shown);
        if is_long { format!("{shown}... ({} bytes in all)", bytes.len()) } else { shown.into_owned() }
    }

    fn learn_payload(&mut self, payload: &Payload) {
        match payload {
            Payload::Null => {}
            Payload::Json(json) if let Ok(mut payload) = serde_json::from_slice(json) => {
                self.payload = self.learn(&mut payload).then_some(payload);
            }
            _ => self.withholds_all = true,
        }
    }

    /// Hides the masked fields of a payload and remembers their values. Says whether it had any.
    fn learn(&mut self, payload: &mut Value) -> bool {
        let mut values = std::mem::take(&mut self.values);
        let has_any = self.hide(payload, &mut Vec::new(), &mut |value| remember(value, &mut values));
        self.withholds_all |= values.spellings() > MAX_SPELLINGS;
        self.values = values;
        has_any
    }

    fn hide(&self, value: &mut Value, path: &mut Vec<String>, hidden: &mut dyn FnMut(&Value)) -> bool {
        if self.config.mask.covers(path) {
            hidden(&std::mem::replace(value, HIDDEN.into()));
            return true;
        }
        let depth = path.len();
        let mut below = |name: &str, inner: &mut Value| {
            path.extend(name.split('.').map(str::to_owned));
            let has_any = self.hide(inner, path, hidden);
            path.truncate(depth);
            has_any
        };
        match value {
            Value::Object(members) => {
                members.iter_mut().fold(false, |any, (name, member)| any | below(name, member))
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().fold(false, |any, (at, item)| any | below(&at.to_string(), item))
            }
            Value::String(text) if let Some(mut inner) = json_in(text) => {
                let has_any = self.hide(&mut inner, path, hidden);
                if has_any {
                    *text = inner.to_string();
                }
                has_any
            }
            _ => false,
        }
    }
}

/// Passes each string and member name through `hide`. A number that it would change is hidden whole.
fn hide_in_json(value: Value, hide: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| hide_in_json(item, hide)).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(name, member)| (hide(&name), hide_in_json(member, hide))).collect()
        }
        Value::String(text) => hide(&text).into(),
        Value::Number(number) if hide(number.as_str()) != number.as_str() => HIDDEN.into(),
        other => other,
    }
}

fn json_in(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[', '"']).then(|| serde_json::from_str(text).ok())?
}

fn remember(value: &Value, values: &mut Scrubber) {
    match value {
        _ if values.spellings() > MAX_SPELLINGS => {}
        Value::String(text) if let Some(inner) = json_in(text) => remember(&inner, values),
        Value::String(text) => values.add(text),
        Value::Number(number) => values.add(number.as_str()),
        Value::Array(items) => {
            for item in items {
                remember(item, values);
            }
        }
        Value::Object(members) => {
            for member in members.values() {
                remember(member, values);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
