//! The part of an audit row that comes from the journal entry alone.

use super::{AuditKind as Kind, rows::DraftRow};
use crate::model::{Decision, Details, Entry, Note, Problem, Slot, SourceBinding};

/// The row of an entry that changes one operation. `None` for other entries, and for mere bookkeeping.
pub fn about_operation(entry: &Entry) -> Option<(Slot, DraftRow)> {
    let evidence = |kind, what, detail: Option<&String>, details: &Details| {
        let mut draft = DraftRow::new(kind, Some(what));
        (draft.row.detail, draft.unmasked.outputs) = (detail.cloned(), details.outputs.clone());
        draft.unmasked.is_quoting = kind == Kind::Lookup && detail.is_some();
        draft
    };
    Some(match entry {
        Entry::Claim { slot, .. } => (*slot, DraftRow::new(Kind::Attempt, None)),
        Entry::Unclaim(slot) => (*slot, DraftRow::new(Kind::Transition, Some("claim_given_back"))),
        Entry::Outcome { slot, outcome, .. } => {
            let mut draft = DraftRow::new(Kind::Verdict, Some(outcome.verdict.name()));
            (draft.row.status, draft.row.took_ms) = (outcome.status, outcome.took_ms);
            (draft.row.detail, draft.unmasked.is_quoting) = (outcome.cause.clone(), outcome.cause.is_some());
            (draft.unmasked.excerpt, draft.unmasked.outputs) = (outcome.excerpt, outcome.outputs.clone());
            (*slot, draft)
        }
        Entry::Look { slot, look, details, .. } => {
            (*slot, evidence(Kind::Lookup, look.finding.name(), look.cause.as_ref(), details))
        }
        Entry::Confirm { slot, confirmation, details, .. } => {
            let what = if confirmation.succeeded { "succeeded" } else { "failed" };
            (*slot, evidence(Kind::Webhook, what, Some(&confirmation.webhook), details))
        }
        Entry::Decide { slot, decision: decided, .. } => (*slot, decision(decided)),
        Entry::Move { slot, note: Some(noted), .. } => (*slot, note(noted)),
        Entry::Move { slot, .. } => (*slot, DraftRow::new(Kind::Transition, None)),
        Entry::Propose { slot, .. } => (*slot, DraftRow::new(Kind::Transition, Some("proposed"))),
        Entry::Suspect { slot, .. } => (*slot, DraftRow::new(Kind::Transition, Some("suspected"))),
        Entry::LateArrivalWaitOver(slot) => (*slot, DraftRow::new(Kind::Transition, Some("cooled"))),
        Entry::Adopt { slot, .. } => (*slot, DraftRow::new(Kind::Transition, Some("new_version"))),
        Entry::GiveWay { slot, to } => {
            let mut draft =
                DraftRow::new(Kind::Transition, Some(if to.is_some() { "gave_way" } else { "bid_again" }));
            draft.row.detail = to.as_deref().map(str::to_owned);
            (*slot, draft)
        }
        Entry::Items { slot, count } => {
            let mut draft = DraftRow::new(Kind::Transition, Some("list_read"));
            draft.row.count = Some((*count).into());
            (*slot, draft)
        }
        Entry::Batch { slot, batch, .. } => {
            let what = if batch.is_some() { "joined_batch" } else { "left_batch" };
            let mut draft = DraftRow::new(Kind::Transition, Some(what));
            (draft.row.detail, draft.row.count) =
                batch.as_ref().map(|it| (it.key.to_string(), it.size.into())).unzip();
            (*slot, draft)
        }
        Entry::Begin(_) | Entry::Replace { .. } | Entry::Park { .. } | Entry::ParkRequest { .. } => {
            return None;
        }
        Entry::Clock(_) | Entry::Workflow(_) | Entry::Target(_) | Entry::Rebind { .. } => return None,
        Entry::Read { .. } | Entry::SourceBinding(_) | Entry::AdminAction(_) => return None,
        Entry::Base(_) | Entry::Carry(_) | Entry::BaseEnd | Entry::Forget { .. } => return None,
        Entry::Rewritten(_) | Entry::Copied { .. } => return None,
    })
}

pub fn decision(decision: &Decision) -> DraftRow {
    let mut draft = DraftRow::new(Kind::Decision, serde_json::json!(decision.action).as_str());
    let row = &mut draft.row;
    (row.actor, row.reason) = (Some(decision.actor.clone()), Some(decision.reason.clone()));
    (row.second_person, row.second_reason) =
        decision.seconder.clone().map(|seconder| (seconder.actor, seconder.reason)).unzip();
    row.accepted_risk = Some(decision.accepted_risk.unwrap_or_default());
    row.in_bulk = Some(decision.in_bulk.unwrap_or_default());
    draft.unmasked.outputs = decision.outputs.clone();
    draft
}

fn note(note: &Note) -> DraftRow {
    let mut draft = DraftRow::new(Kind::Note, Some(&note.kind));
    draft.row.actor = Some(note.actor.clone());
    draft.row.reason = Some(note.reason.clone()).filter(|reason| !reason.is_empty());
    // A hold's detail is the state before, which has a column of its own.
    draft.row.detail = note.detail.clone().filter(|_| note.kind != Note::HOLD);
    draft.unmasked.pending_decision = note.body.filter(|_| note.kind == Note::REQUEST);
    draft.unmasked.advice = note.body.filter(|_| note.kind == Note::ADVICE);
    draft
}

/// The rows of an entry about the shard as a whole. `binding` is as it was before the entry.
pub fn about_shard(entry: &Entry, binding: &SourceBinding) -> Vec<DraftRow> {
    match entry {
        Entry::AdminAction(act) => {
            let (verb, _) = act.what.split_once([' ', ':']).unwrap_or((&act.what, ""));
            let mut draft = DraftRow::new(Kind::AdminAction, Some(verb));
            draft.row.detail = Some(act.what.clone());
            (draft.row.actor, draft.row.reason) = (Some(act.actor.clone()), Some(act.reason.clone()));
            vec![draft]
        }
        Entry::Read { tally, .. } => {
            let skipped = tally.skipped.iter().map(|(why, count)| (Kind::Skipped, Some(&**why), *count));
            let counts = [(Kind::Duplicates, None, tally.duplicates)].into_iter().chain(skipped);
            let counted = |(kind, what, count)| {
                let mut draft = DraftRow::new(kind, what);
                draft.row.count = Some(count);
                draft
            };
            counts.filter(|(.., count)| *count > 0).map(counted).collect()
        }
        Entry::SourceBinding(new) => {
            let change = |was: &Option<Problem>, now: &Option<Problem>, [begun, ended]: [&str; 2]| {
                let mut draft = DraftRow::new(Kind::Shard, Some(if now.is_some() { begun } else { ended }));
                (draft.row.code, draft.row.detail) =
                    now.clone().map(|problem| (problem.code, problem.message)).unzip();
                (was != now).then_some(draft)
            };
            let paused = change(&binding.paused, &new.paused, ["paused", "resumed"]);
            paused.into_iter().chain(change(&binding.closed, &new.closed, ["closed", "opened"])).collect()
        }
        _ => Vec::new(),
    }
}
