//! After the faults: wait for rest, run the checkers, resolve the holds as a person would, and run
//! them again.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;

use super::{
    Fault, Findings, Rig,
    history::{Row, Source},
    saga::Part,
};
use crate::support::{
    checkers::{self, History, Reason, State, Time, Violation},
    *,
};

const RESOLVERS: usize = 16;
/// Of its claim: the send-by time, and a moment on the way.
const ARRIVES_WITHIN: Time = Time::from_millis(3_200);

impl Rig {
    /// Prints the figures, and fails on any violation.
    #[track_caller]
    pub fn finish(mut self) -> Findings {
        let findings = self.judge();
        report(&findings);
        let all = findings.violations.iter().chain(&findings.violations_after_resolving);
        let some: Vec<_> = all.take(20).map(ToString::to_string).collect();
        assert!(some.is_empty(), "{}\nthe faults: {:?}", some.join("\n"), self.injected);
        findings
    }

    /// Strikes the faults from the record, to show that their holds would not pass without them.
    pub fn deny_the_faults(&mut self) {
        self.injected.clear();
    }

    /// Whether one has been in doubt so far.
    pub fn has_troubled_compensation(&self) -> bool {
        let seen = self.watch.seen();
        let stories = seen.journals.iter().flat_map(|journal| journal.stories.values());
        // Only the place tells a compensation, so the event's number does not matter.
        let mut courses = stories.flat_map(|story| story.courses(0));
        courses.any(|(part, course)| part.is_compensation() && course.was_in_doubt())
    }

    pub fn judge(&mut self) -> Findings {
        self.load.stop();
        self.jobs.take().into_iter().for_each(|jobs| report(jobs.finish(&self.instances[0])));
        let (source, parts) = (self.source(), self.sagas.parts(self.events()).collect::<Vec<_>>());
        let (mut history, mut held) = self.come_to_rest(&source);
        held.retain(|row| row.state == "held");
        let mut violations = keyed_holds(&history, &parts);
        demand_doubt(&mut history);
        violations
            .extend(checkers::check(&history, checkers::SAFETY.into_iter().chain([checkers::PROGRESS])));
        violations.extend(self.saga_violations(false));
        let open = history.operations.iter().filter(|it| it.state == State::Open).count();

        let retries = self.resolve(&held, &history);
        drop(history);
        let (mut history, rows) = self.come_to_rest(&source);
        demand_doubt(&mut history);
        history.retries = retries;
        let all = checkers::SAFETY.into_iter().chain([checkers::EACH_EFFECT_ONCE]);
        let mut violations_after_resolving = checkers::check(&history, all);
        let (late_calls, inexcusable) = self.late_calls(&history);
        violations_after_resolving.extend(inexcusable);
        violations_after_resolving
            .extend(self.saga_violations(true).into_iter().chain(self.wrong_ends(&rows)));

        let mut faults = BTreeMap::new();
        self.injected.iter().for_each(|(fault, _)| *faults.entry(format!("{fault:?}")).or_default() += 1);
        let meets_a_claim = |fault: &&std::ops::Range<Time>| {
            history.claims.iter().any(|it| it.flight.start <= fault.end && fault.start <= it.flight.end)
        };
        let seen = self.watch.seen();
        let courses = || seen.stories(&source).flat_map(|(number, story)| story.courses(number));
        let troubled = |is_compensation| {
            let in_doubt = courses().filter(|(_, course)| course.was_in_doubt());
            let of_sagas = in_doubt.filter(|(part, _)| self.sagas.is_saga(part.number));
            of_sagas.filter(|(part, _)| part.is_compensation() == is_compensation).count() as u64
        };
        Findings {
            doubted: courses().filter(|(_, course)| course.doubted).count() as u64,
            sagas: (0..self.events()).filter(|number| self.sagas.is_saga(*number)).count() as u64,
            compensated_sagas: rows.iter().filter(|row| row.state == "failed").count() as u64,
            troubled_saga_steps: troubled(false),
            troubled_compensations: troubled(true),
            seed: self.seed,
            events: self.events(),
            resent_records: source.len() as u64 - self.events(),
            faults,
            faults_in_flight: history.faults.iter().filter(meets_a_claim).count() as u64,
            claimed_ahead: claimed_ahead(&history),
            claims_given_back: seen.journals.iter().map(|journal| journal.claims_given_back).sum(),
            held: held.len() as u64,
            queued_behind_holds: open as u64,
            confirmed: (held.len() - history.retries.len()) as u64,
            void_records: seen.journals.iter().map(|journal| journal.void_records).sum(),
            late_calls,
            effects: self.scene.receiver.effects() as u64,
            violations,
            violations_after_resolving,
            took: self.clock.now(),
        }
    }

    /// If `progress` never comes to hold, returns the last history for the checkers to condemn.
    fn come_to_rest(&mut self, source: &Source) -> (History, Vec<Row>) {
        self.scene.wait_for_commit_of_everything();
        let deadline = self.clock.now() + patience();
        loop {
            self.instances.iter_mut().for_each(Instance::assert_running);
            self.instances[0].wait_for_status("every call's end", |status| {
                let busy = |state| count(status, &format!("/operations/{state}")) > 0;
                status["unreachable"][0].is_null()
                    && (busy("held") || !busy("pending"))
                    && !["in_flight", "retrying", "uncertain"].into_iter().any(busy)
            });
            let listed = self.instances[0].cli(&["list", "--json", "--topic", &self.scene.topic]);
            let rows: Vec<Row> = listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let history = self.history(source, &rows);
            if checkers::progress(&history).is_empty() || self.clock.now() > deadline {
                return (history, rows);
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Confirms what the receiver has, with its ID for a saga, and retries the rest. Any instance is asked.
    /// Returns the retries.
    fn resolve(&self, held: &[Row], history: &History) -> Vec<(usize, Time)> {
        let mut happened = vec![false; history.operations.len()];
        history.calls.iter().for_each(|call| happened[call.operation] |= call.took_effect);
        let (instances, clock, sagas, happened) = (&self.instances, self.clock, self.sagas, &happened);
        let resolve = move |row: &Row| {
            let (part, at) = (row.part(), clock.now());
            let id = sagas.id(part);
            let mut decision = json!({ "action": "confirm", "reason": "test" });
            if !happened[id] {
                merge(&mut decision, json!({ "action": "retry", "accept_risk": true }));
            } else if sagas.is_saga(part.number) && !part.is_compensation() {
                decision["outputs"] = part.answer();
            }
            let path = format!("/v1/operations/{}/resolve", row.key);
            let answer = instances[id % instances.len()].ask("POST", &path, Some(&decision));
            assert!(answer.as_ref().is_some_and(|it| it.status < 300), "{decision} at {path}: {answer:?}");
            (!happened[id]).then_some((id, at))
        };
        std::thread::scope(|scope| {
            let shares = held.chunks(held.len().div_ceil(RESOLVERS).max(1));
            let threads: Vec<_> = shares
                .map(|rows| scope.spawn(move || rows.iter().filter_map(resolve).collect::<Vec<_>>()))
                .collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// A call that arrives with no claim of its operation open has outlived its owner's turn. That is
    /// excused only if a claim of it was open when a process froze, and it came after the thaw; or if
    /// the claim's acknowledgement waited out a cut link, and the call still met its send-by time.
    fn late_calls(&self, history: &History) -> (u64, Vec<Violation>) {
        let mut flights = vec![Vec::new(); history.operations.len()];
        history.claims.iter().for_each(|claim| flights[claim.operation].push(claim.flight.clone()));
        let (mut excused, mut others) = (0, Vec::new());
        for call in &history.calls {
            let open_at = |at: Time| flights[call.operation].iter().any(|flight| flight.contains(&at));
            if open_at(call.arrived) {
                continue;
            }
            let explains = |(fault, span): &(Fault, std::ops::Range<Time>)| {
                let flights = flights[call.operation].iter();
                let mut met = flights.filter(|it| it.start <= span.end && span.start <= it.end);
                call.arrived >= span.end
                    && met.any(|flight| match fault {
                        Fault::Freeze => true,
                        Fault::Link(_) => call.arrived <= flight.start + ARRIVES_WITHIN,
                        _ => false,
                    })
            };
            if self.injected.iter().any(explains) {
                excused += 1;
            } else {
                let name = &history.operations[call.operation].name;
                let detail = format!("{name} arrived at {:?}, with no claim open", call.arrived);
                others.push(Violation { checker: "no-late-call", detail });
            }
        }
        (excused, others)
    }

    fn saga_violations(&self, is_over: bool) -> Vec<Violation> {
        self.scene.receiver.with_log(|log| self.sagas.violations(log, self.events(), is_over))
    }

    /// `list` must tell a step that stands from one that was undone.
    fn wrong_ends(&self, rows: &[Row]) -> impl Iterator<Item = Violation> {
        rows.iter().filter_map(|row| {
            let part = row.part();
            (self.sagas.ends(part.number).get(part.place) != Some(&&*row.state)).then(|| Violation {
                checker: "right-end",
                detail: format!("{} is listed as {}", self.sagas.name(part), row.state),
            })
        })
    }
}

/// Where the target honours a key, doubt is settled by sending again and needs nobody, unless that is
/// rejected.
fn keyed_holds(history: &History, parts: &[Part]) -> Vec<Violation> {
    let holds = history.holds.iter().filter(|hold| hold.reason == Reason::Uncertain);
    let needless = holds.map(|hold| hold.operation).filter(|id| parts[*id].is_keyed()).map(|id| Violation {
        checker: "holds-are-justified",
        detail: format!("{} was held, though its target honours a key", history.operations[id].name),
    });
    needless.collect()
}

/// A saga's rejection fails its step and a refusal passes, so nothing here may be held but in doubt. Every hold
/// must trace to a fault, or to a 503.
fn demand_doubt(history: &mut History) {
    history.holds.iter_mut().for_each(|hold| hold.reason = Reason::Uncertain);
}

fn claimed_ahead(history: &History) -> u64 {
    let with_turn = history.claims.iter().filter_map(|claim| {
        let turn = history.operations[claim.operation].turn?;
        Some((turn.key, turn.offset, claim.flight.start, claim.flight.end))
    });
    let mut claims: Vec<_> = with_turn.collect();
    claims.sort_unstable();
    claims.dedup_by_key(|(key, offset, ..)| (*key, *offset));
    claims
        .array_windows()
        .filter(|[(key, .., ended), (next_key, _, made, _)]| key == next_key && made < ended)
        .count() as u64
}
