//! Holding everything would keep every other guarantee, so each hold must have its cause.

use std::ops::Range;

use super::{history::*, runs::rule_applies};

/// When each kind of ground first existed for one operation.
#[derive(Clone, Default)]
struct Grounds {
    doubt: Option<Time>,
    refusal: Option<Time>,
    rejection: Option<Time>,
    unauthorised: Option<Time>,
    /// The receiver may have said that it has the request.
    acceptance: Option<Time>,
    absence: Option<Time>,
    failure: Option<Time>,
    /// Its success was acknowledged, after which nothing is a ground.
    confirmation: Option<Time>,
    hold: Option<Time>,
    claims: usize,
    unanswered: Vec<Time>,
}

/// Each hold traces to what the receiver said or left unsaid, a call in flight at an injected fault,
/// or a flaw that the run planted. Where a lookup can work, doubt alone is no cause. A skip needs one too.
pub fn holds_are_justified(history: &History) -> Vec<String> {
    let (grounds, declared) = (grounds(history), history.declared);
    let unjustified = history.holds.iter().chain(&history.stops).filter(|hold| {
        let (grounds, flawed) = (&grounds[hold.operation], history.operations[hold.operation].flawed);
        let by_then = |at: Option<Time>| at.is_some_and(|at| at <= hold.at);
        let lookups_are_spent = grounds.unanswered.partition_point(|at| *at <= hold.at) >= declared.lookups;
        let doubt_stands =
            by_then(grounds.doubt) && (lookups_are_spent || !history.askable.contains(&hold.operation));
        let has_cause = match hold.reason {
            Reason::Uncertain => doubt_stands,
            Reason::Rejected => by_then(grounds.rejection),
            Reason::Unauthorised => by_then(grounds.unauthorised),
            Reason::RetriesExhausted => by_then(grounds.refusal) || doubt_stands,
            Reason::ProvedAbsent => {
                let was_held = grounds.hold.is_some_and(|first| first < hold.at);
                by_then(grounds.absence) && (was_held || grounds.claims >= declared.attempts)
            }
            Reason::LookupFailed => lookups_are_spent || flawed,
            Reason::ConfirmedFailed => by_then(grounds.failure),
            Reason::ConfirmationOverdue => by_then(grounds.acceptance.map(|at| at + declared.deadline)),
            Reason::Flaw => flawed,
            Reason::Person => true,
            Reason::Approval
            | Reason::SameIdentity
            | Reason::IdentityConflict
            | Reason::Late
            | Reason::PreconditionFailed
            | Reason::PreconditionUnknown => rule_applies(history, hold),
        };
        !has_cause || by_then(grounds.confirmation)
    });
    let describe = |Hold { operation, at, reason }: &Hold| {
        format!("{} was held at {at:?} as {reason:?}, with no cause", history.operations[*operation].name)
    };
    unjustified.map(describe).collect()
}

fn grounds(history: &History) -> Vec<Grounds> {
    let note = |first: &mut Option<Time>, at: Time| *first = Some(first.map_or(at, |first| first.min(at)));
    let mut all = vec![Grounds::default(); history.operations.len()];
    for call in &history.calls {
        let grounds = &mut all[call.operation];
        let first = match call.verdict {
            Verdict::Done => &mut grounds.acceptance,
            Verdict::NotExecuted => &mut grounds.refusal,
            Verdict::Rejected => &mut grounds.rejection,
            Verdict::Unauthorised => &mut grounds.unauthorised,
            Verdict::Unknown => &mut grounds.doubt,
        };
        note(first, call.sent);
    }
    let faults = merged(&history.faults);
    for Claim { operation, flight, .. } in &history.claims {
        all[*operation].claims += 1;
        let next = faults.get(faults.partition_point(|fault| fault.end < flight.start));
        if next.is_some_and(|fault| fault.start <= flight.end) {
            note(&mut all[*operation].doubt, flight.start);
        }
    }
    for Lookup { operation, at, finding, .. } in &history.lookups {
        match finding {
            Finding::Found => note(&mut all[*operation].acceptance, *at),
            Finding::Absent => note(&mut all[*operation].absence, *at),
            Finding::CannotTell => all[*operation].unanswered.push(*at),
        }
    }
    for webhook in &history.webhooks {
        match (webhook.succeeded, webhook.acknowledged) {
            (false, _) => note(&mut all[webhook.operation].failure, webhook.sent),
            (true, Some(at)) => note(&mut all[webhook.operation].confirmation, at),
            (true, None) => {}
        }
    }
    history.holds.iter().for_each(|hold| note(&mut all[hold.operation].hold, hold.at));
    all
}

/// Sorted, with no overlaps.
fn merged(spans: &[Range<Time>]) -> Vec<Range<Time>> {
    let mut spans = spans.to_vec();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    spans
}
