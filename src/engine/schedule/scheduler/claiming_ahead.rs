//! Which operations may be claimed before their turn or their permit has come.

use super::Scheduler;
use crate::{
    engine::{
        schedule::{
            ahead::stands_alone,
            lanes::lane_of,
            need::{Need, next_need},
        },
        view::OperationView,
    },
    model::{Operation, OperationState},
};

impl Scheduler {
    /// Whether it has never been tried, and needs nothing but its turn and a permit of this target.
    pub fn may_claim_ahead(&self, open: &OperationView, target: usize) -> bool {
        let operation = open.operation;
        operation.state == OperationState::Pending
            && stands_alone(open)
            && operation.is_untouched()
            && operation.decisions.is_empty()
            && !operation.is_troubled()
            && open.has_bytes()
            && self.may_leave_soon(open)
            && matches!(next_need(open, &self.waits.of(open.slot)), Need::Send(own) if own == target)
    }

    /// False if a pause, another shard, or trouble earlier in its Kafka key keeps it back.
    pub fn may_leave_soon(&self, open: &OperationView) -> bool {
        let OperationView { shard, event, route, .. } = *open;
        let first = lane_of(shard.catalog, event, 0).and_then(|lane| self.lanes.first(lane));
        let is_troubled =
            |number| shard.state.known_event(number).operations.iter().any(Operation::is_troubled);
        route.is_some_and(|route| !shard.is_withheld(route) && !self.is_paused(route))
            && !self.bids.keeps_back(event.number)
            && !first.is_some_and(is_troubled)
    }
}
