//! Reads a step's `wait` and `unless`.

use crate::{
    config::{
        error::Mistake,
        field::{Field, Section},
        keys,
    },
    render::wait::{HORIZON_DAYS, HORIZON_MS, Length, UnlessDefinition, WaitDefinition},
};

const OF_A_WAIT: [&str; 5] = ["name", "id", "when", "wait", "unless"];

/// `None` if the step is no wait.
pub fn read_wait(step: &Section) -> Result<Option<WaitDefinition>, Mistake> {
    let Some(field) = step.get("wait") else {
        return step.get("unless").map_or(Ok(None), |unless| Err(unless.mistake("goes only with `wait`.")));
    };
    if let Some(extra) = step.field().entries()?.iter().find(|entry| !OF_A_WAIT.contains(&entry.key)) {
        let why =
            "does not go with `wait`, which sends nothing. Put it in a step of its own, after the wait.";
        return Err(extra.value.mistake_at(extra.at, why));
    }
    let length = match field.is_map() {
        true => Length::Until(field.section(&keys::WAIT)?.required("until")?.template()?),
        false => Length::Ms(field.duration()?.as_millis() as u64),
    };
    if matches!(length, Length::Ms(length_ms) if length_ms > HORIZON_MS) {
        return Err(field.mistake(format!("is over the limit of {HORIZON_DAYS} days.")));
    }
    Ok(Some(WaitDefinition { length, unless: step.optional("unless", read_unless)? }))
}

fn read_unless(field: &Field) -> Result<UnlessDefinition, Mistake> {
    let section = field.section(&keys::UNLESS)?;
    let sources = |field: &Field| field.one_or_more()?.iter().map(Field::template).collect();
    let types: Vec<_> = section.optional("type", sources)?.unwrap_or_default();
    match section.optional("when", Field::template)? {
        None if types.is_empty() => Err(field.mistake("needs a `type` or a `when`.")),
        when => Ok(UnlessDefinition { types, when }),
    }
}
