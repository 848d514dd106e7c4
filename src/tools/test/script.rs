//! A case's `responses`, and the replies that a target's client would make of them.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use super::{
    names::{self, Caller},
    values::{Body, headers, milliseconds, with_op_key},
};
use crate::{
    config::{
        Config, Service,
        document::{Field, Mistake, Section, suggest},
    },
    engine::Call,
    model::{Reply, Response, Verdict, Webhook},
    targets::{Ending, retry_after_ms},
    tools::text::span,
};

/// By the name of what makes the request.
#[derive(Default)]
pub struct Script(BTreeMap<String, Vec<Scripted>>);

#[derive(Default)]
pub struct Scripted {
    fate: Fate,
    status: Option<u16>,
    /// For a target that does not speak HTTP.
    verdict: Option<Verdict>,
    message: Message,
    webhook: Option<Message>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Fate {
    #[default]
    Answered,
    TimedOut,
    Unreachable,
}

/// A response or a webhook.
#[derive(Default)]
struct Message {
    /// From the request.
    after_ms: u64,
    headers: Vec<(String, String)>,
    body: Option<Body>,
}

impl Script {
    pub fn read(field: &Field, config: &Config) -> Result<Self, Mistake> {
        let (callers, mut script) = (names::callers(config), BTreeMap::new());
        for entry in field.entries()? {
            let caller = names::find(&callers, entry.key).map_err(|why| field.mistake_at(entry.at, why))?;
            let read = |field| Scripted::read(field, caller, config);
            let responses = entry.value.one_or_more()?.iter().map(read).collect::<Result<_, _>>()?;
            if script.insert(caller.name.clone(), responses).is_some() {
                return Err(field.mistake_at(entry.at, "this step has responses above too. Keep one list."));
            }
        }
        Ok(Self(script))
    }

    /// For the request that has `earlier` others of that name before it. The last response is repeated.
    pub fn response(&self, name: &str, earlier: usize) -> Option<&Scripted> {
        self.0.get(name).and_then(|responses| responses.get(earlier).or(responses.last()))
    }
}

impl Scripted {
    fn read(field: &Field, caller: &Caller, config: &Config) -> Result<Self, Mistake> {
        let status = |field: &Field| field.count(100..=599).map(|status| status as u16);
        let scripted = match field.source() {
            Ok("timeout") => Self { fate: Fate::TimedOut, ..Self::default() },
            Ok("unreachable") => Self { fate: Fate::Unreachable, ..Self::default() },
            Ok(word) if word.starts_with(char::is_alphabetic) => {
                let hint = suggest(word, &["timeout", "unreachable"]);
                return Err(field.mistake(format!("this is no status and no map. {hint}")));
            }
            Ok(_) => Self { status: Some(status(field)?), ..Self::default() },
            Err(_) => {
                let keys = ["status", "verdict", "headers", "json", "text", "after", "timeout", "webhook"];
                let section = field.section_with(&keys)?;
                let times_out = section.optional("timeout", Field::boolean)? == Some(true);
                if times_out {
                    section.only(&["timeout", "webhook"])?;
                }
                let verdicts = Verdict::ALL.map(|verdict| (verdict.name(), verdict));
                let webhook = |field: &Field| match caller.place.step.confirm {
                    Some(_) => Message::read(&field.section_with(&["headers", "json", "text", "after"])?),
                    None => Err(field.mistake("the step has no `confirm`, so nothing would read a webhook.")),
                };
                Self {
                    fate: if times_out { Fate::TimedOut } else { Fate::Answered },
                    status: section.optional("status", status)?,
                    verdict: section.optional("verdict", |field| field.choice(&verdicts))?,
                    message: Message::read(&section)?,
                    webhook: section.optional("webhook", webhook)?,
                }
            }
        };
        let target = config.targets.iter().find(|target| target.name == caller.target);
        match (target.map(|target| &target.service), scripted.status, scripted.verdict) {
            (Some(Service::Http(_)), _, None) => Ok(scripted),
            (Some(Service::Http(_)), ..) => {
                Err(field
                    .mistake("an HTTP target's verdict comes from its response. Give a `status` instead."))
            }
            // The answer to a lookup at Kafka or at an effect is a status.
            (_, Some(_), None) if !caller.only_asks() => Err(field.mistake(format!(
                "{} does not speak HTTP, so a status decides nothing. Give a `verdict`, such as rejected.",
                caller.target
            ))),
            _ => Ok(scripted),
        }
    }

    /// The reply before the step's rules have read it, and how long it takes.
    pub fn reply(&self, call: &Call, config: &Config, wall_ms: i64) -> (Reply, u64) {
        let (target, after_ms) = (&config.targets[call.target], self.message.after_ms);
        let timeout_ms = target.timeout.as_millis() as u64;
        if self.fate == Fate::Unreachable {
            return (Ending::NeverSent.without_response("connection refused"), 0);
        }
        if self.fate == Fate::TimedOut || after_ms >= timeout_ms {
            let cause = format!("no reply within {}", span(timeout_ms));
            return (Ending::NoAnswer.without_response(cause), timeout_ms);
        }
        let Webhook { headers, mut body } = self.message.render(call);
        let is_cut = body.len() > config.limits.response_bytes;
        body.truncate(config.limits.response_bytes);
        let usual = if matches!(target.service, Service::Postgres(_) | Service::Smtp(_)) { 0 } else { 200 };
        let mut response = Response { status: self.status.unwrap_or(usual), headers, body, is_cut };
        if !matches!(target.service, Service::Http(_)) {
            let verdict = self.verdict.unwrap_or(Verdict::Done);
            if verdict != Verdict::Done {
                response.status = self.status.unwrap_or(0);
            }
            return (Reply::answered(verdict, response), after_ms);
        }
        let now = UNIX_EPOCH + Duration::from_millis(wall_ms as u64 + after_ms);
        let wait = response.headers.iter().find(|(name, _)| name == "retry-after");
        let retry_after_ms = wait.and_then(|(_, value)| retry_after_ms(value, now));
        let contract = Some(&call.route.terms.contract).filter(|_| !call.is_lookup());
        (
            Reply { retry_after_ms, ..Ending::of_status(response.status, contract).with_response(response) },
            after_ms,
        )
    }

    /// With how long after the request it comes.
    pub fn webhook(&self, call: &Call) -> Option<(Webhook, u64)> {
        self.webhook.as_ref().map(|webhook| (webhook.render(call), webhook.after_ms))
    }
}

impl Message {
    fn read(section: &Section) -> Result<Self, Mistake> {
        let (mut headers, body) = (headers(section)?, Body::read(section)?);
        if matches!(body, Some(Body::Json(_))) && headers.iter().all(|(name, _)| name != "content-type") {
            headers.push(("content-type".to_owned(), "application/json".to_owned()));
        }
        Ok(Self { after_ms: section.optional("after", milliseconds)?.unwrap_or(0), headers, body })
    }

    fn render(&self, call: &Call) -> Webhook {
        let key = &call.request.key;
        Webhook {
            headers: self
                .headers
                .iter()
                .map(|(name, value)| (name.clone(), with_op_key(value, key)))
                .collect(),
            body: self.body.as_ref().map(|body| body.bytes(key)).unwrap_or_default().into(),
        }
    }
}
