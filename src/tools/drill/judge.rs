//! Holds what the engine says of each operation against the stand-ins' log.

use serde::Serialize;

use super::world::Ending;
use crate::{
    model::{Contract, Operation, OperationState},
    tools::rehearsal::Place,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Breach {
    Repeat,
    Loss,
}

pub fn judge(operation: &Operation, place: Place, ending: &Ending) -> Option<(Breach, String)> {
    use OperationState::*;
    let effects: Vec<_> = ending.log.effects_of(operation.key).collect();
    let (state, target) = (operation.state.name(), &place.step.target);
    if let [_, again, ..] = effects[..] {
        let why = match again.call.route.terms.contract {
            _ if again.call.attempt == 1 && effects[0].call.attempt == 1 => {
                "One identity came on two topics, and each shard ran it."
            }
            Contract::None => "It was sent again with nothing to protect it.",
            _ => "It was sent again on the strength of a contract that was not kept.",
        };
        return Some((Breach::Repeat, format!("{target} carried it out {} times. {why}", effects.len())));
    }
    if let Some(at) = ending.log.mistaken.get(&operation.key).filter(|_| effects.is_empty()) {
        let first = Place::from(&*ending.log.effects[*at].call.route);
        let why = if first.is(place) {
            format!(
                "Two events gave it the same `key`, so {target} took the second for a repeat and did nothing. Build \
                 the key from what tells them apart, or give the workflow an `identity` if they are one intent."
            )
        } else {
            format!(
                "It has the same `key` as {}, so {target} took it for a repeat and did nothing. Give each step a key \
                 of its own.",
                first.label()
            )
        };
        return Some((Breach::Loss, why));
    }
    let mut all = ending.events.iter().flatten().flat_map(|event| &event.operations);
    let why = match (operation.state, effects.len()) {
        (Succeeded | Compensated, 0) if place.step.wait.is_none() => {
            format!("It reads {state}, and {target} never carried it out.")
        }
        (Failed | Skipped | Cancelled, 1) if !place.step.is_model() => {
            format!("It reads {state}, and yet {target} carried it out.")
        }
        (open, _) if !open.is_final() && all.all(|other| other.state != Held) => {
            format!("It stays {state}, with no hold to bring it to a person.")
        }
        _ => return None,
    };
    Some((Breach::Loss, why))
}
