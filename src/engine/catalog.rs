//! The definitions that a shard runs under: today's, and older ones that open runs still use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    explain::{SHARED_GROUP, ordering_group},
    intake::misspellings::Spelling,
    route::Route,
    setup::Setup,
    state::fold::State,
};
use crate::{
    config::{Config, Step, WaitStep, Workflow},
    model::{Code, DecodeRules, Entry, Operation, OperationState, Problem, ShardId, Version},
};

pub struct Catalog {
    config: Arc<Config>,
    shard: ShardId,
    plans: BTreeMap<Version, Result<Plan, Problem>>,
    /// The `id` of every version, in use or not.
    ids: BTreeMap<Version, String>,
    /// Every ordering group of `plans`.
    pub groups: Vec<u64>,
    /// Whether any of `plans` has a `wait`, and a `batch`.
    pub has_waits: bool,
    pub has_batches: bool,
    pub spelling: Spelling,
    /// Earlier `decode` settings, under which a receipt may have another ID.
    former_rules: Vec<DecodeRules>,
}

struct Plan {
    workflow: Arc<Workflow>,
    group: Option<u64>,
    /// By step.
    routes: Vec<Result<Arc<Route>, Problem>>,
    undo_routes: Vec<Option<Result<Arc<Route>, Problem>>>,
}

impl Plan {
    fn new(workflow: Arc<Workflow>, config: &Config) -> Self {
        let group = ordering_group(&workflow, config);
        let route = |step| Route::new(&workflow, step, config).map(Arc::new);
        let undo_routes = workflow.steps.iter().map(|step| step.compensation.as_ref().map(route)).collect();
        Self { group, routes: workflow.steps.iter().map(route).collect(), undo_routes, workflow }
    }

    fn route(&self, operation: &Operation) -> Option<&Result<Arc<Route>, Problem>> {
        let step = usize::from(operation.step);
        if operation.undoes.is_some() { self.undo_routes.get(step)?.as_ref() } else { self.routes.get(step) }
    }
}

impl Catalog {
    pub fn new(setup: &Setup, state: &State) -> Self {
        let config = &setup.config;
        let today = config
            .workflows
            .iter()
            .map(|workflow| (workflow.version(), Ok(Plan::new(workflow.clone(), config))));
        let mut plans: BTreeMap<_, _> = today.collect();
        for version in versions_in_use(state, |_| true) {
            plans.entry(version).or_insert_with(|| {
                let text = state.definitions.workflows.get(&version).ok_or_else(definition_missing)?;
                Ok(Plan::new(Arc::new(Workflow::from_definition(text, &setup.environment)?), config))
            });
        }
        let group =
            |plan: &Result<Plan, Problem>| plan.as_ref().map_or(Some(SHARED_GROUP), |plan| plan.group);
        let groups: BTreeSet<u64> = plans.values().filter_map(group).collect();
        let journaled = state
            .definitions
            .workflows
            .iter()
            .filter_map(|(version, text)| Some((*version, Workflow::id_in(text)?)));
        let ids = journaled
            .chain(config.workflows.iter().map(|workflow| (workflow.version(), workflow.id.clone())))
            .collect();
        let steps = || plans.values().flatten().flat_map(|plan| &plan.workflow.steps);
        Self {
            has_waits: steps().any(|step| step.wait.is_some()),
            has_batches: steps().any(|step| step.batch.is_some()),
            spelling: Spelling::new(config, &setup.shard.topic),
            former_rules: Vec::new(),
            shard: setup.shard.clone(),
            config: config.clone(),
            ids,
            plans,
            groups: groups.into_iter().collect(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn shard(&self) -> &ShardId {
        &self.shard
    }

    pub fn former_rules(&self) -> &[DecodeRules] {
        &self.former_rules
    }

    pub fn set_former_rules(&mut self, rules: Vec<DecodeRules>) {
        self.former_rules = rules;
    }

    /// The entries that bring the journal up to today's config.
    pub fn news(&self, state: &State) -> Vec<Entry> {
        let (known, workflows) = (&state.definitions, &self.config.workflows);
        let new_workflows =
            workflows.iter().filter(|workflow| !known.workflows.contains_key(&workflow.version()));
        let terms: BTreeMap<_, _> = self.routes().map(|route| (route.terms_version, &route.terms)).collect();
        let new_terms = terms.into_iter().filter(|(version, _)| !known.targets.contains_key(version));
        let rebinds = versions_in_use(state, |operation| operation.run.is_none() && operation.is_untouched())
            .into_iter();
        let rebinds = rebinds.filter_map(|from| Some(Entry::Rebind { from, to: self.successor_of(from)? }));
        new_workflows
            .map(|workflow| Entry::Workflow(workflow.definition().to_owned()))
            .chain(new_terms.map(|(_, terms)| Entry::Target(terms.clone())))
            .chain(rebinds)
            .collect()
    }

    /// Today's version of that workflow, if it is another and operations can move to it.
    pub fn successor_of(&self, version: Version) -> Option<Version> {
        let old = &self.plans.get(&version)?.as_ref().ok()?.workflow;
        let today = self.config.workflows.iter().find(|today| today.has_shape_of(old))?;
        Some(today.version()).filter(|today| *today != version)
    }

    pub fn workflow(&self, version: Version) -> Result<&Arc<Workflow>, Problem> {
        let plan = self.plans.get(&version).ok_or_else(definition_missing)?;
        plan.as_ref().map(|plan| &plan.workflow).map_err(Problem::clone)
    }

    /// The version of its workflow that the operation runs under.
    pub fn workflow_of(&self, operation: &Operation) -> Option<&Arc<Workflow>> {
        self.workflow(operation.workflow?).ok()
    }

    pub fn step_of(&self, operation: &Operation) -> Option<&Arc<Step>> {
        self.workflow_of(operation)?.step_of(operation)
    }

    /// If its step is one. It then has no route.
    pub fn wait_of(&self, operation: &Operation) -> Option<&WaitStep> {
        self.step_of(operation)?.wait.as_ref()
    }

    pub fn id_of(&self, operation: &Operation) -> Option<&str> {
        self.ids.get(&operation.workflow?).map(String::as_str)
    }

    /// Whether the operation is of any version of that workflow.
    pub fn is_of(&self, operation: &Operation, workflow: &Workflow) -> bool {
        self.id_of(operation) == Some(&workflow.id)
    }

    pub fn route(&self, operation: &Operation) -> Result<&Arc<Route>, Problem> {
        let plan = operation.workflow.and_then(|version| self.plans.get(&version));
        let plan = plan.ok_or_else(definition_missing)?.as_ref().map_err(Problem::clone)?;
        plan.route(operation).ok_or_else(definition_missing)?.as_ref().map_err(Problem::clone)
    }

    /// Like [`Self::route`], where the reason for having none does not matter.
    pub fn known_route(&self, operation: &Operation) -> Option<&Arc<Route>> {
        let plan = self.plans.get(&operation.workflow?)?.as_ref().ok()?;
        plan.route(operation)?.as_ref().ok()
    }

    /// Whether anything may have changed at the operation's target, even if that was undone since.
    pub fn may_have_had_effect(&self, operation: &Operation) -> bool {
        let was_carried_out =
            matches!(operation.state, OperationState::Succeeded | OperationState::Compensated)
                || operation.may_have_happened()
                || operation.late_arrival_wait_ms.is_some()
                || operation.decisions.iter().any(|decision| decision.accepted_risk == Some(true));
        was_carried_out
            && self.wait_of(operation).is_none()
            && !self.known_route(operation).is_some_and(|route| route.only_reads())
    }

    pub fn group(&self, operation: &Operation) -> Option<u64> {
        match self.plans.get(&operation.workflow?)? {
            Ok(plan) => plan.group,
            Err(_) => Some(SHARED_GROUP),
        }
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.plans
            .values()
            .flatten()
            .flat_map(|plan| plan.routes.iter().chain(plan.undo_routes.iter().flatten()).flatten())
    }
}

fn versions_in_use(state: &State, by: impl Fn(&Operation) -> bool) -> BTreeSet<Version> {
    let mut versions = BTreeSet::new();
    for event in state.open_events() {
        versions
            .extend(event.operations.iter().filter(|it| by(it)).filter_map(|operation| operation.workflow));
    }
    versions
}

fn definition_missing() -> Problem {
    Problem::new(Code::DefinitionMissing, "the journal lacks the workflow that this operation began under")
}
