//! What the rest of its run gives to an operation's templates: `steps`, `failure`, and which item it is.

use std::sync::Arc;

use minijinja::{
    Value,
    value::{Enumerator, Object, ObjectRepr},
};

use super::json::Item;

/// Names, each with a JSON text.
pub type Named = Vec<(String, String)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Earlier {
    /// Each finished step's name, with its outputs.
    pub steps: Vec<(String, Named)>,
    /// The same for the steps with `for_each`, by item.
    pub lists: Vec<(String, Vec<Named>)>,
    /// The operation's index in its list, and that list's length, once the list has been read.
    pub item: Option<(usize, usize)>,
    /// Empty unless the operation is a step of `on_failure`.
    pub failure: Named,
}

impl Earlier {
    pub fn index(&self) -> usize {
        self.item.map_or(0, |(index, _)| index)
    }

    pub fn has_outputs(&self) -> bool {
        let of_lists = self.lists.iter().flat_map(|(_, items)| items);
        self.steps.iter().map(|(_, outputs)| outputs).chain(of_lists).any(|outputs| !outputs.is_empty())
    }

    /// With other values in place of all that came from responses.
    pub fn map(&self, change: impl Fn(&Named) -> Named) -> Self {
        let list = |(name, items): &(String, Vec<Named>)| (name.clone(), items.iter().map(&change).collect());
        Self {
            steps: self.steps.iter().map(|(name, outputs)| (name.clone(), change(outputs))).collect(),
            lists: self.lists.iter().map(list).collect(),
            item: self.item,
            failure: change(&self.failure),
        }
    }

    pub(super) fn steps_value(&self) -> Value {
        let steps = self.steps.iter().map(|(name, outputs)| (name.as_str(), object_of(outputs)));
        let lists = self.lists.iter().map(|(name, items)| {
            (name.as_str(), Value::from_object(List(items.iter().map(object_of).collect())))
        });
        Value::from_pairs(steps.chain(lists))
    }

    pub(super) fn failure_value(&self) -> Option<Value> {
        (!self.failure.is_empty()).then(|| object_of(&self.failure))
    }
}

fn object_of(named: &Named) -> Value {
    let items = named.iter().map(|(name, json)| (name.clone(), Item::of(json.clone().into())));
    Value::from_object(Outputs(items.collect()))
}

#[derive(Debug)]
struct Outputs(Vec<(String, Item)>);

impl Object for Outputs {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.iter().find(|(name, _)| key.as_str() == Some(name)).map(|(_, item)| item.value())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.iter().map(|(name, _)| Value::from(name.as_str())).collect())
    }
}

/// Each item's outputs. An output's name gives the list of that output, if every item has it.
#[derive(Debug)]
struct List(Vec<Value>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str().is_none() {
            return self.0.get(key.as_usize()?).cloned();
        }
        let column = self.0.iter().map(|item| item.as_object()?.get_value(key));
        column.collect::<Option<Vec<Value>>>().map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}
