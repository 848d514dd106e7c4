//! A step's `for_each`: the list whose items each get an operation.

use minijinja::{Value, value::ValueKind};

use super::{
    error::Mistake,
    template::{self, CompileContext, Fault, Keys, Scope, Snippet, Source},
};
use crate::model::{Code, Event, Problem};

pub const MAX_ITEMS: usize = 1_000;

pub struct List {
    label: String,
    code: Snippet,
}

impl List {
    pub fn compile(source: &Source, context: &CompileContext) -> Result<Self, Mistake> {
        Ok(Self { label: context.label.clone(), code: template::compile_expression(source, context)? })
    }

    pub fn uses_environment(&self) -> bool {
        self.code.uses_environment
    }

    pub fn items(&self, event: &Event, keys: &Keys) -> Result<Vec<Value>, Problem> {
        let items =
            self.code.with_value(&Scope::operation(event, keys, false), |value| match value.kind() {
                ValueKind::Undefined => Err(Fault::Missing),
                ValueKind::Seq | ValueKind::Iterable => {
                    Ok(Some(value.try_iter()?.take(MAX_ITEMS + 1).collect::<Vec<_>>()))
                }
                _ => Ok(None),
            })?;
        match items {
            None => Err(self.invalid("gives something that is no list. No item was called.")),
            Some(items) if items.len() > MAX_ITEMS => {
                Err(self.invalid(&format!("is over the limit of {MAX_ITEMS} items. No item was called.")))
            }
            Some(items) => Ok(items),
        }
    }

    /// The item that `keys` are for.
    pub fn item(&self, event: &Event, keys: &Keys) -> Result<Value, Problem> {
        let items = self.items(event, keys)?;
        let is_same = keys.earlier.item.is_none_or(|(_, count)| count == items.len());
        let item = items.into_iter().nth(keys.earlier.index()).filter(|_| is_same);
        item.ok_or_else(|| self.invalid("no longer gives as many items as when the step began."))
    }

    pub fn invalid(&self, why: &str) -> Problem {
        Problem::new(Code::ListInvalid, format!("{}: {why}", self.label))
    }
}
