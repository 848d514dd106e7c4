//! One version of a step, joined to today's config: where it goes, and what can settle its doubt.

use std::{fmt, sync::Arc};

use super::{calls::policy, sabotage::Sabotage};
use crate::{
    config::{Config, Confirm, Lookup, Otherwise, Step, Target, Workflow},
    model::{
        Caution, Code, Contract, Definitions, Doubt, Operation, Problem, Reply, Request, SourceBinding,
        Terms, Verdict, Version,
    },
};

pub struct Route {
    /// The step that the operation began under, which renders its request.
    pub step: Arc<Step>,
    pub target: usize,
    pub service: Arc<Target>,
    pub terms: Terms,
    pub terms_version: Version,
    /// The version of the workflow that `step` is of.
    pub definition: Arc<Workflow>,
    /// The target that the step's precondition asks.
    pub check_target: Option<usize>,
    /// The places of its workflow and its step in today's config. A compensation has none, so no pause delays
    /// it.
    pub place: Option<(usize, usize)>,
    pub reads_headers: bool,
    /// A resend under its key is safe, its *done* is final, and it cannot grow too old while it waits.
    pub claims_ahead: bool,
    pub inquiry: Option<Inquiry>,
    /// Today's version of the step, if there is one.
    latest: Arc<Step>,
}

/// A lookup that can be made.
pub struct Inquiry {
    owner: Arc<Step>,
    pub target: usize,
    /// Its "absent" can be believed. A lookup written for another version of the request may look for a
    /// reference that was never sent.
    pub proves_absence: bool,
    /// The longer of what was declared when the operation began, and today.
    pub lag_ms: u64,
}

impl Inquiry {
    pub fn lookup(&self) -> &Lookup {
        self.owner.lookup.as_ref().expect("an inquiry is made only of a step with a lookup")
    }
}

impl Route {
    pub fn new(workflow: &Arc<Workflow>, step: &Arc<Step>, config: &Config) -> Result<Self, Problem> {
        let place_of = |name: &str| config.targets.iter().position(|target| target.name == name);
        let usable = |name: &str, suits: &dyn Fn(&Target) -> bool| {
            place_of(name).filter(|at| suits(&config.targets[*at])).ok_or_else(|| {
                let why =
                    format!("the config no longer has the target `{name}`, or has it with another type.");
                Problem::new(Code::TargetMissing, format!("{why} Put it back, then retry."))
            })
        };
        let target = usable(&step.target, &|target| step.suits(target))?;
        let service = config.targets[target].clone();
        let today = config.workflows.iter().position(|today| today.id == workflow.id);
        let same_step = |other: &&Arc<Step>| other.id == step.id && other.target == step.target;
        let latest = today.and_then(|at| config.workflows[at].all_steps().find(same_step)).unwrap_or(step);
        let same_request = latest.request_version == step.request_version;
        // Today's contract counts only if it is about the same request, or if it promises nothing.
        let declares = same_request || *latest.contract(&service) == Contract::None;
        let terms = Terms {
            target: service.name.clone(),
            address: service.address(),
            contract: if declares { latest } else { step }.contract(&service).clone(),
            timeout_ms: service.timeout.as_millis() as u64,
        };
        let asker = if same_request || step.lookup.is_none() { latest } else { step };
        let lag_ms = |step: &Step| step.lookup.as_ref().map_or(0, |lookup| lookup.timing.lag_ms);
        let inquiry = asker.lookup.as_ref().and_then(|lookup| {
            Some(Inquiry {
                owner: asker.clone(),
                target: place_of(&lookup.target).filter(|at| lookup.suits(&config.targets[*at]))?,
                proves_absence: lookup.can_prove_absence() && asker.request_version == step.request_version,
                lag_ms: lag_ms(step).max(lag_ms(latest)),
            })
        });
        let is_plain = |step: &Step| step.confirm.is_none() && step.batch.is_none() && !step.is_model();
        Ok(Self {
            claims_ahead: terms.contract.window_ms().is_some()
                && is_plain(step)
                && is_plain(latest)
                && workflow.lateness.max_age_ms.is_none(),
            step: step.clone(),
            target,
            terms_version: terms.version(),
            terms,
            definition: workflow.clone(),
            check_target: step
                .precondition
                .as_ref()
                .map(|check| usable(&check.target, &|target| check.suits(target)))
                .transpose()?,
            place: today.and_then(|at| {
                Some((at, config.workflows[at].steps.iter().position(|other| other.id == step.id)?))
            }),
            reads_headers: step.reads_headers(&service) || latest.reads_headers(&service),
            service,
            inquiry,
            latest: latest.clone(),
        })
    }

    /// Webhooks are read by today's config, since one must be understood before its operation is known.
    pub fn confirm(&self) -> Option<&Confirm> {
        self.latest.confirm.as_ref()
    }

    /// For how long an accepted call waits for its webhook, if it does.
    pub fn awaits_ms(&self) -> Option<u64> {
        let was_sent_for_it = self.has_same_request() || self.step.confirm.is_some();
        self.confirm().filter(|confirm| confirm.wait && was_sent_for_it).map(|confirm| confirm.deadline_ms)
    }

    /// Whether its call changes nothing: it asks a model, or is a `GET` that is declared safe to repeat.
    pub fn only_reads(&self) -> bool {
        let is_get = || self.step.method().is_some_and(|method| method == "GET" || method == "HEAD");
        self.step.is_model() || self.terms.contract == Contract::Natural && is_get()
    }

    /// What follows a precondition's no. It changes no request, so today's config decides.
    pub fn otherwise(&self) -> Option<Otherwise> {
        self.latest.precondition.as_ref().or(self.step.precondition.as_ref())?.otherwise
    }

    /// Whether a lookup or a webhook can end a doubt, where a resend is not safe.
    pub fn can_learn(&self) -> bool {
        self.inquiry.is_some() || self.confirm().is_some()
    }

    pub fn classify(&self, request: &Request, reply: &mut Reply) {
        let step = if self.has_same_request() { &self.latest } else { &self.step };
        step.classify(&self.service, request, reply);
    }

    /// What an unknown reply rules out. A lost reply may have been one that says "still working on it", so
    /// the effect may land later. A resend under an idempotency key would only fetch that reply, so it stays
    /// allowed.
    pub fn caution(&self, reply: &Reply) -> Caution {
        if reply.verdict != Verdict::Unknown || reply.response.is_some() || Sabotage::TrustLostReply.is_on() {
            return reply.caution;
        }
        let warns = [&self.step, &self.latest].iter().any(|step| step.may_land_later(&self.service));
        Caution { may_land_later: reply.caution.may_land_later || warns, ..reply.caution }
    }

    /// Why a doubtful operation must not be sent again at `at_ms`, if it must not.
    pub fn resend_problem(
        &self,
        operation: &Operation,
        definitions: &Definitions,
        at_ms: i64,
    ) -> Option<Problem> {
        let doubt = operation.doubt.as_ref()?;
        // The target knows a batch by that batch's key, which no other call would have.
        if self.step.batch.is_some() && operation.batch.is_none() && self.terms.contract != Contract::Natural
        {
            return Some(policy::uncertain(
                "another batch would have another key, so a resend could repeat it",
            ));
        }
        policy::may_resend(doubt, definitions.targets.get(&doubt.terms), &self.terms, at_ms).err()
    }

    /// An event that existed during a stretch that the journal has lost may have been called in that stretch.
    pub fn lost_doubt(&self, binding: &SourceBinding, offset: i64, created_ms: Option<i64>) -> Option<Doubt> {
        let lost = binding.lost?;
        let existed = created_ms.map_or(offset < lost.until_offset, |made_ms| made_ms <= lost.until_ms);
        let since_ms = lost.since_ms.max(created_ms.unwrap_or(i64::MIN));
        existed.then_some(Doubt { since_ms, terms: self.terms_version, key_expires_ms: None, caution: None })
    }

    fn has_same_request(&self) -> bool {
        self.latest.request_version == self.step.request_version
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.definition.id, self.step.id)
    }
}
