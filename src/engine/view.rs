//! Read-only views of a shard. The rules that decide about an operation take one, so they can change nothing.

use std::sync::Arc;

use super::{
    buffer::Buffer,
    catalog::Catalog,
    explain::pause_against,
    now::Now,
    route::{Inquiry, Route},
    state::fold::State,
};
use crate::{
    config::{Earlier, Step, Workflow},
    model::{Event, EventState, Operation, Problem, RecordLocation, Slot},
};

/// What a shard knows at one moment.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub state: &'a State,
    pub catalog: &'a Catalog,
    pub buffer: &'a Buffer,
    pub now: Now,
}

/// One operation with its event and its route, which are looked up once for all the rules that need them.
#[derive(Clone, Copy)]
pub struct OperationView<'a> {
    pub shard: View<'a>,
    pub slot: Slot,
    pub event: &'a EventState,
    pub operation: &'a Operation,
    /// `None` for a held record, and for a step that today's config cannot run.
    pub route: Option<&'a Arc<Route>>,
}

impl<'a> View<'a> {
    /// `None` if the event has left memory. A slot from a queue or a returned call may be that old.
    pub fn find(self, slot: Slot) -> Option<OperationView<'a>> {
        let event = self.state.event(slot.event)?;
        let operation = event.operations.get(usize::from(slot.operation))?;
        Some(OperationView {
            shard: self,
            slot,
            event,
            operation,
            route: self.catalog.known_route(operation),
        })
    }

    pub fn at(self, slot: Slot) -> OperationView<'a> {
        self.find(slot).expect("the engine names only operations that it has")
    }

    /// Whether a person has paused the route's target, its workflow or the whole shard.
    pub fn is_withheld(self, route: &Route) -> bool {
        pause_against(self.state.meta.binding.pauses(), &route.definition, &route.step).is_some()
    }
}

impl<'a> OperationView<'a> {
    /// Its index among its event's operations.
    pub fn place(&self) -> usize {
        usize::from(self.slot.operation)
    }

    /// The operations of its run, itself included.
    pub fn run(&self) -> impl Iterator<Item = &'a Operation> + use<'a> {
        self.event.run_of(self.place()).map(|(_, operation)| operation)
    }

    /// Its step with its workflow, if it has a route or is a wait.
    pub fn step(&self) -> Option<(&'a Arc<Workflow>, &'a Arc<Step>)> {
        let of_wait = || {
            let workflow = self.shard.catalog.workflow_of(self.operation)?;
            Some((workflow, workflow.step_of(self.operation).filter(|step| step.wait.is_some())?))
        };
        self.route.map(|route| (&route.definition, &route.step)).or_else(of_wait)
    }

    /// Its route, or why it has none.
    pub fn required_route(&self) -> Result<&'a Arc<Route>, Problem> {
        self.route.map_or_else(|| self.shard.catalog.route(self.operation), Ok)
    }

    /// What the earlier steps of its run give to its templates.
    pub fn earlier(&self, route: &Route) -> Earlier {
        route.definition.earlier(self.event, self.place())
    }

    /// False while its record has yet to be read from the source again.
    pub fn has_bytes(&self) -> bool {
        self.event.record != RecordLocation::Source || self.shard.buffer.has(self.slot.event)
    }

    pub fn is_record_lost(&self) -> bool {
        matches!(self.event.record, RecordLocation::Gone | RecordLocation::Erased)
    }

    /// Whether `event` still renders to the bytes that were sent. True if nothing has been sent.
    pub fn renders_as_sent(&self, route: &Route, event: &Event) -> bool {
        self.operation.request.is_none_or(|sent| {
            let request = route.step.render(event, self.operation.key, &self.earlier(route));
            request.is_ok_and(|request| request.digest() == sent)
        })
    }

    /// Why it must not be sent again now, if it is doubtful.
    pub fn resend_problem(&self) -> Option<Problem> {
        self.route?.resend_problem(self.operation, &self.shard.state.definitions, self.shard.now.wall_ms)
    }

    /// Its lookup, if it has one that can be rendered and would ask the account that was called.
    pub fn inquiry(&self) -> Option<&'a Inquiry> {
        let route = self.route?;
        let inquiry = route.inquiry.as_ref()?;
        let is_same_address = self.operation.doubt.is_none_or(|doubt| {
            let then = self.shard.state.definitions.targets.get(&doubt.terms);
            then.is_some_and(|then| then.address == route.terms.address)
        });
        (is_same_address && !self.is_record_lost()).then_some(inquiry)
    }
}
