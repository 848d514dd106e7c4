//! How a `wait` ends: at its time, or by a later event that matches its `unless`.

use super::sleepers::Alarm;
use crate::{
    engine::{coordinator::Engine, store::Store},
    model::{Classification, Code, Decoded, EventState, Next, OperationState, Problem, Record, Slot},
};

/// So that replies do not wait long behind a million reminders.
const ALARMS_PER_TURN: usize = 256;

impl<S: Store> Engine<S> {
    pub(super) fn end_due_waits(&mut self) {
        let read_to = self.next_offset().max(self.state.meta.read);
        self.scheduler.sleepers.has_read_to(read_to, self.now);
        for _ in 0..ALARMS_PER_TURN {
            let Some(alarm) = self.scheduler.sleepers.take_alarm(self.now) else { break };
            for number in alarm.numbers.clone() {
                self.state.slots(number).for_each(|slot| self.wake(slot, &alarm));
            }
            self.state.tidy();
        }
    }

    fn wake(&mut self, slot: Slot, alarm: &Alarm) {
        let open = self.view().at(slot);
        let Some(due_ms) = open.operation.due_ms.filter(|_| open.operation.state == OperationState::Waiting)
        else {
            return;
        };
        let has_unless = self.catalog.wait_of(open.operation).is_some_and(|wait| wait.unless.is_some());
        // Such a run is offered again once it has been judged.
        let is_contested = self.scheduler.bids.keeps_back(slot.event) || open.event.gives_way(open.place());
        if has_unless != alarm.has_unless || due_ms > alarm.due_ms {
            self.scheduler.sleepers.wake_at(slot.event, has_unless, due_ms);
        } else if !is_contested {
            self.move_on(slot, Next::state(OperationState::Succeeded));
            self.review(slot.event);
        }
    }

    /// Skips the rest of each earlier run of the event's Kafka key that has a wait which the event makes needless,
    /// whether or not that wait has begun. `is_reread` if later records have been read since this one first was.
    pub(in crate::engine) fn cancel_waits(&mut self, later: &EventState, record: &Record, is_reread: bool) {
        use Classification::{Invalid, Matched, Unmatched};
        let is_news = self.catalog.has_waits && matches!(later.classification, Matched | Unmatched | Invalid);
        let Some(key) = later.key.filter(|_| is_news) else { return };
        let numbers = self.scheduler.sleepers.cancellable(key);
        let Some(Ok(Decoded::Event(event))) = numbers.first().map(|_| self.catalog.decode(record)) else {
            return;
        };
        for number in numbers {
            self.state.tidy();
            let Some(earlier) = self.state.event(number).filter(|earlier| earlier.key == later.key) else {
                continue;
            };
            if is_reread && earlier.offset.is_some_and(|offset| offset > record.offset) {
                continue;
            }
            for slot in self.state.slots(number) {
                let operation = self.operation(slot);
                let wait = self.catalog.wait_of(operation).filter(|_| !operation.state.is_final());
                let next = match wait.and_then(|wait| Some(wait.unless.as_ref()?.matches(&event))) {
                    None | Some(Ok(false)) => continue,
                    Some(Ok(true)) => {
                        let why = format!(
                            "event {} matches its `unless`, so the rest of its run is skipped.",
                            event.id
                        );
                        Next::skipped(Problem::new(Code::WaitCancelled, why))
                    }
                    Some(Err(Problem { code, message })) => {
                        let why = format!(
                            "it cannot be told whether event {} matches its `unless`: {message} Cancel it if so, and \
                             else retry it.",
                            event.id
                        );
                        Next::held(Problem::new(code, why))
                    }
                };
                self.move_on(slot, next);
                self.review(number);
            }
        }
    }
}
