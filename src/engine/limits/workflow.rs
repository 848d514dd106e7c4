//! One workflow's pause, shared by shards on different threads. A run of rejections means a wrong
//! template or setting, and must not fill the queue of held operations.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{breaker::Breaker, observation::Observation};
use crate::{config::Workflow, model::Verdict};

pub struct WorkflowBreaker {
    pub name: String,
    /// One for each step, or the first step's successes would hide the second's rejections.
    steps: Vec<StepBreaker>,
    listener: Box<dyn Fn(bool) + Send + Sync>,
}

struct StepBreaker {
    breaker: Mutex<Breaker>,
    paused: AtomicBool,
    /// While set, a success need only leave its time in `last_success_us`.
    calm: AtomicBool,
    last_success_us: AtomicU64,
}

impl WorkflowBreaker {
    /// `listener` gets `true` when a step pauses and `false` when it resumes. It must not call back.
    pub fn new(workflow: &Workflow, listener: impl Fn(bool) + Send + Sync + 'static) -> Self {
        let step = |_| StepBreaker {
            breaker: Mutex::new(Breaker::new(workflow.pause_after)),
            paused: false.into(),
            calm: true.into(),
            last_success_us: 0.into(),
        };
        let steps = workflow.steps.iter().map(step).collect();
        Self { name: workflow.name.clone(), steps, listener: Box::new(listener) }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_step().is_some()
    }

    /// The last step that keeps being rejected.
    pub fn paused_step(&self) -> Option<usize> {
        self.steps.iter().rposition(|step| step.paused.load(Relaxed))
    }

    /// Whether a request of the step has been accepted since its definition was loaded.
    pub fn has_succeeded(&self, step: usize) -> bool {
        self.steps[step].last_success_us.load(Relaxed) > 0
    }

    pub fn observe(&self, step: usize, call: &Observation, now_ms: u64) {
        let StepBreaker { calm, last_success_us, .. } = &self.steps[step];
        match call.verdict {
            Verdict::Done => {
                last_success_us.fetch_max(call.sent_us, Relaxed);
                if !calm.load(Relaxed) {
                    self.change(step, |breaker| breaker.succeeded(call.sent_us));
                }
            }
            Verdict::Rejected => self.change(step, |breaker| {
                breaker.succeeded(last_success_us.load(Relaxed));
                breaker.failed(&Observation { costly: true, ..*call }, now_ms);
            }),
            Verdict::NotExecuted | Verdict::Unauthorised | Verdict::Unknown => {}
        }
    }

    /// When one operation may next test whether the rejections are over. `None` unless paused.
    pub fn trial_at_ms(&self, has_newcomer: bool) -> Option<u64> {
        Some(self.steps[self.paused_step()?].breaker.lock().pause()?.trial_at_ms(has_newcomer))
    }

    /// Says whether a trial may go now. Of the shards that ask, only one gets it.
    pub fn take_trial(&self, has_newcomer: bool, now_ms: u64) -> bool {
        let take = |breaker: &mut Breaker| breaker.take_trial(has_newcomer, now_ms);
        self.paused_step().is_some_and(|step| self.change(step, take))
    }

    /// Says whether the workflow was paused.
    pub fn resume(&self) -> bool {
        let was_paused = self.is_paused();
        for step in 0..self.steps.len() {
            self.change(step, Breaker::resume);
        }
        was_paused
    }

    fn change<T>(&self, step: usize, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let step = &self.steps[step];
        let mut breaker = step.breaker.lock();
        let (result, paused) = (change(&mut breaker), breaker.pause().is_some());
        step.calm.store(breaker.is_calm(), Relaxed);
        if step.paused.swap(paused, Relaxed) != paused {
            (self.listener)(paused);
        }
        result
    }
}
