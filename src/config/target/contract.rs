//! `idempotency`, of a target or a step.

use std::time::Duration;

use crate::{
    config::{error::Mistake, field::Field, headers, keys, units::DAY},
    model::Contract,
};

const KEY_TABLE: &str = "oncebox_operations";
const KEY_TABLE_WINDOW: Duration = DAY.saturating_mul(30);
/// Stands where a header's name would. It is journaled, and another name would be another contract.
const EFFECT_KEY: &str = "operation-key";

/// A program's own effect is always handed the key, so there is only the window to state.
pub fn read_of_effect(field: &Field) -> Result<Contract, Mistake> {
    if field.is_map() {
        let window = field.section(&keys::EFFECT_CONTRACT)?.required("window")?.duration()?;
        return Ok(Contract::Key { header: EFFECT_KEY.to_owned(), window_ms: window.as_millis() as u64 });
    }
    let choices =
        [("natural", Some(Contract::Natural)), ("none", Some(Contract::None)), ("{ window: 24h }", None)];
    field.choice(&choices)?.ok_or_else(|| field.mistake("write the map without quotes."))
}

pub fn read(field: &Field) -> Result<Contract, Mistake> {
    let in_table = |table: &str, window: Duration| Contract::Transactional {
        table: table.to_owned(),
        window_ms: window.as_millis() as u64,
    };
    if !field.is_map() {
        let choices = [
            ("natural", Some(Contract::Natural)),
            ("none", Some(Contract::None)),
            ("conditional", Some(Contract::Conditional { expects_412: false })),
            ("transactional", Some(in_table(KEY_TABLE, KEY_TABLE_WINDOW))),
            ("{ header: NAME, window: 24h }", None),
        ];
        return field.choice(&choices)?.ok_or_else(|| field.mistake("write the map without quotes."));
    }
    let section = field.section(&keys::CONTRACT)?;
    let window_ms = || Ok(section.required("window")?.duration()?.as_millis() as u64);
    match section.at_most_one(&["header", "field", "table", "on_412"])? {
        Some(("field", name)) => {
            section.only(&["field", "window"])?;
            Ok(Contract::BodyKey { field: name.name()?, window_ms: window_ms()? })
        }
        Some(("table", name)) => {
            section.only(&["table", "window"])?;
            let table =
                name.parsed("a table's name in lower case, such as audit.oncebox_operations", |text| {
                    (text.split('.').count() <= 2 && text.split('.').all(is_identifier))
                        .then(|| text.to_owned())
                })?;
            Ok(in_table(&table, section.optional("window", Field::duration)?.unwrap_or(KEY_TABLE_WINDOW)))
        }
        Some(("on_412", meaning)) => {
            section.only(&["on_412"])?;
            Ok(Contract::Conditional { expects_412: meaning.choice(&[("done", true), ("rejected", false)])? })
        }
        _ => {
            let name = section.required("header")?;
            let header = name.text()?;
            headers::name(&header, name.node.at, &name)?;
            Ok(match section.value("quoted", Field::boolean)? {
                true => Contract::QuotedKey { header, window_ms: window_ms()? },
                false => Contract::Key { header, window_ms: window_ms()? },
            })
        }
    }
}

fn is_identifier(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
