//! What a step needs to know of its target. The rest of a target, such as its URL, stays in `config`.

use std::sync::Arc;

use super::{rules::Rules, template::Snippet};
use crate::model::Contract;

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Smtp,
    Postgres,
    Kafka,
    /// A function that the program has registered.
    Effect,
}

pub trait StepTarget {
    fn protocol(&self) -> Protocol;
    /// The contract of each step that states none of its own.
    fn contract(&self) -> &Contract;
    fn rules(&self) -> &Rules;
    /// The expression that finds the provider's ID in a response.
    fn provider_id(&self) -> Option<&Snippet>;
}

impl<T: StepTarget> StepTarget for Arc<T> {
    fn protocol(&self) -> Protocol {
        T::protocol(self)
    }

    fn contract(&self) -> &Contract {
        T::contract(self)
    }

    fn rules(&self) -> &Rules {
        T::rules(self)
    }

    fn provider_id(&self) -> Option<&Snippet> {
        T::provider_id(self)
    }
}
