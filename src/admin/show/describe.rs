//! One event's state and bodies, turned into what `show` answers.

use serde_json::Value;

use super::{answer::*, neighbours::Neighbours, words};
use crate::{
    admin::{
        Caller,
        list::Names,
        mask::{Masker, WITHHELD},
        search::Rank,
        selector::Matched,
    },
    config::{Config, Workflow},
    decode::decode,
    engine::{
        Verb,
        explain::{self, Obstacles},
        fitting_verbs, needs_second,
    },
    model::{
        Attempt, Decision, Decoded, Event, EventState, Note, Operation, OperationKey, Pause, Record, Request,
        ShardId, Verdict, excerpt_from_body, text_from_body, value_at,
    },
    runtime::{Instance, Mode, time_text},
};

const MAX_CORRECTABLE: usize = 200;

/// One event, with all that is needed to describe it to one caller.
pub struct EventView<'a> {
    pub instance: &'a Instance,
    pub config: &'a Config,
    pub caller: &'a Caller,
    pub shard: &'a ShardId,
    pub names: &'a Names,
    pub pauses: &'a [Pause],
    pub event: &'a EventState,
    pub neighbours: &'a Neighbours,
    pub record: Option<Record>,
    pub masker: Masker,
}

impl EventView<'_> {
    pub fn event(&self, matched: Matched, duplicates: u64) -> ShownEvent {
        let Self { event, instance, shard, masker, .. } = self;
        let decoded = match self
            .record
            .as_ref()
            .map(|record| decode(record, &self.config.decode_rules(&shard.topic)))
        {
            Some(Decoded::Event(decoded)) => Some(decoded),
            _ => None,
        };
        let (waiting_behind, behind) =
            self.neighbours.behind(|later, place| self.is_seen(&later.operations[place]));
        let places = (0..event.operations.len()).filter(|place| self.is_seen(&event.operations[*place]));
        let header = |(name, value): &(bytes::Bytes, Option<bytes::Bytes>)| {
            (masker.name(&String::from_utf8_lossy(name)), value.as_deref().map(|value| masker.text(value)))
        };
        ShownEvent {
            event_id: event.id.as_ref().map(ToString::to_string),
            kind: event.kind.clone(),
            classification: event.classification.name().to_owned(),
            topic: shard.topic.to_string(),
            partition: shard.partition,
            offset: event.offset,
            created_at: event.created_ms.map(time_text),
            digest: event.digest.map(|digest| digest.to_string()),
            owner: (instance.mode != Mode::Offline).then(|| instance.storage.address.clone()),
            waiting_behind,
            behind,
            duplicates,
            rank: Rank::of(event, matched),
            masked: masker.is_active(),
            record: self.record.as_ref().map(|record| ShownRecord {
                key: record.key.as_deref().map(|key| masker.text(key)),
                headers: record.headers.iter().map(header).collect(),
                value: record.value.as_deref().map(|value| masker.record_value(value)),
            }),
            operations: places.map(|place| self.operation(place, decoded.as_ref())).collect(),
        }
    }

    fn is_seen(&self, operation: &Operation) -> bool {
        self.names.is_seen_by(self.caller, operation)
    }

    fn operation(&self, place: usize, as_read: Option<&Event>) -> ShownOperation {
        let Self { event, names, masker, .. } = self;
        let (operation, key_at) =
            (&event.operations[place], |place: usize| event.operations[place].key.to_string());
        let (step, case) = (names.step(operation), operation.case.as_deref().cloned().unwrap_or_default());
        let fields = match event.fields_of(place) {
            Some(body) => self.instance.corrected_fields(self.shard, body),
            None => Some(Default::default()),
        };
        let corrected = as_read.zip(fields.as_ref()).and_then(|(event, fields)| fields.apply(event).ok());
        let verbs = fitting_verbs(event, place, step);
        let may_correct = verbs.contains(&Verb::Correct) && operation.outputs.is_none();
        let correctable = corrected
            .as_ref()
            .filter(|_| may_correct)
            .map(|corrected| self.correctable(operation, corrected));
        let (correctable, steward) = (correctable.unwrap_or_default(), names.steward(operation, self.config));
        let blocks = |earlier: &EventState, at: usize| self.keeps_back(earlier, at, operation);
        let blocked_by = self
            .neighbours
            .first_ahead(|earlier, at| blocks(earlier, at) && self.is_seen(&earlier.operations[at]));
        let obstacles = Obstacles {
            is_behind_earlier_event: self.neighbours.first_ahead(blocks).is_some(),
            pause: names
                .workflow(operation)
                .zip(step)
                .and_then(|(workflow, step)| explain::pause_against(self.pauses, workflow, step)),
            breaker: names
                .workflow(operation)
                .and_then(|workflow| self.instance.open_breaker(workflow, operation)),
        };
        ShownOperation {
            key: operation.key.to_string(),
            workflow: names.workflow(operation).map(|workflow| workflow.name.clone()),
            step: step.map(|step| step.name.clone()),
            target: step.and_then(|step| step.called_target()).cloned(),
            item: operation.item.as_ref().map(|item| ShownItem { index: item.index, count: item.count }),
            batch: operation.batch.as_ref().map(|batch| ShownBatch {
                key: batch.key.to_string(),
                size: batch.size,
                first: batch.first.to_string(),
            }),
            due_at: operation.due_ms.map(time_text),
            state: operation.state.name().to_owned(),
            attempts: operation.attempt_count(),
            may_have_happened: names.may_have_happened(operation),
            problem: operation.problem.as_deref().cloned(),
            provider_id: operation.provider_id.as_deref().map(|id| masker.words(id)),
            outputs: masker.outputs(operation.outputs.as_deref().unwrap_or_default()),
            missing_outputs: words::missing_outputs(event, place, names),
            request_digest: operation.request.map(|digest| digest.to_string()),
            request: self.request(place, corrected.as_ref()),
            history: operation.attempts.iter().map(|attempt| self.attempt(attempt)).collect(),
            lookup: operation.look.as_ref().map(|look| ShownLookup {
                finding: look.finding.name().to_owned(),
                at: time_text(look.at_ms),
                attempt: look.attempt,
                cause: look.cause.clone(),
            }),
            confirmation: operation.confirmation.as_ref().map(|confirmation| ShownConfirmation {
                succeeded: confirmation.succeeded,
                at: time_text(confirmation.at_ms),
                webhook: confirmation.webhook.clone(),
            }),
            decisions: operation.decisions.iter().map(|decision| self.decision(decision)).collect(),
            next: words::next_step(event, place, names, !correctable.is_empty()),
            run: key_at(event.first_of_run(place)),
            undoes: operation.undoes.map(|undone| key_at(undone.into())),
            corrects: case.corrects.as_ref().map(OperationKey::to_string),
            corrected_by: case.corrected_by.as_ref().map(OperationKey::to_string),
            owner: steward.owner,
            runbook: steward.runbook,
            held_at: event.held_ms(place).map(time_text),
            revision: operation.revision(),
            happened: words::happened(event, place, names),
            waits_for: explain::waits_for(event, place, obstacles)
                .map(|wait| words::wait(wait, names, blocked_by.as_ref())),
            blocked_by,
            actions: verbs.into_iter().map(|verb| self.action(operation, verb)).collect(),
            correctable,
            corrected_fields: masker.fields(fields.unwrap_or_default().0),
            notes: case.notes.iter().map(|note| self.note(note)).collect(),
            awaits_second: case.request.map(|request| self.waiting_request(&request)),
            advice: case.advice.map(|advice| self.advice(&advice)),
        }
    }

    /// The workflow as the config has it now, which is what counts for oversight.
    fn today(&self, operation: &Operation) -> Option<&Workflow> {
        let own = self.names.workflow(operation)?;
        Some(self.config.workflow_by_id(&own.id).map_or(own, |today| today))
    }

    /// Whether the operation at `place` of an earlier event must finish before `later` is sent.
    fn keeps_back(&self, earlier: &EventState, place: usize, later: &Operation) -> bool {
        let group = |operation| explain::ordering_group(self.names.workflow(operation)?, self.config);
        let is_ordered = !later.is_finished() && group(later).is_some();
        is_ordered
            && explain::keeps_key_order(earlier, place, || group(&earlier.operations[place]) == group(later))
    }

    fn request(&self, place: usize, event: Option<&Event>) -> Option<ShownRequest> {
        let operation = &self.event.operations[place];
        let (workflow, step) = (self.names.workflow(operation), self.names.step(operation));
        let earlier = workflow.map(|workflow| workflow.earlier(self.event, place)).unwrap_or_default();
        let render = |event: &Event, earlier: &_| step?.render_masked(event, operation.key, earlier).ok();
        let parked = operation
            .parked_request
            .and_then(|body| Request::from_body(&self.instance.stored_body(self.shard, body)?));
        // A step cannot be rendered before its turn, since the outputs that it reads do not exist yet.
        let mut request =
            parked.or_else(|| render(event.filter(|_| self.event.run_allows(place))?, &earlier))?;
        if self.masker.is_active() {
            let withheld =
                Request { path: WITHHELD.into(), headers: Vec::new(), body: Default::default(), ..request };
            request = event.and_then(|event| self.masker.render(event, &earlier, render)).unwrap_or(withheld);
        }
        // An earlier step's output can bring a secret into it.
        let text = |text: &[u8]| self.masker.text(&self.masker.without_secrets(text));
        Some(ShownRequest {
            method: request.method,
            path: text(request.path.as_bytes()),
            headers: request
                .headers
                .into_iter()
                .map(|(name, value)| (name, text(value.as_bytes())))
                .collect(),
            body: text(&request.body),
        })
    }

    fn correctable(&self, operation: &Operation, event: &Event) -> Values {
        let oversight = self.today(operation).map(|today| today.oversight.clone()).unwrap_or_default();
        let (payload, mut fields) = (event.payload.json().unwrap_or_default(), Values::new());
        each_leaf(&payload, "", &mut |path, value| {
            if fields.len() < MAX_CORRECTABLE && oversight.may_correct(path) != Some(false) {
                fields.insert(path.to_owned(), value.clone());
            }
        });
        let is_missing = |path: &&String| !path.contains('*') && value_at(&payload, path).is_none();
        fields.extend(
            oversight.correctable.iter().flatten().filter(is_missing).map(|path| (path.clone(), Value::Null)),
        );
        self.masker.fields(fields)
    }

    fn action(&self, operation: &Operation, verb: Verb) -> FittingAction {
        let needs_accept_risk = self.names.may_have_happened(operation)
            && matches!(verb, Verb::Retry | Verb::Accept | Verb::Correct);
        let own = self.names.workflow(operation);
        // A held record can turn out to be for any workflow.
        let mut workflows =
            self.config.workflows.iter().filter(|today| own.is_none_or(|own| own.id == today.id));
        FittingAction {
            action: verb.name(),
            needs_accept_risk,
            needs_second: workflows
                .any(|today| needs_second(&today.oversight.second_person, verb, needs_accept_risk, false)),
        }
    }

    fn attempt(&self, attempt: &Attempt) -> ShownAttempt {
        let response =
            attempt.excerpt.and_then(|body| excerpt_from_body(&self.instance.stored_body(self.shard, body)?));
        ShownAttempt {
            number: attempt.number,
            at: time_text(attempt.at_ms),
            verdict: attempt.verdict.map(Verdict::name).map(str::to_owned),
            status: attempt.status,
            took_ms: attempt.took_ms,
            cause: attempt.cause.as_deref().map(|cause| self.masker.words(cause)),
            response: response.map(|response| self.masker.excerpt(&response)),
        }
    }

    fn decision(&self, decision: &Decision) -> ShownDecision {
        ShownDecision {
            action: format!("{:?}", decision.action).to_lowercase(),
            actor: decision.actor.clone(),
            reason: self.masker.words(&decision.reason),
            at: time_text(decision.at_ms),
            attempt: decision.attempt,
            outputs: decision.outputs.as_deref().map(|outputs| self.masker.outputs(outputs)),
            replaced: decision.replaced.as_deref().map(|outputs| self.masker.outputs(outputs)),
            seconder: decision.seconder.as_ref().map(|seconder| seconder.actor.clone()),
            seconder_reason: decision.seconder.as_ref().map(|seconder| self.masker.words(&seconder.reason)),
            accepted_risk: decision.accepted_risk == Some(true),
            in_bulk: decision.in_bulk == Some(true),
        }
    }

    fn note(&self, note: &Note) -> ShownNote {
        ShownNote {
            kind: note.kind.clone(),
            actor: note.actor.clone(),
            reason: self.masker.words(&note.reason),
            at: time_text(note.at_ms),
            attempt: note.attempt,
            detail: note.detail.clone(),
        }
    }

    fn waiting_request(&self, note: &Note) -> WaitingRequest {
        let pending = note.body.and_then(|body| self.instance.pending_decision(self.shard, body));
        let pending = pending.as_ref();
        WaitingRequest {
            action: note.detail.clone(),
            actor: note.actor.clone(),
            reason: self.masker.words(&note.reason),
            at: time_text(note.at_ms),
            accept_risk: pending.is_some_and(|pending| pending.accept_risk),
            provider_id: pending.and_then(|pending| Some(self.masker.words(pending.provider_id.as_ref()?))),
            outputs: pending.map(|pending| self.masker.outputs(&pending.outputs)).unwrap_or_default(),
            fields: pending.map(|pending| self.masker.fields(pending.fields.0.clone())).unwrap_or_default(),
        }
    }

    fn advice(&self, note: &Note) -> ShownAdvice {
        let summary =
            note.body.and_then(|body| text_from_body(&self.instance.stored_body(self.shard, body)?));
        ShownAdvice {
            model: note.actor.clone(),
            at: time_text(note.at_ms),
            class: note.detail.as_deref().map(|class| self.masker.words(class)),
            summary: summary.map(|summary| self.masker.text(summary.as_bytes())),
        }
    }
}

/// Visits each scalar that a dotted path can name.
fn each_leaf(value: &Value, path: &str, each: &mut dyn FnMut(&str, &Value)) {
    let mut below = |name: &str, inner| {
        each_leaf(inner, &[path, name].join(if path.is_empty() { "" } else { "." }), each)
    };
    match value {
        Value::Object(members) => {
            for (name, member) in members.iter().filter(|(name, _)| !name.is_empty() && !name.contains('.')) {
                below(name, member);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                below(&index.to_string(), item);
            }
        }
        _ if path.is_empty() => {}
        _ => each(path, value),
    }
}
