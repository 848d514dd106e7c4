//! A step's `batch`: one request from those of many operations, and each one's part of the reply.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    definition::Tree,
    error::Mistake,
    http::CONTENT_TYPE,
    outputs::identifier,
    rules::{RuleDefinition, Rules},
    template::{self, CompileContext, Scope, Snippet, Source},
    tree::TreeTemplate,
};
use crate::model::{Code, OperationKey, Problem, Reply, Request, Response, Verdict};

/// The header of an SQL request whose body has one list of parameters for each member.
pub const SQL_BATCH: &str = "batch";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchDefinition {
    pub size: u32,
    pub wait_ms: u64,
    pub bytes: u64,
    pub ndjson: bool,
    pub json: Option<Tree>,
    pub results: Option<Source>,
    pub index: Option<Source>,
    pub rules: Vec<RuleDefinition>,
}

pub struct Batching {
    pub size: usize,
    pub wait_ms: u64,
    /// For the items and their separators.
    pub room: usize,
    label: String,
    form: Form,
    results: Option<Snippet>,
    index: Option<Snippet>,
    rules: Rules,
}

enum Form {
    /// A list, alone or within this.
    Json(Option<TreeTemplate>),
    Lines,
    Sql,
}

impl Batching {
    pub fn compile(stored: &BatchDefinition, is_sql: bool, step: &CompileContext) -> Result<Self, Mistake> {
        let context = |names, extra| CompileContext { names, extra, ..step.child("batch") };
        let (of_batch, of_result) = (context(Scope::BATCH, &[]), context(Scope::RESPONSE, Scope::RESULT));
        let around = stored.json.as_ref().map(|tree| TreeTemplate::compile(tree, &of_batch.child("json")));
        let mut batching = Self {
            size: stored.size as usize,
            wait_ms: stored.wait_ms,
            room: 0,
            form: match around.transpose()? {
                _ if is_sql => Form::Sql,
                _ if stored.ndjson => Form::Lines,
                around => Form::Json(around),
            },
            results: template::compile_optional(&stored.results, &context(Scope::RESPONSE, &[]), "results")?,
            index: template::compile_optional(&stored.index, &of_result, "index")?,
            rules: Rules::compile(&stored.rules, &of_result)?,
            label: of_batch.label,
        };
        let body_of = |items: &[&[u8]]| batching.body(&OperationKey([0; 16]).to_string(), items, false);
        let empty = body_of(&[]).map_or(0, |body| body.len());
        if body_of(&[b"{}"]).is_ok_and(|body| body.len() == empty) {
            let why = "leaves out the items. Put `{{ batch.items }}` where they belong.";
            return Err(Mistake::new(Default::default(), format!("{}.json: {why}", batching.label)));
        }
        batching.room = (stored.bytes as usize).saturating_sub(empty);
        Ok(batching)
    }

    /// Whether only the reply's body can say what became of each member.
    pub fn reads_results(&self) -> bool {
        self.results.is_some()
    }

    /// How much of the room one operation's request takes.
    pub fn size_of(&self, item: &Request) -> Result<usize, Problem> {
        let invalid = |why: &str| Problem::new(Code::RequestInvalid, format!("{}: {why}", self.label));
        if serde_json::from_slice::<&RawValue>(&item.body).is_err() {
            return Err(invalid("its item is not JSON. Build one with `request.json`."));
        }
        Some(item.body.len() + 1)
            .filter(|size| *size <= self.room)
            .ok_or_else(|| invalid("its item alone is over the limit that `bytes` sets."))
    }

    /// The items differ only in their bodies, and there is at least one.
    pub fn join(&self, key: OperationKey, items: &[&Request], masked: bool) -> Result<Request, Problem> {
        let bodies: Vec<&[u8]> = items.iter().map(|item| &item.body[..]).collect();
        let mut request = Request { key: key.to_string(), ..items[0].clone() };
        request.body = self.body(&request.key, &bodies, masked)?;
        let usual_type = (CONTENT_TYPE.to_owned(), "application/json".to_owned());
        match self.form {
            Form::Sql => request.headers.push((SQL_BATCH.to_owned(), items.len().to_string())),
            Form::Lines if let Some(stated) = request.headers.iter_mut().find(|it| **it == usual_type) => {
                stated.1 = "application/x-ndjson".to_owned();
            }
            Form::Lines | Form::Json(_) => {}
        }
        Ok(request)
    }

    fn body(&self, key: &str, items: &[&[u8]], masked: bool) -> Result<Bytes, Problem> {
        let list = || Bytes::from([b"[", &items.join(&b',')[..], b"]"].concat());
        Ok(match &self.form {
            Form::Json(None) | Form::Sql => list(),
            Form::Json(Some(around)) => {
                let mut json = String::new();
                around.write_json(&Scope::batch(key, &list(), masked), &mut json)?;
                json.into()
            }
            Form::Lines => items.iter().flat_map(|item| lines_of(item)).collect(),
        })
    }

    /// What a *done* for the whole batch says of each of its `count` members, or why it says nothing sure.
    pub fn replies(&self, whole: &Reply, count: usize) -> Result<Vec<Reply>, &'static str> {
        let Some(response) = &whole.response else {
            return if self.reads_results() { Err(NO_RESULTS) } else { Ok(vec![whole.clone(); count]) };
        };
        let own = |body: Bytes| Response { body, headers: response.headers.clone(), ..*response };
        let results = match (&self.results, &self.form) {
            (Some(_), _) if response.is_cut => return Err("the results were cut short"),
            (Some(code), _) => self.place(read_list(code, response).ok_or(NO_RESULTS)?, count)?,
            (None, Form::Sql) => sql_results(response, count),
            (None, _) => vec![response.body.clone(); count],
        };
        let reply = |body: Bytes| {
            let has_result = !body.is_empty();
            let mut reply = Reply { response: Some(own(body)), ..whole.clone() };
            if has_result {
                self.rules.apply(&Request::default(), &mut reply);
            }
            reply
        };
        Ok(results.into_iter().map(reply).collect())
    }

    /// By member. It is empty for one that `index` leaves out.
    fn place(&self, results: Vec<Bytes>, count: usize) -> Result<Vec<Bytes>, &'static str> {
        let Some(code) = &self.index else {
            return if results.len() == count {
                Ok(results)
            } else {
                Err("there is not one result for each item")
            };
        };
        let mut placed = vec![Bytes::new(); count];
        for body in results {
            let result = Response { body, ..Response::default() };
            let index =
                identifier(code, &Scope::response(&result)).and_then(|text| text.parse::<usize>().ok());
            *index.and_then(|index| placed.get_mut(index)).ok_or("a result's `index` names no item")? =
                result.body;
        }
        Ok(placed)
    }
}

const NO_RESULTS: &str = "`batch.results` gives no list";

/// A list gives a line for each of its elements. A line break in JSON can only be space between values.
fn lines_of(item: &[u8]) -> Vec<u8> {
    let parts: Option<Vec<&RawValue>> = serde_json::from_slice(item).ok();
    let lines = parts.map_or(vec![item], |parts| parts.iter().map(|part| part.get().as_bytes()).collect());
    let bytes =
        lines.into_iter().flat_map(|line| line.iter().filter(|byte| !b"\r\n".contains(byte)).chain(b"\n"));
    bytes.copied().collect()
}

fn read_list(code: &Snippet, response: &Response) -> Option<Vec<Bytes>> {
    let mut json = String::new();
    code.with_value(&Scope::response(response), |value| template::write_json(value, &mut json)).ok()?;
    serde_json::from_str(&json).ok().map(owned)
}

/// The transaction is committed whatever the body holds. It has results only if something reads them.
fn sql_results(response: &Response, count: usize) -> Vec<Bytes> {
    let results = serde_json::from_slice(&response.body).ok().map(owned);
    results.filter(|results| results.len() == count).unwrap_or_else(|| vec![Bytes::new(); count])
}

fn owned(values: Vec<&RawValue>) -> Vec<Bytes> {
    values.into_iter().map(|value| value.get().to_owned().into()).collect()
}

/// A 207 is otherwise *unknown*, since nothing could say which parts have worked.
pub fn accept_multi_status(reply: &mut Reply) {
    if reply.status() == Some(207) {
        (reply.verdict, reply.caution) = (Verdict::Done, Default::default());
    }
}
