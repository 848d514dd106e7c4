//! Which step an operation or a call is of.

use crate::{
    config::{Config, Step, Workflow},
    engine::Route,
    model::Operation,
};

/// One step of one workflow.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub workflow: &'a Workflow,
    pub step: &'a Step,
}

impl<'a> Place<'a> {
    pub fn all(config: &'a Config) -> impl Iterator<Item = Self> {
        config.workflows.iter().flat_map(|workflow| workflow.all_steps().map(|step| Self { workflow, step }))
    }

    pub fn is(&self, other: Place) -> bool {
        self.workflow.id == other.workflow.id && self.step.id == other.step.id
    }

    pub fn label(&self) -> String {
        format!("{}.{}", self.workflow.name, self.step.name)
    }
}

impl<'a> From<&'a Route> for Place<'a> {
    fn from(route: &'a Route) -> Self {
        Self { workflow: &route.definition, step: &route.step }
    }
}

pub fn place_of<'a>(config: &'a Config, operation: &Operation) -> Option<Place<'a>> {
    let workflow = config.workflows.iter().find(|workflow| Some(workflow.version()) == operation.workflow)?;
    Some(Place { workflow, step: workflow.step_of(operation)? })
}
