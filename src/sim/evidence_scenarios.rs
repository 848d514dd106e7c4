//! Lookups and webhooks in orders that are too rare for the random runs to be sure of.

use Move::*;
use OperationState::*;

use super::{bench::*, receiver::answer};
use crate::{
    engine::{Call, LateReceipt, Resolution, Returned, Verb},
    model::{Finding, Operation, OperationState, Report, Verdict},
};

const LOOKUP: &str = "lookup: { path: /a, found: response.status == 200, absent: response.status == 404, \
                      lag: 60s, attempts: 1, recheck: 1s }";
const SHORT_LAG: &str =
    "lookup: { path: /a, found: response.status == 200, absent: response.status == 404, lag: 0 }";
const CONFIRM: &str =
    "confirm: { webhook: hooks, deadline: 1h, operation: webhook.json.key, succeeded: webhook.json.ok }";
const TARDY: &str = "rules: [{ status: 5xx, verdict: unknown, may_land_later: true }]";
const NATURAL: &str = "idempotency: natural";
const KEYED: &str = "idempotency: { header: Idempotency-Key, window: 24h }";

#[derive(Clone, Copy, Debug)]
enum Move {
    /// Starts again with these settings of the step.
    Deploy(&'static [&'static str]),
    /// The call or lookup that is due leaves.
    Send,
    /// To the latest that is out.
    Answer(u16),
    /// Opens again, knowing that the oldest call that is out was *done*.
    Recall,
    /// Another instance says the same.
    HandOver,
    Seconds(u64),
    Webhook(bool),
    /// With the risk accepted or not.
    Retry(bool),
    Decide(Verb),
    Times(usize, &'static [Move]),
}

/// The state of the one operation afterwards, and whether it is in doubt and waits for a late arrival.
type End = (OperationState, bool, bool);

#[rustfmt::skip]
const STORIES: &[(&str, &[Move], End)] = &[
    ("absent after the lag",
     &[Deploy(&[LOOKUP]), Send, Deploy(&[LOOKUP]), Seconds(73), Send, Answer(404)], (Retrying, false, false)),
    ("absent a second too early",
     &[Deploy(&[LOOKUP]), Send, Deploy(&[LOOKUP]), Seconds(72), Send, Answer(404)], (Uncertain, true, false)),
    ("the lag has been shortened since",
     &[Deploy(&[LOOKUP]), Send, Deploy(&[SHORT_LAG]), Seconds(72), Send, Answer(404)], (Uncertain, true, false)),
    ("the lost reply may have been a 500 that lands later",
     &[Deploy(&[LOOKUP, TARDY]), Send, Deploy(&[LOOKUP, TARDY]), Seconds(999), Send, Answer(404)], (Held, true, false)),
    ("an early absence after a person's retry does not end the wait for a late arrival",
     &[Deploy(&[LOOKUP]), Send, Answer(503), Seconds(1), Send, Answer(503), Seconds(1), Send, Retry(true), Answer(404)],
     (Pending, false, true)),
    ("a lookup finds what has failed since",
     &[Deploy(&[LOOKUP, CONFIRM]), Send, Answer(503), Seconds(20), Send, Webhook(false), Retry(false), Answer(200)],
     (Pending, false, false)),
    ("a webhook for an owner whose config has no `confirm`",
     &[Deploy(&[CONFIRM]), Send, Answer(200), Deploy(&[]), Webhook(true)], (Succeeded, false, false)),
    ("a late reply was only an acceptance, though `confirm` has gone since",
     &[Deploy(&[CONFIRM]), Send, Deploy(&[]), Recall], (Awaiting, false, true)),
    ("so was one that another instance hands over",
     &[Deploy(&[CONFIRM]), Send, Deploy(&[]), HandOver], (Awaiting, false, true)),
    ("but not one that never had a webhook",
     &[Deploy(&[]), Send, Deploy(&[]), HandOver], (Succeeded, false, true)),
    ("a release goes on waiting for the webhook",
     &[Deploy(&[CONFIRM]), Send, Answer(200), Decide(Verb::Hold), Seconds(3600), Decide(Verb::Release)], (Awaiting, false, false)),
    ("a release is no confirmation, even once `confirm` has gone",
     &[Deploy(&[CONFIRM]), Send, Answer(200), Decide(Verb::Hold), Deploy(&[]), Decide(Verb::Release)], (Awaiting, false, false)),
    ("and its deadline still comes",
     &[Deploy(&[CONFIRM]), Send, Answer(200), Decide(Verb::Hold), Deploy(&[]), Decide(Verb::Release), Seconds(3600)],
     (Held, false, false)),
    ("a failure of two attempts under one key",
     &[Deploy(&[CONFIRM, KEYED]), Send, Answer(503), Seconds(20), Send, Answer(200), Webhook(false)], (Held, false, false)),
    ("a failure of one of two attempts made before there was a key",
     &[Deploy(&[CONFIRM, NATURAL]), Send, Answer(503), Seconds(20), Send, Answer(200), Deploy(&[CONFIRM, KEYED]), Webhook(false)],
     (Awaiting, false, false)),
    ("a failure of an attempt that is no longer listed",
     &[Deploy(&[CONFIRM, NATURAL]), Send, Answer(429), Seconds(20), Send, Answer(503),
       Times(32, &[Seconds(20), Send, Answer(429)]), Seconds(20), Send, Answer(200), Webhook(false)],
     (Awaiting, false, false)),
    ("a late reply to an attempt that has failed since",
     &[Deploy(&[CONFIRM]), Send, Deploy(&[CONFIRM]), Webhook(false), Seconds(20), Retry(false), Send, Answer(429), Recall],
     (Retrying, false, false)),
    ("a retry of what an earlier attempt got accepted is a risk",
     &[Deploy(&[CONFIRM, KEYED]), Send, Deploy(&[CONFIRM, KEYED]), Send, Answer(429), Recall, Seconds(3600), Retry(false)],
     (Held, false, false)),
    ("so it is when a person has held it",
     &[Deploy(&[CONFIRM, KEYED]), Send, Deploy(&[CONFIRM, KEYED]), Send, Answer(429), Recall, Decide(Verb::Hold), Retry(false)],
     (Held, false, false)),
    ("and a release does not send it again",
     &[Deploy(&[CONFIRM, KEYED]), Send, Deploy(&[CONFIRM, KEYED]), Send, Answer(429), Recall, Decide(Verb::Hold),
       Decide(Verb::Release)],
     (Awaiting, false, false)),
];

struct Stage {
    bench: Bench,
    out: Vec<Call>,
}

impl Stage {
    fn operation(&self) -> &Operation {
        &self.bench.engine.state().active_events().next().expect("it is open").operations[0]
    }

    fn play(&mut self, next: Move) {
        self.bench.write();
        match next {
            Deploy(settings) => {
                self.bench.config = parse(&format!(
                    "{{ name: bench, webhooks: {{ endpoints: {{ hooks: {{ verify: github, secret: s }} }} }}, \
                       targets: {{ t: {{ type: http, url: 'http://t.invalid', retry: {{ attempts: 99, max: 1s }} }} }}, \
                       workflows: {{ w: {{ steps: [{{ name: call, target: t, {} }}] }} }} }}",
                    settings.join(", ")
                ));
                self.bench.restart();
                self.deliver();
            }
            Send => {
                assert_eq!(self.bench.engine.claim(0, Default::default(), 1).unwrap(), 1, "nothing is due");
                self.out.extend(self.bench.write());
            }
            Answer(status) => {
                let verdict = match status {
                    200 => Verdict::Done,
                    404 => Verdict::Rejected,
                    429 => Verdict::NotExecuted,
                    _ => Verdict::Unknown,
                };
                let reply = Some(answer(verdict, status, ""));
                self.bench.engine.returned(Returned { reply, ..Returned::unsent(self.out.pop().unwrap()) });
            }
            Recall => self.bench.reopen(vec![done(self.out.remove(0))]),
            HandOver => {
                self.bench.engine.record_late_receipt(&LateReceipt::of(&done(self.out.remove(0))).unwrap())
            }
            Seconds(seconds) => {
                self.bench.now.wall_ms += seconds as i64 * 1000;
                self.bench.now.monotonic_ms += seconds * 1000;
                self.bench.engine.tick(self.bench.now);
            }
            Webhook(succeeded) => {
                let (key, details) = (self.operation().key, Default::default());
                let (workflow, step, webhook) = ("w".into(), "call".into(), "hooks".into());
                self.bench.engine.confirm(&Report { key, workflow, step, webhook, succeeded, details });
            }
            Decide(verb) => {
                let wish = Resolution::new(self.operation().key, verb, "a", "b");
                self.bench.engine.execute(wish).unwrap().unwrap().unwrap();
            }
            Retry(accept_risk) => {
                let retry = Resolution {
                    accept_risk,
                    ..Resolution::new(self.operation().key, Verb::Retry, "a", "b")
                };
                self.bench.engine.execute(retry).unwrap();
            }
            Times(count, moves) => moves.repeat(count).into_iter().for_each(|next| self.play(next)),
        }
    }

    /// The one record, or the same again.
    fn deliver(&mut self) {
        let record = self.bench.record("a", "Paid", None);
        self.bench.engine.read(record).unwrap();
    }
}

#[test]
fn evidence_is_believed_only_as_far_as_it_goes() {
    let play = |(story, moves, expected): &(&str, &[Move], End)| {
        let mut stage = Stage { bench: Bench::new(kafka(), ""), out: Vec::new() };
        for next in *moves {
            stage.play(*next);
        }
        let operation = &stage.bench.engine.state().event(0).expect(story).operations[0];
        let end = (operation.state, operation.doubt.is_some(), operation.late_arrival_wait_ms.is_some());
        (end != *expected).then(|| format!("{story}: {end:?}"))
    };
    assert_eq!(STORIES.iter().filter_map(play).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_lookup_that_never_left_is_not_answered_with_an_earlier_finding() {
    for (status, expected) in [(Some(503), Some(Finding::CannotTell)), (None, None)] {
        let mut stage = Stage { bench: Bench::new(kafka(), ""), out: Vec::new() };
        let to_hold = [Deploy(&[LOOKUP]), Send, Answer(503), Seconds(20), Send, Answer(503)];
        for next in to_hold {
            stage.play(next);
        }
        stage.bench.now.wall_ms += 1;
        stage.play(Seconds(0));
        assert!(stage.operation().look.is_some());
        let asked = Resolution::new(stage.operation().key, Verb::Reconcile, "a", "b");
        let decided = stage.bench.engine.execute(asked).unwrap().unwrap().unwrap();
        stage.play(Send);
        assert_eq!(stage.bench.engine.reconciled(&decided).unwrap(), None);
        match status {
            Some(status) => stage.play(Answer(status)),
            None => stage.bench.engine.returned(Returned::unsent(stage.out.pop().unwrap())),
        }
        assert_eq!(stage.bench.engine.reconciled(&decided).unwrap(), Some((Held, expected)));
    }
}
