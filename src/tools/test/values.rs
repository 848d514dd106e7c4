//! The kinds of value that several parts of a case have.

use serde_json::Value;

use crate::config::{
    document::{Field, Kind, Mistake, Section, json_in},
    duration,
};

/// No case can know an operation's key beforehand, so it writes this.
const KEY: &str = "{{ op.key }}";

pub fn with_op_key(text: &str, key: &str) -> String {
    text.replace(KEY, key)
}

pub fn json_with_op_key(json: &Value, key: &str) -> Value {
    match json {
        Value::String(text) => with_op_key(text, key).into(),
        Value::Array(items) => items.iter().map(|item| json_with_op_key(item, key)).collect(),
        Value::Object(members) => {
            members.iter().map(|(name, value)| (name.clone(), json_with_op_key(value, key))).collect()
        }
        other => other.clone(),
    }
}

pub fn text(field: &Field) -> Result<String, Mistake> {
    field.source().map(str::to_owned)
}

/// Unlike a setting's, it may be zero.
pub fn milliseconds(field: &Field) -> Result<u64, Mistake> {
    let read = |text: &str| duration(text).map(|duration| duration.as_millis() as u64);
    field.parsed("a duration with its unit, such as 0s, 200ms, 30m or 3d", read)
}

/// Each item of a list, which may be empty, or a single value.
pub fn each<'a, T>(
    field: &Field<'a>,
    read: impl FnMut(&Field<'a>) -> Result<T, Mistake>,
) -> Result<Vec<T>, Mistake> {
    match &field.node.kind {
        Kind::List(items) if items.is_empty() => Ok(Vec::new()),
        Kind::Null => Err(field.mistake("has no value. Give it one, or write [] for none.")),
        _ => field.one_or_more()?.iter().map(read).collect(),
    }
}

/// With their names in lower case.
pub fn headers(section: &Section) -> Result<Vec<(String, String)>, Mistake> {
    let entries = section.optional("headers", Field::entries)?.unwrap_or_default();
    entries.iter().map(|entry| Ok((entry.key.to_lowercase(), text(&entry.value)?))).collect()
}

#[derive(Clone)]
pub enum Body {
    Json(Value),
    Text(String),
}

impl Body {
    pub fn read(section: &Section) -> Result<Option<Self>, Mistake> {
        Ok(match section.at_most_one(&["json", "text"])? {
            Some(("json", field)) => Some(Self::Json(json_in(&field))),
            Some((_, field)) => Some(Self::Text(text(&field)?)),
            None => None,
        })
    }

    pub fn bytes(&self, key: &str) -> Vec<u8> {
        match self {
            Self::Json(json) => json_with_op_key(json, key).to_string().into(),
            Self::Text(text) => with_op_key(text, key).into(),
        }
    }
}
