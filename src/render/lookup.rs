//! A step's `lookup`: a harmless question to the provider about whether the effect is there.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    definition::RequestDefinition,
    error::Mistake,
    message::Message,
    outputs::{self, Outputs},
    record::RecordDefinition,
    sql::SqlDefinition,
    step::Step,
    target::StepTarget,
    template::{self, CompileContext, Earlier, Scope, Snippet, Source},
};
use crate::model::{Details, Event, OperationKey, Problem, Reply, Request, Response, Verdict};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupDefinition {
    pub target: String,
    pub request: Option<RequestDefinition>,
    pub sql: Option<SqlDefinition>,
    pub found: Source,
    pub absent: Option<Source>,
    pub provider_id: Option<Source>,
    pub outputs: Vec<(String, Source)>,
    pub timing: Timing,
    /// For a Kafka step, whose topic is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<RecordDefinition>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    /// How long after a write the provider may still not show it.
    pub lag_ms: u64,
    pub before_send: bool,
    /// How many lookups may be inconclusive after each attempt.
    pub attempts: u32,
    pub initial_ms: u64,
    pub max_ms: u64,
    /// Between two lookups of a held operation.
    pub recheck_ms: u64,
}

pub struct Lookup {
    pub target: String,
    pub timing: Timing,
    message: Message,
    found: Snippet,
    absent: Option<Snippet>,
    provider_id: Option<Snippet>,
    outputs: Outputs,
}

/// What the provider says. The engine decides whether enough time has passed to believe `Absent`.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Found(Details),
    Absent,
    CannotTell(String),
}

impl Lookup {
    pub fn compile(stored: &LookupDefinition, context: &CompileContext) -> Result<Self, Mistake> {
        let answer = CompileContext { label: context.label.clone(), names: Scope::LOOKUP, ..*context };
        let code = |source: &Source, key: &str| template::compile_expression(source, &answer.child(key));
        Ok(Self {
            target: stored.target.clone(),
            timing: stored.timing,
            message: match &stored.message {
                Some(record) => Message::of_record(record, context)?,
                None => Message::of_question(stored.request.as_ref(), stored.sql.as_ref(), context)?,
            },
            found: code(&stored.found, "found")?,
            absent: template::compile_optional(&stored.absent, &answer, "absent")?,
            provider_id: template::compile_optional(&stored.provider_id, &answer, "provider_id")?,
            outputs: Outputs::compile(&stored.outputs, &answer)?,
        })
    }

    pub fn suits(&self, target: &impl StepTarget) -> bool {
        self.message.suits(target.protocol())
    }

    pub fn can_prove_absence(&self) -> bool {
        self.absent.is_some()
    }

    /// `sent` is the version of the step that made the request, so its `op.key` is the one that the provider has.
    pub fn render(
        &self,
        sent: &Step,
        event: &Event,
        id: OperationKey,
        earlier: &Earlier,
    ) -> Result<Request, Problem> {
        self.message.render(event, &Scope::operation(event, &sent.keys(event, id, earlier, false)?, false))
    }

    pub fn answer(
        &self,
        sent: &Step,
        target: &impl StepTarget,
        event: &Event,
        id: OperationKey,
        earlier: &Earlier,
        reply: &Reply,
    ) -> Answer {
        let cannot_tell =
            |why: &str| Answer::CannotTell(format!("{}{why}", sent.secrets.hide_text(&reply.detail())));
        // A condition such as `status != 200` must not take an outage or a bad token for absence.
        let is_answer = reply.verdict.is_an_answer();
        let (Some(response), Ok(keys)) =
            (reply.response.as_ref().filter(|_| is_answer), sent.keys(event, id, earlier, false))
        else {
            return cannot_tell("");
        };
        if response.is_cut {
            return cannot_tell(", and the body was cut short");
        }
        let scope = Scope::lookup(event, &keys, response);
        match (self.found.holds(&scope), self.absent.as_ref().is_some_and(|absent| absent.holds(&scope))) {
            (true, false) => {
                let as_reply = sent.details(target, response);
                let stated = self.provider_id.as_ref().map(|code| outputs::identifier(code, &scope));
                let mut details = Details {
                    provider_id: stated.unwrap_or(as_reply.provider_id),
                    outputs: self.outputs.values(&scope).or(as_reply.outputs),
                };
                if sent.rules.judge_lookups() || target.rules().judge_lookups() {
                    // A request that reads a model's answer does not render here, since lookups never see those.
                    let (request, id) = (sent.render(event, id, earlier).unwrap_or_default(), id.to_string());
                    let marks = [details.provider_id.as_deref(), Some(keys.key.as_str()), Some(id.as_str())];
                    let marks: Vec<_> = marks.into_iter().flatten().collect();
                    if is_unfinished(sent, target, &request, response, &marks) {
                        return cannot_tell(", and a rule reads what it found as not done");
                    }
                }
                reply.secrets.withhold(&mut details);
                sent.secrets.withhold(&mut details);
                Answer::Found(details)
            }
            (false, true) => Answer::Absent,
            (true, true) => cannot_tell(", and both `found` and `absent` hold"),
            (false, false) => cannot_tell(", and neither `found` nor `absent` holds"),
        }
    }
}

/// Whether a lookup has found an object that is not the effect, such as a payment that exists but is unpaid.
///
/// The rules with `lookups` decide. In a list, `marks` pick the object: they are texts that only it holds, the
/// most reliable first. If several objects remain, the rules must refuse each.
fn is_unfinished(
    step: &Step,
    target: &impl StepTarget,
    request: &Request,
    answer: &Response,
    marks: &[&str],
) -> bool {
    let is_refused = |body: &bytes::Bytes| {
        let found = Response { status: 200, body: body.clone(), ..Response::default() };
        let verdict =
            step.rules.judge_found(request, &found).or_else(|| target.rules().judge_found(request, &found));
        verdict.is_some_and(|verdict| verdict != Verdict::Done)
    };
    let json: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let Some(list) = json["data"].as_array().or(json.as_array()).filter(|list| !list.is_empty()) else {
        return is_refused(&answer.body);
    };
    let items: Vec<String> = list.iter().map(Value::to_string).collect();
    let marked = |mark: &&str| {
        let quoted = Value::from(*mark).to_string();
        Some(items.iter().filter(|item| item.contains(&quoted)).collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
    };
    let candidates = marks.iter().find_map(marked).unwrap_or_else(|| items.iter().collect());
    candidates.into_iter().all(|item| is_refused(&item.clone().into()))
}
