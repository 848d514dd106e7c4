//! Records that need a schema. Each is rewritten as `JsonConverter` would have written it, and then read
//! like any other, so that its ID, key and digest do not depend on the converter.
//!
//! Nothing here fetches. The edge fills [`Schemas`] before it hands a record over.

mod avro;
mod datum;
mod format;
mod framing;
mod guided;
mod imports;
mod logical;
mod problem;
mod protobuf;

use std::{collections::HashMap, fmt, sync::Arc};

use bytes::Bytes;
use parking_lot::RwLock;

use self::{
    datum::{Budget, Datum, Form},
    framing::{Frame, Origin},
};
pub use self::{
    format::{Schema, Source},
    framing::{Framing, Part, SchemaId},
    problem::{NOT_LOADED, is_about_schema, unknown as unknown_schema, unusable as unusable_schema},
};
use super::{Reader, converter::Unwrapped, json::Object};
use crate::model::{DecodeRules, Decoded, Problem, Record, SchemaReader, Shape};

/// Bytes that only look framed can name any number of schemas that do not exist.
const MOST_UNREADY: usize = 1024;

#[derive(Default)]
pub struct Schemas {
    pub framing: Framing,
    pub has_registry: bool,
    pub files_by_id: HashMap<u64, Arc<Schema>>,
    pub files_by_topic: HashMap<(Part, String), Arc<Schema>>,
    pub fetched: RwLock<HashMap<SchemaId, Result<Arc<Schema>, Problem>>>,
}

impl Schemas {
    /// What the registry is to be asked for before this record is read.
    pub fn wanted_by(&self, record: &Record, rules: &DecodeRules) -> Vec<SchemaId> {
        let frames = [Part::Key, Part::Value].into_iter().filter_map(|it| self.frame(record, it, rules));
        let ids = frames.filter_map(|frame| match frame.origin {
            Origin::Prefix(id) | Origin::Header(id) => Some(id),
            Origin::Topic(_) | Origin::Unreadable(_) => None,
        });
        ids.filter(|id| self.has_registry && self.get(*id).is_err()).collect()
    }

    /// Those that were refused, or only [noted](Self::note).
    pub fn unready(&self) -> Vec<SchemaId> {
        self.fetched.read().iter().filter(|(_, schema)| schema.is_err()).map(|(id, _)| *id).collect()
    }

    /// A held record names it, so a person may soon need it.
    pub fn note(&self, id: SchemaId) {
        self.fetched.write().entry(id).or_insert_with(|| Err(problem::not_loaded(id)));
    }

    pub fn insert(&self, id: SchemaId, schema: Result<Schema, Problem>) {
        let mut fetched = self.fetched.write();
        if schema.is_err() && fetched.values().filter(|it| it.is_err()).count() >= MOST_UNREADY {
            let victim = fetched.iter().find(|(_, it)| it.is_err()).map(|(id, _)| *id);
            victim.inspect(|id| _ = fetched.remove(id));
        }
        fetched.insert(id, schema.map(Arc::new));
    }

    pub fn get(&self, id: SchemaId) -> Result<Arc<Schema>, Problem> {
        match id.number().and_then(|number| self.files_by_id.get(&number)) {
            Some(file) => Ok(file.clone()),
            None if !self.has_registry => Err(problem::no_file(id)),
            None => self.fetched.read().get(&id).cloned().unwrap_or_else(|| Err(problem::not_loaded(id))),
        }
    }

    fn frame<'a>(&'a self, record: &'a Record, part: Part, rules: &DecodeRules) -> Option<Frame<'a>> {
        let of_topic = || self.files_by_topic.get(&(part, record.topic.to_string()));
        let file = (!self.files_by_topic.is_empty()).then(of_topic).flatten();
        let is_carried = part == Part::Value && rules.shape == Shape::Opaque;
        self.framing.find(record, part, file).filter(|_| !is_carried)
    }

    fn datum(&self, frame: &Frame<'_>, part: Part, rules: &DecodeRules) -> Result<Datum, Problem> {
        let (schema, name) = match frame.origin {
            Origin::Prefix(id) | Origin::Header(id) => (self.get(id)?, Some(id)),
            Origin::Topic(schema) => (schema.clone(), None),
            Origin::Unreadable(why) => return Err(problem::framing_unreadable(part, why)),
        };
        schema.read(frame, &mut Budget::new(rules)).map_err(|flaw| problem::of(flaw, part, name, rules))
    }
}

impl SchemaReader for Schemas {
    fn read(&self, record: &Record, rules: &DecodeRules) -> Option<Decoded> {
        let (key, value) = (self.frame(record, Part::Key, rules), self.frame(record, Part::Value, rules));
        if key.is_none() && value.is_none() {
            return None;
        }
        let mut plain = record.clone();
        let refuse = |record: &Record, problem| Some(Reader { record, rules }.refuse(problem));
        match key.map(|frame| self.datum(&frame, Part::Key, rules)) {
            Some(Ok(key)) => plain.key = Some(key.json(Form::Connect).into()),
            Some(Err(problem)) => return refuse(&Record { key: None, ..plain }, problem),
            None => {}
        }
        if record.size() > rules.max_record_bytes {
            return refuse(&plain, super::problem::record_too_large(record.size(), rules.max_record_bytes));
        }
        let datum = match value.map(|frame| self.datum(&frame, Part::Value, rules)) {
            Some(Ok(datum)) => datum,
            Some(Err(problem)) => return refuse(&plain, problem),
            None => return Some(read_json(&plain, rules)),
        };
        let outline = datum.outline();
        plain.value = Some(wrapped(&outline, &datum, Form::Connect));
        let decoded = Reader { record: &plain, rules }.read();
        Some(match rules.logical_types {
            Some(false) => decoded,
            None | Some(true) => with_logical_types(decoded, &plain, rules, &outline, &datum),
        })
    }

    fn key_encoding(&self, record: &Record, rules: &DecodeRules) -> Option<String> {
        // An ID in the key is hashed with it, so another ID is another partition.
        Some(match self.frame(record, Part::Key, rules)?.origin {
            Origin::Prefix(id) => format!("registry:{}", id.number()?),
            // Only another schema can give the same key other bytes.
            Origin::Header(id) => format!("registry:header {id}"),
            Origin::Topic(_) | Origin::Unreadable(_) => "registry:unframed".to_owned(),
        })
    }
}

impl fmt::Debug for Schemas {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Schemas")
    }
}

/// A record whose value needs no registry. With `decode.logical_types`, the schema that `JsonConverter`
/// put beside the value is heeded.
pub(super) fn read_json(record: &Record, rules: &DecodeRules) -> Decoded {
    let reader = Reader { record, rules };
    let decoded = reader.read();
    let is_wanted = rules.logical_types == Some(true) && rules.shape != Shape::Opaque;
    let Some(wrapper) = record.value.as_deref().filter(|_| is_wanted).and_then(Object::parse) else {
        return decoded;
    };
    let inner = Unwrapped::strictly(&wrapper).zip(wrapper.get("schema"));
    let Some((inner, schema)) = inner.filter(|_| matches!(decoded, Decoded::Event(_))) else {
        return decoded;
    };
    let guides = serde_json::from_str(schema.text()).map(guided::Guides::alone);
    let datum = guides
        .map_err(|_| datum::Flaw::TooDeep)
        .and_then(|guides| guides.read(inner.value, &mut Budget::new(rules)));
    match datum {
        Ok(datum) => with_logical_types(decoded, record, rules, schema.text(), &datum),
        Err(flaw) => reader.refuse(problem::of(flaw, Part::Value, None, rules)),
    }
}

/// Only the payload changes. The digest stays that of Connect's form, which every converter can give.
fn with_logical_types(
    mut decoded: Decoded,
    record: &Record,
    rules: &DecodeRules,
    schema: &str,
    datum: &Datum,
) -> Decoded {
    if let Decoded::Event(event) = &mut decoded
        && datum.has_logical_types()
    {
        let record = Record { value: Some(wrapped(schema, datum, Form::Logical)), ..record.clone() };
        // Its other parts have been read, and need not be readable in this form.
        let rules = DecodeRules { key: None, kind: None, created_at: None, ..rules.clone() };
        match (Reader { record: &record, rules: &rules }).read() {
            Decoded::Event(logical) => event.payload = logical.payload,
            refused => return refused,
        }
    }
    decoded
}

fn wrapped(schema: &str, datum: &Datum, form: Form) -> Bytes {
    format!(r#"{{"schema":{schema},"payload":{}}}"#, datum.json(form)).into()
}
