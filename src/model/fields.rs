//! Corrected fields of a payload.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Event, OperationKey, Payload, text_from_body, text_to_body};

/// Values by dotted path, in which a number is a place in a list. They apply in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_body(&self, of: OperationKey) -> Bytes {
        text_to_body(of, &serde_json::to_string(self).expect("JSON values are plain data"))
    }

    pub fn from_body(bytes: &[u8]) -> Option<Self> {
        serde_json::from_str(&text_from_body(bytes)?).ok()
    }

    /// The event with these values in its payload, or the first path that has no place there.
    pub fn apply(&self, event: &Event) -> Result<Event, String> {
        let mut payload = event.payload.json().unwrap_or_default();
        for (path, value) in &self.0 {
            *place_for(&mut payload, path).ok_or_else(|| path.clone())? = value.clone();
        }
        let payload =
            if self.is_empty() { event.payload.clone() } else { Payload::Json(payload.to_string().into()) };
        Ok(Event { payload, ..event.clone() })
    }
}

impl Payload {
    pub fn json(&self) -> Option<Value> {
        match self {
            Self::Json(text) => serde_json::from_slice(text).ok(),
            Self::Null | Self::Bytes(_) => None,
        }
    }
}

pub fn value_at<'a>(payload: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(payload, |value, part| match value {
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        _ => value.get(part),
    })
}

/// Adds the last member if its object lacks it.
fn place_for<'a>(payload: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(payload, |value, part| match value {
        Value::Array(items) => items.get_mut(part.parse::<usize>().ok()?),
        Value::Object(members) if !part.is_empty() => Some(members.entry(part).or_insert(Value::Null)),
        _ => None,
    })
}
