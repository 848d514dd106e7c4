//! `outputs` and `provider_id`: what a receipt keeps of a response, a lookup or a webhook.
//! Reading them never fails, since the effect has happened.

use super::{
    error::Mistake,
    template::{self, CompileContext, Scope, Snippet, Source},
};
use crate::model::Response;

const MAX_OUTPUT_BYTES: usize = 1024;
const MAX_PROVIDER_ID_BYTES: usize = 255;

pub struct Outputs(Vec<(String, Snippet)>);

impl Outputs {
    pub fn compile(stored: &[(String, Source)], owner: &CompileContext) -> Result<Self, Mistake> {
        let output = |(name, source): &(String, Source)| {
            Ok((name.clone(), template::compile_expression(source, &owner.child("outputs").child(name))?))
        };
        stored.iter().map(output).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name and JSON text of each. One that is missing or over the limit is left out, so that a step which reads it is held.
    pub fn values(&self, scope: &Scope) -> Option<Vec<(String, String)>> {
        let output = |(name, code): &(String, Snippet)| {
            let mut json = String::new();
            let written = code.with_value(scope, |value| template::write_json(value, &mut json));
            (written.is_ok() && json.len() <= MAX_OUTPUT_BYTES).then(|| (name.clone(), json))
        };
        (!self.is_empty()).then(|| self.0.iter().filter_map(output).collect())
    }
}

/// An event's record in the journal holds the outputs of all its items, and a batch's those of all its members. So
/// each of those keeps only as much as one output may have.
pub fn keep_few(outputs: &mut Vec<(String, String)>) {
    let mut bytes = 0;
    outputs.retain(|(_, json)| {
        bytes += json.len();
        bytes <= MAX_OUTPUT_BYTES
    });
}

/// The text or number that `code` gives.
pub fn identifier(code: &Snippet, scope: &Scope) -> Option<String> {
    let mut json = String::new();
    code.with_value(scope, |value| template::write_json(value, &mut json)).ok()?;
    identifier_in(&json)
}

/// The `id` of a JSON response, which is where most providers name what they made.
pub fn usual_provider_id(response: &Response) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Made<'a> {
        #[serde(borrow)]
        id: &'a serde_json::value::RawValue,
    }
    if !response.body.starts_with(b"{") {
        return None;
    }
    identifier_in(serde_json::from_slice::<Made>(&response.body).ok()?.id.get())
}

fn identifier_in(json: &str) -> Option<String> {
    match json.as_bytes().first().filter(|_| json.len() <= MAX_PROVIDER_ID_BYTES)? {
        b'"' => serde_json::from_str(json).ok(),
        b'0'..=b'9' => Some(json.to_owned()),
        _ => None,
    }
}
