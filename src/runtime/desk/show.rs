//! `show`: all that is known of one event, for the person who must decide about it.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, Caller, Question, list::Names};
use crate::{
    decode::decode,
    ledger::View,
    model::{
        Attempt, BodyRef, Decoded, EventId, EventState, Fault, Operation, OperationKey, OperationState,
        Problem, Record, Request, ShardId, Standing, Verdict, Whereabouts, excerpt_from_body,
    },
    runtime::{Mode, Node, time_text},
};

/// A body beyond this is cut short, with its size.
const SHOWN_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Show {
    /// An event ID or an operation key.
    pub id: String,
}

/// Several events can share an ID: conflicts, and serial IDs on other topics.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    pub events: Vec<Value>,
    pub unreachable: Vec<String>,
}

impl Question for Show {
    type Answer = Shown;
    const CHANGES: bool = false;

    fn path(&self) -> String {
        "/v1/events".into()
    }

    async fn answer(self, node: Arc<Node>, _caller: Caller) -> Result<Shown, Problem> {
        // The person on call asks about an open operation, which needs no pass over the receipts.
        let open = self.clone().search(&node, false).await?;
        if open.events.is_empty() { self.search(&node, true).await } else { Ok(open) }
    }
}

impl Show {
    async fn search(self, node: &Arc<Node>, everything: bool) -> Result<Shown, Problem> {
        let read = move |shown: &mut Shown, node: &Node, shard: &ShardId, view: &View| {
            let open = view.open_events()?;
            let found = find(self.id.trim(), shard, view, &open, everything)?;
            if !found.is_empty() {
                let case = Case { node, shard, names: Names::of(&view.definitions()?), open: &open };
                shown.events.extend(found.values().map(|event| case.event(event)));
            }
            Ok(())
        };
        node.read_ledgers(Shown::default(), read).await
    }
}

impl Answer for Shown {
    fn merge(&mut self, mut other: Self) {
        self.events.append(&mut other.events);
        self.unreachable.append(&mut other.unreachable);
    }

    fn unreachable(&mut self) -> &mut Vec<String> {
        &mut self.unreachable
    }
}

/// By number. Short of `everything`, only an open event with this operation key.
fn find(
    text: &str,
    shard: &ShardId,
    view: &View,
    open: &[EventState],
    everything: bool,
) -> Result<BTreeMap<u64, EventState>, Fault> {
    let (id, key) = (EventId::new(&shard.topic, text), text.parse::<OperationKey>().ok());
    let wanted = |event: &EventState| {
        everything && event.has_id(&id) || event.operations.iter().any(|it| Some(it.key) == key)
    };
    let mut found: BTreeMap<_, _> =
        open.iter().filter(|event| wanted(event)).map(|event| (event.number, event.clone())).collect();
    if everything {
        let fingerprint = id.fingerprint();
        let likely = |other: u64, bytes: &[u8]| {
            other == fingerprint || key.is_some_and(|key| bytes.array_windows().any(|run| *run == key.0))
        };
        view.each_receipt(likely, |event| {
            found.extend(wanted(&event).then_some((event.number, event)));
            Ok(())
        })?;
    }
    Ok(found)
}

struct Case<'a> {
    node: &'a Node,
    shard: &'a ShardId,
    names: Names,
    open: &'a [EventState],
}

impl Case<'_> {
    fn event(&self, event: &EventState) -> Value {
        let record = match event.record {
            Whereabouts::Parked(body) => self.body(body).and_then(|bytes| Record::from_body(&bytes)),
            _ => None,
        };
        let blocks_key = !event.is_finished()
            && matches!(event.standing, Standing::Matched | Standing::Backfilled | Standing::Invalid);
        let behind = self
            .open
            .iter()
            .filter(|other| other.key.is_some() && other.key == event.key && other.number > event.number);
        json!({
            "event_id": event.id.as_ref().map(ToString::to_string),
            "type": event.kind,
            "standing": event.standing.name(),
            "topic": self.shard.topic,
            "partition": self.shard.partition,
            "offset": event.offset,
            "created_at": event.created_ms.map(time_text),
            "digest": event.digest.map(|digest| digest.to_string()),
            "owner": (self.node.mode != Mode::Offline).then_some(&self.node.site.address),
            "waiting_behind": if blocks_key { behind.count() } else { 0 },
            "record": record.as_ref().map(|record| json!({
                "key": record.key.as_deref().map(text),
                "headers": record.headers.iter().map(|(name, value)| (text(name), value.as_deref().map(text))).collect::<Vec<_>>(),
                "value": record.value.as_deref().map(text),
            })),
            "operations": (0..event.operations.len()).map(|place| self.operation(event, place, record.as_ref())).collect::<Vec<_>>(),
        })
    }

    fn operation(&self, event: &EventState, place: usize, record: Option<&Record>) -> Value {
        let operation = &event.operations[place];
        let workflow = self.names.workflow(operation);
        let step = workflow.and_then(|workflow| workflow.step_of(operation));
        let parked = operation.parked_request.and_then(|body| Request::from_body(&self.body(body)?));
        let request = parked.or_else(|| {
            match decode(record?, &self.node.site.current_config().decode_rules(&self.shard.topic)) {
                // Before its turn, the outputs that it reads are not there.
                Decoded::Event(decoded) if event.run_allows(place) => {
                    step?.render_masked(&decoded, operation.key, &workflow?.earlier(event, place)).ok()
                }
                _ => None,
            }
        });
        let decisions = operation.decisions.iter().map(|it| {
            json!({ "action": it.action, "actor": it.actor, "reason": it.reason, "at": time_text(it.at_ms), "attempt": it.attempt, "outputs": it.outputs.as_deref().map(outputs), "replaced": it.replaced.as_deref().map(outputs) })
        });
        json!({
            "key": operation.key.to_string(),
            "workflow": workflow.map(|workflow| &workflow.name),
            "step": step.map(|step| &step.name),
            "target": step.map(|step| &step.target),
            "state": operation.state.name(),
            "attempts": operation.attempt_count(),
            "may_have_happened": operation.may_have_happened() && !step.is_some_and(|step| step.is_model()),
            "problem": operation.problem,
            "provider_id": operation.provider_id,
            "outputs": outputs(operation.outputs.as_deref().unwrap_or_default()),
            "request_digest": operation.request.map(|digest| digest.to_string()),
            "request": request.map(|it| json!({ "method": it.method, "path": it.path, "headers": it.headers, "body": text(&it.body) })),
            "history": operation.attempts.iter().map(|attempt| self.attempt(attempt)).collect::<Vec<_>>(),
            "lookup": operation.look.as_ref().map(|it| {
                json!({ "finding": it.finding.name(), "at": time_text(it.at_ms), "attempt": it.attempt, "cause": it.cause })
            }),
            "confirmation": operation.confirmation.as_ref().map(|it| {
                json!({ "succeeded": it.succeeded, "at": time_text(it.at_ms), "webhook": it.webhook })
            }),
            "decisions": decisions.collect::<Vec<_>>(),
            "next": next_step(event, operation),
        })
    }

    fn attempt(&self, attempt: &Attempt) -> Value {
        json!({
            "number": attempt.number,
            "at": time_text(attempt.at_ms),
            "verdict": attempt.verdict.map(Verdict::name),
            "status": attempt.status,
            "took_ms": attempt.took_ms,
            "cause": attempt.cause,
            "response": attempt.excerpt.and_then(|body| excerpt_from_body(&self.body(body)?)).as_deref().map(text),
        })
    }

    /// `None` once it has been deleted.
    fn body(&self, body: BodyRef) -> Option<Bytes> {
        self.node.site.body(self.shard, body).ok().flatten()
    }
}

pub fn outputs(named: &[(String, String)]) -> Value {
    named
        .iter()
        .map(|(name, json)| (name.clone(), serde_json::from_str(json).unwrap_or(Value::Null)))
        .collect()
}

fn next_step(event: &EventState, operation: &Operation) -> Option<String> {
    let advice = match (operation.state, event.standing) {
        (OperationState::Held, Standing::Conflict | Standing::Expired) => {
            "If it was handled before, `dismiss`. If it is a new event, `accept`."
        }
        (OperationState::Held, Standing::Invalid) => {
            "Fix the cause and restart, then `retry`; or `dismiss` it."
        }
        (OperationState::Held, _) if operation.has_code("APPROVAL_REQUIRED") => "`approve` or `reject` it.",
        (OperationState::Held, _) if operation.has_code("IDENTITY_CONFLICT") => {
            "If the first event covers it, `dismiss`. For a second effect, `accept`."
        }
        (OperationState::Held, _) if operation.doubt.is_some() && operation.cooling_ms.is_some() => {
            "Its request may still be on its way. Wait until this line changes, and then look for it at the target."
        }
        (OperationState::Held, _) if operation.may_have_happened() => {
            "Look for it at the target. If it is there, `confirm`. If it is not, `retry --accept-risk`."
        }
        (OperationState::Held, _) if operation.run.is_some() && operation.undoes.is_none() => {
            "It took no effect. Fix the cause, then `retry`; or end the run: `compensate` undoes its earlier steps, and `cancel` leaves them."
        }
        (OperationState::Held, _) => "It took no effect. Fix the cause, then `retry`; or `cancel` it.",
        (OperationState::Pending, _) => "Nothing: it waits for its turn.",
        (OperationState::Retrying, _) => "Nothing: it will be sent again under the same key.",
        (OperationState::Uncertain, _) => {
            "Nothing yet: a safe resend, a lookup or a webhook will settle it, or else it will be held."
        }
        (OperationState::Awaiting, _) => "Nothing: the target has accepted it, and its webhook is awaited.",
        _ => return None,
    };
    Some(advice.to_owned())
}

fn text(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    if bytes.len() > SHOWN_BYTES {
        format!("{shown}... ({} bytes in all)", bytes.len())
    } else {
        shown.into_owned()
    }
}
