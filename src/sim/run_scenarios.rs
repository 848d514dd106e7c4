//! Stories of runs that the random worlds do not draw, or too rarely: ages, lost stretches, memos through
//! days of trims, backfills and inbound events.

use Move::*;

use super::{bench::*, receiver::answer, world::START_MS};
use crate::{
    engine::{
        Backfill, Resolution, Returned, Submitted, Verb,
        commands::{AddPause, EndPauses},
        sabotage,
    },
    model::{AdminAction, LostStretch, Pause, PauseScope, Record, SourceBinding, Verdict},
};

const ONE: &str = "w: { steps: [@a}] }";
const TWO: &str = "w: { steps: [@a}] }, new: { steps: [@new}] }";
const IDENTIFIED: &str = "w: { identity: '{{ event.payload.n }}', steps: [@a}, @b}] }";
const PAYMENT: &str = "w: { identity: '{{ event.payload.n }}', steps: [\
                       @a, on_reject: fail, compensate: { request: { path: /undo-a } } }, @b, on_reject: fail }] }";
const UNORDERED: &str = "w: { ordering: none, identity: '{{ event.payload.n }}', steps: [@a}] }";
const VERSIONED: &str = "w: { version: event.payload.n, steps: [@a, on_reject: fail }] }";
const SAGA: &str = "w: { steps: [@a, idempotency: natural, compensate: { request: { path: /undo-a } } }, \
                    @b, compensate: { request: { path: /undo-b } } }, @c, on_reject: fail }] }";

#[derive(Clone, Copy, Debug)]
enum Move {
    /// Starts again with these workflows and no ledger. `@a` opens a step that posts `tag` to `/a`.
    Deploy(&'static str),
    /// An event of the one key, with its ID, its `n` and its `tag`.
    Event(&'static str, u32, &'static str),
    /// The write is cut after a clock and one entry.
    CutAfterMemo,
    /// Exactly these leave, one after another, and get these statuses.
    Sent(&'static [(&'static str, u16)]),
    Holds(&'static [&'static str]),
    /// Of that event's first held operation.
    Decide(&'static str, Verb),
    Refused(&'static str, Verb),
    /// Corrects its `tag`, and the write is cut after so many entries.
    Correct(&'static str, &'static str, usize),
    Seconds(u32),
    Hours(u32),
    Settled(bool),
    /// The last workflow, for the first event.
    Fill(&'static Backfill),
    /// With its ID and its `tag`, and what becomes of it.
    Submit(&'static str, &'static str, &'static str),
}

#[rustfmt::skip]
const STORIES: &[(&str, &[Move])] = &[
    ("a memo whose event came to no run takes no identity",
     &[Deploy(IDENTIFIED), Event("1", 7, "x"), CutAfterMemo, Deploy("w: { match: { type: Other }, steps: [@a}] }"), Sent(&[]),
       Deploy(IDENTIFIED), Event("2", 7, "x"), Sent(&[("/a x", 200), ("/b x", 200)]), Event("3", 7, "x"), Sent(&[]), Holds(&[])]),
    ("an accepted conflict does not cut into a later run",
     &[Deploy(IDENTIFIED), Event("1", 7, "x"), Event("2", 7, "y"), Event("3", 8, "z"),
       Sent(&[("/a x", 200), ("/b x", 200), ("/a z", 200), ("/b z", 422)]), Refused("2", Verb::Confirm),
       Decide("2", Verb::Accept), Sent(&[]), Deploy(IDENTIFIED), Decide("3", Verb::Retry),
       Sent(&[("/b z", 200), ("/a y", 200), ("/b y", 200)])]),
    ("a second try runs after a decline, and is then the one that counts",
     &[Deploy(PAYMENT), Event("1", 7, "x"), Event("2", 7, "y"), Event("3", 7, "y"), Event("4", 7, "x"),
       Sent(&[("/a x", 422), ("/a y", 200), ("/b y", 200)]), Holds(&["4 IDENTITY_CONFLICT"]), Settled(true)]),
    ("it waits for the first, through a restart, where no key order makes it",
     &[Deploy(UNORDERED), Event("1", 7, "x"), Event("2", 7, "x"), Event("3", 7, "x"), Sent(&[("/a x", 422)]), Holds(&["1 REJECTED"]),
       Settled(true), Deploy(UNORDERED), Sent(&[]), Decide("1", Verb::Compensate), Sent(&[("/a x", 200)]), Holds(&[]), Settled(true)]),
    ("it is held after a compensation, and once accepted it counts too",
     &[Deploy(PAYMENT), Event("1", 7, "x"), Event("2", 7, "x"), Sent(&[("/a x", 200), ("/b x", 422), ("/undo-a x", 200)]),
       Holds(&["2 IDENTITY_CONFLICT"]), Decide("2", Verb::Accept), Sent(&[("/a x", 200), ("/b x", 200)]),
       Event("3", 7, "x"), Sent(&[]), Holds(&[])]),
    ("and after a cancellation",
     &[Deploy(IDENTIFIED), Event("1", 7, "x"), Event("2", 7, "x"), Sent(&[("/a x", 422)]), Decide("1", Verb::Cancel), Sent(&[]),
       Holds(&["2 IDENTITY_CONFLICT"])]),
    ("a decline after a risked retry proves nothing",
     &[Deploy(PAYMENT), Event("1", 7, "x"), Sent(&[("/a x", 503)]), Hours(1), Decide("1", Verb::Retry), Sent(&[("/a x", 422)]),
       Event("2", 7, "x"), Sent(&[]), Holds(&["2 IDENTITY_CONFLICT"])]),
    ("accepting a reused ID does not accept a second effect",
     &[Deploy(IDENTIFIED), Event("1", 7, "x"), Sent(&[("/a x", 200), ("/b x", 200)]), Event("1", 7, "y"),
       Decide("1", Verb::Accept), Sent(&[]), Holds(&["1 IDENTITY_CONFLICT"])]),
    ("an identity lasts a window from the end of its run",
     &[Deploy(IDENTIFIED), Event("1", 7, "x"), Sent(&[("/a x", 422)]), Hours(30), Deploy(IDENTIFIED), Decide("1", Verb::Retry),
       Sent(&[("/a x", 200), ("/b x", 200)]), Hours(7), Deploy(IDENTIFIED), Event("2", 7, "x"), Sent(&[]),
       Hours(12), Deploy(IDENTIFIED), Event("3", 7, "x"), Sent(&[("/a x", 200), ("/b x", 200)])]),
    ("so does a version, and no older one comes back",
     &[Deploy(VERSIONED), Event("1", 3, "x"), Event("2", 7, "y"), Sent(&[("/a x", 200), ("/a y", 503)]), Hours(30),
       Decide("2", Verb::Confirm), Hours(7), Deploy(VERSIONED), Event("3", 5, "z"), Sent(&[]), Holds(&["3 LATE_EVENT"]),
       Decide("3", Verb::Cancel), Hours(12), Deploy(VERSIONED), Event("4", 5, "z"), Sent(&[("/a z", 200)])]),
    ("a failed run applies no version",
     &[Deploy(VERSIONED), Event("1", 3, "x"), Event("2", 7, "y"), Event("3", 3, "z"), Event("4", 2, "w"),
       Sent(&[("/a x", 200), ("/a y", 422), ("/a z", 200)]), Holds(&["4 LATE_EVENT"])]),
    ("an outage ages an event, and two holds can both be overruled",
     &[Deploy("w: { max_age: 30m, steps: [@a, precondition: { path: /open, require: response.status == 200, otherwise: hold } }] }"),
       Event("1", 0, "x"), Sent(&[("/open ", 200), ("/a x", 429)]), Hours(1), Sent(&[]), Holds(&["1 LATE_EVENT"]),
       Decide("1", Verb::Retry), Sent(&[("/open ", 404)]), Decide("1", Verb::Retry), Sent(&[("/a x", 200)])]),
    ("a run that has had an effect is never too old",
     &[Deploy("w: { max_age: 30m, on_late: skip, steps: [@a}, @b}] }"), Event("1", 0, "x"), Event("2", 0, "y"),
       Sent(&[("/a x", 200), ("/b x", 429)]), Hours(1), Sent(&[("/b x", 200)]), Holds(&[]), Settled(true)]),
    ("a drain waits for an undo that waits for a late request",
     &[Deploy(SAGA), Event("1", 0, "x"), Sent(&[("/a x", 200), ("/b x", 200), ("/c x", 422), ("/undo-b x", 503)]),
       Decide("1", Verb::Confirm), Sent(&[]), Settled(false), Hours(1), Sent(&[("/undo-a x", 200)]), Settled(true)]),
    ("a step waits for a late repeat of the one before",
     &[Deploy(SAGA), Event("1", 0, "x"), Sent(&[("/a x", 503)]), Seconds(2), Sent(&[("/a x", 200)]), Settled(false),
       Seconds(12), Sent(&[("/b x", 200), ("/c x", 200)])]),
    ("but not for a model's",
     &[Deploy("w: { steps: [{ name: m, target: t, ai: { model: m, prompt: p } }, @b}] }"), Event("1", 0, "x"),
       Sent(&[("/chat/completions ", 503)]), Seconds(2), Sent(&[("/chat/completions ", 200), ("/b x", 200)])]),
    ("a step in doubt cannot be failed",
     &[Deploy(SAGA), Event("1", 0, "x"), Sent(&[("/a x", 200), ("/b x", 503)]), Hours(1), Refused("1", Verb::Compensate)]),
    ("a correction that is cut short has not happened, or has wholly",
     &[Deploy(SAGA), Event("1", 0, "x"), Sent(&[("/a x", 200), ("/b x", 422)]), Correct("1", "y", 0), Sent(&[]), Holds(&["1 REJECTED"]),
       Correct("1", "z", 1), Sent(&[("/b z", 200), ("/c z", 422), ("/undo-b z", 200), ("/undo-a x", 200)])]),
    ("a second correction starts from the first, and a later retry keeps it",
     &[Deploy("w: { steps: [@a}, @b, when: event.payload.missing }] }"), Event("1", 0, "x"), Sent(&[("/a x", 422)]), Correct("1", "y", 9),
       Sent(&[("/a y", 422)]), Decide("1", Verb::Correct), Sent(&[("/a y", 200)]), Deploy("w: { steps: [@a}, @b}] }"),
       Decide("1", Verb::Retry), Deploy("w: { steps: [@a}, @b}] }"), Sent(&[("/b y", 200)])]),
    ("a corrected run keeps its identity, and its version",
     &[Deploy("w: { identity: '{{ event.payload.n }}', version: event.payload.n, steps: [@a}] }"), Event("1", 7, "x"), Sent(&[("/a x", 422)]),
       Correct("1", "y", 9), Sent(&[("/a y", 200)]), Event("2", 7, "x"), Event("3", 6, "x"), Sent(&[]), Holds(&["3 LATE_EVENT"])]),
    ("a correction is approved afresh",
     &[Deploy("w: { steps: [@a, approval: true }] }"), Event("1", 0, "x"), Sent(&[]), Decide("1", Verb::Approve), Sent(&[("/a x", 422)]),
       Correct("1", "y", 9), Sent(&[]), Holds(&["1 APPROVAL_REQUIRED"]), Decide("1", Verb::Approve), Sent(&[("/a y", 200)])]),
    ("no correction while the old request may still land",
     &[Deploy(ONE), Event("1", 0, "x"), Sent(&[("/a x", 503)]), Refused("1", Verb::Correct), Hours(1), Decide("1", Verb::Correct), Sent(&[("/a x", 200)])]),
    ("a replay renders anew only what surely took no effect",
     &[Deploy(ONE), Event("1", 0, "x"), Sent(&[("/a x", 422)]), Deploy("w: { steps: [{ name: a, target: t, request: { path: /b, body: q } }] }"),
       Decide("1", Verb::Replay), Sent(&[("/b q", 503)]), Deploy(ONE), Hours(1), Decide("1", Verb::Replay), Sent(&[("/b q", 200)])]),
    ("a replay of what still does not render is refused",
     &[Deploy("w: { steps: [{ name: a, target: t, request: { body: '{{ event.payload.none }}' } }] }"), Event("1", 0, "x"), Refused("1", Verb::Replay),
       Deploy(ONE), Decide("1", Verb::Replay), Sent(&[("/a x", 200)])]),
    ("a release sends nothing blind",
     &[Deploy(SAGA), Event("1", 0, "x"), Sent(&[("/a x", 503)]), Decide("1", Verb::Hold), Hours(1), Sent(&[]),
       Deploy("w: { steps: [@a}] }"), Decide("1", Verb::Release), Sent(&[]), Holds(&["1 UNCERTAIN"])]),
    ("a backfill runs once",
     &[Deploy(ONE), Event("1", 0, "x"), Sent(&[("/a x", 200)]), Fill(&Backfill::RanBefore), Deploy(TWO), Fill(&Backfill::Runs),
       Deploy(TWO), Sent(&[("/new x", 200)]), Fill(&Backfill::RanBefore), Hours(30), Fill(&Backfill::Unproven)]),
    ("a backfill is remembered as long as its event",
     &[Deploy("w: { ordering: none, steps: [@a}] }"), Event("1", 0, "x"), Sent(&[("/a x", 422)]),
       Deploy("w: { ordering: none, steps: [@a}] }, new: { steps: [@new}] }"), Fill(&Backfill::Runs), Sent(&[("/new x", 200)]),
       Hours(30), Fill(&Backfill::RanBefore)]),
    ("the source leaves out what a backfill did before it",
     &[Deploy(TWO), Event("1", 0, "x"), Fill(&Backfill::Runs), Sent(&[("/new x", 200), ("/a x", 200)])]),
    ("an inbound event is parked, and known again",
     &[Deploy(ONE), Submit("1", "x", "new"), Deploy(ONE), Submit("1", "x", "known"), Submit("1", "y", "conflict"),
       Sent(&[("/a x", 200)]), Deploy(ONE), Submit("1", "x", "known"), Sent(&[])]),
];

struct Stage {
    bench: Bench,
    source: Vec<Record>,
}

impl Stage {
    /// What went wrong, if anything.
    fn play(&mut self, next: Move) -> Result<(), String> {
        let expect =
            |is_so: bool, found: &dyn std::fmt::Debug| is_so.then_some(()).ok_or(format!("{found:?}"));
        match next {
            Deploy(workflows) => {
                let open = |text: String, name: &str| {
                    let request = format!("{{ path: /{name}, body: '{{{{ event.payload.tag }}}}' }}");
                    text.replace(
                        &format!("@{name}"),
                        &format!("{{ name: {name}, target: t, request: {request}"),
                    )
                };
                let workflows = ["a", "b", "c", "new"].into_iter().fold(workflows.to_owned(), open);
                self.bench.config = parse(&format!(
                    "{{ name: bench, retention: {{ window: 8h }}, workflows: {{ {workflows} }}, \
                       targets: {{ t: {{ type: http, url: 'http://t.invalid' }} }} }}"
                ));
                self.bench.restart();
            }
            Event(id, n, tag) => {
                self.source.push(self.record(id, n, tag));
                return Ok(());
            }
            CutAfterMemo => {
                self.bench.now.wall_ms += 1;
                self.bench.engine.tick(self.bench.now);
                self.read();
                self.bench.write_only(2);
                let meta = &self.bench.engine.state().meta;
                expect((meta.next_number, meta.read) == (2, 0), meta)?;
            }
            Sent(calls) => {
                for (expected, status) in
                    calls.iter().map(|(line, status)| (Some(*line), *status)).chain([(None, 0)])
                {
                    let sent = self.send(status);
                    expect(sent.as_deref() == expected, &(sent, self.bench.holds()))?;
                }
            }
            Holds(holds) => expect(self.bench.holds() == holds, &self.bench.holds())?,
            Correct(id, tag, entries) => {
                let mut resolution = self.resolution(id, Verb::Correct)?;
                resolution.fields.0.insert("tag".into(), tag.into());
                self.bench.engine.execute(resolution).unwrap().unwrap().map_err(|why| why.to_string())?;
                self.bench.write_only(entries);
            }
            Decide(id, action) | Refused(id, action) => {
                let resolution = self.resolution(id, action)?;
                let answer = self.bench.engine.execute(resolution).unwrap().unwrap();
                expect(answer.is_ok() == matches!(next, Decide(..)), &answer)?;
            }
            Seconds(seconds) => {
                self.bench.now.wall_ms += i64::from(seconds) * 1000;
                self.bench.now.monotonic_ms += u64::from(seconds) * 1000;
                self.bench.engine.tick(self.bench.now);
            }
            Hours(hours) => self.bench.wait_hours(hours),
            Settled(is_settled) => expect(self.bench.engine.is_settled() == is_settled, &!is_settled)?,
            Fill(expected) => {
                let last = self.bench.config.workflows.len() - 1;
                let found = self.bench.engine.backfill(self.source[0].clone(), last, false, true).unwrap();
                expect(found == *expected, &found)?;
            }
            Submit(id, tag, expected) => {
                let found =
                    match self.bench.engine.submit(self.record(id, 0, tag), Default::default()).unwrap() {
                        Submitted::New(_) => "new",
                        Submitted::Known(_) => "known",
                        Submitted::Conflict => "conflict",
                        Submitted::Invalid(_) | Submitted::Full => "refused",
                    };
                expect(found == expected, &found)?;
            }
        }
        self.bench.write();
        Ok(())
    }

    fn resolution(&mut self, id: &str, action: Verb) -> Result<Resolution, String> {
        self.read();
        let mut events = self.bench.engine.state().open_events();
        let event =
            events.find(|event| event.id.as_ref().unwrap().to_string() == id).ok_or("it is not open")?;
        let key =
            event.operations.iter().find(|operation| !operation.state.is_final()).ok_or("it is over")?.key;
        Ok(Resolution { accept_risk: true, ..Resolution::new(key, action, "", "") })
    }

    fn record(&self, id: &str, n: u32, tag: &str) -> Record {
        Record {
            offset: self.source.len() as i64,
            key: Some("one".into()),
            value: Some(format!(r#"{{"n":{n},"tag":"{tag}"}}"#).into()),
            ..self.bench.record(id, "Paid", Some(self.bench.now.wall_ms))
        }
    }

    fn read(&mut self) {
        for record in &self.source {
            self.bench.engine.read(record.clone()).unwrap();
        }
    }

    /// Makes the call that is due, if one is, and returns its path and its tag.
    fn send(&mut self, status: u16) -> Option<String> {
        self.read();
        self.bench.engine.prepare().unwrap();
        self.bench.engine.claim(0, Default::default(), 1).unwrap();
        let call = self.bench.write().pop()?;
        let body = String::from_utf8_lossy(&call.request.body);
        let tag = body.trim_end_matches("\"}").rsplit('"').next().filter(|tag| tag.len() == 1);
        let line = format!("{} {}", call.request.path, tag.unwrap_or(""));
        let verdict = match status {
            200 => Verdict::Done,
            404 | 422 => Verdict::Rejected,
            429 => Verdict::NotExecuted,
            _ => Verdict::Unknown,
        };
        self.bench
            .engine
            .returned(Returned { reply: Some(answer(verdict, status, "")), ..Returned::unsent(call) });
        Some(line)
    }
}

fn play(binding: SourceBinding, moves: &[Move]) -> Result<(), String> {
    sabotage::ONE_ENTRY_PER_RECORD.set(true);
    let mut stage = Stage { bench: Bench::new(binding, ""), source: Vec::new() };
    let play =
        |(at, next): (usize, &Move)| stage.play(*next).map_err(|why| format!("move {at}, {next:?}: {why}"));
    moves.iter().enumerate().try_for_each(play)
}

#[test]
fn each_story_of_a_run_goes_as_written() {
    let failure =
        |(story, moves): &(&str, &[Move])| play(kafka(), moves).err().map(|why| format!("{story}: {why}"));
    assert_eq!(STORIES.iter().filter_map(failure).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_undo_that_a_lost_stretch_may_have_sent_is_not_sent_blind() {
    let lost = LostStretch { since_ms: START_MS - HOUR_MS, until_ms: START_MS, until_offset: 0 };
    let saga = "w: { steps: [@a, idempotency: natural, compensate: { request: { path: /undo-a } } }, @b}] }";
    #[rustfmt::skip]
    let moves = [
        Deploy(saga), Event("1", 0, "x"), Sent(&[("/a x", 200)]), Holds(&["1 UNCERTAIN"]), Decide("1", Verb::Retry),
        Sent(&[("/b x", 422)]), Decide("1", Verb::Compensate), Sent(&[]), Holds(&["1 UNCERTAIN"]),
    ];
    assert_eq!(play(SourceBinding { lost: Some(lost), ..kafka() }, &moves), Ok(()));
}

#[test]
fn a_step_paused_while_it_is_checked_keeps_no_other_waiting() {
    let workflow = |kind: &str| {
        format!(
            "{kind}: {{ match: {{ type: {kind} }}, steps: [{{ name: a, target: t, request: {{ path: /{kind} }}, \
             precondition: {{ path: /may-{kind}, require: response.status == 200, otherwise: hold }} }}] }}"
        )
    };
    let mut stage = Stage { bench: Bench::new(kafka(), ""), source: Vec::new() };
    stage.bench.config = parse(&format!(
        "{{ name: bench, workflows: {{ {}, {} }}, targets: {{ t: {{ type: http, url: 'http://t.invalid', concurrency: 1 }} }} }}",
        workflow("paid"),
        workflow("shipped")
    ));
    stage.bench.restart();
    assert!(stage.bench.deliver("1", "paid", None) && stage.bench.deliver("2", "shipped", None));
    stage.bench.engine.prepare().unwrap();
    stage.bench.engine.claim(0, Default::default(), 1).unwrap();
    let question = stage.bench.write().pop().unwrap();
    assert_eq!(question.request.path, "/may-paid");

    let act =
        AdminAction { what: "pause".into(), actor: "person".into(), reason: String::new(), at_ms: START_MS };
    let pause = Pause { scope: PauseScope::Workflow, name: "paid".into(), act: act.clone() };
    stage.bench.engine.execute(AddPause(pause)).unwrap();
    let yes = Some(answer(Verdict::Done, 200, ""));
    stage.bench.engine.returned(Returned { reply: yes, ..Returned::unsent(question) });
    assert_eq!(stage.play(Sent(&[("/may-shipped ", 200), ("/shipped ", 200)])), Ok(()));

    stage.bench.engine.execute(EndPauses { named: None, of_shard: false, act }).unwrap();
    assert_eq!(stage.play(Sent(&[("/may-paid ", 200), ("/paid ", 200)])), Ok(()));
}
