//! Reads the settings that say what a provider has done: `lookup`, `precondition`, `confirm` and `outputs`.

use std::{sync::Arc, time::Duration};

use super::{http::read_request, sql::read_sql, step::find_target};
use crate::{
    config::{
        Service, Target, Webhooks,
        error::{Mistake, suggest},
        field::{Field, Section},
        keys, units,
    },
    model::Contract,
    render::{
        confirm::ConfirmDefinition,
        definition::{BodyDefinition, RequestDefinition},
        lookup::{LookupDefinition, Timing},
        precondition::{Otherwise, PreconditionDefinition},
        sql::SqlDefinition,
        template::Source,
    },
};

const MAX_OUTPUTS: usize = 16;

pub fn read_lookup(
    field: &Field,
    own: &Arc<Target>,
    targets: &[Arc<Target>],
) -> Result<LookupDefinition, Mistake> {
    let (section, target, request, sql) = read_question(field, &keys::LOOKUP, own, targets)?;
    let milliseconds = |key| section.value(key, Field::duration).map(|time| time.as_millis() as u64);
    let lag = |field: &Field| {
        field.parsed("a duration with its unit, such as 0s or 60s", |text| {
            if text == "0" { Some(Duration::ZERO) } else { units::duration(text) }
        })
    };
    // A program's own lookup gives its answer as a status.
    let by_status = |status: u16| {
        let condition = Source { text: format!("response.status == {status}"), at: field.node.at };
        matches!(target.service, Service::Effect).then_some(condition)
    };
    let absent = section.optional("absent", Field::template)?.or_else(|| by_status(404));
    let before_send = section.value("before_send", Field::boolean)?;
    if before_send && absent.is_none() {
        return Err(field.mistake("`before_send` needs `absent`, or nothing would ever be sent."));
    }
    let initial_ms = milliseconds("initial")?;
    let least_max_ms = if section.get("max").is_none() { initial_ms } else { 0 };
    let timing = Timing {
        lag_ms: section.value("lag", lag)?.as_millis() as u64,
        before_send,
        attempts: section.value("attempts", |field| field.count(1..=10_000))?,
        initial_ms,
        max_ms: milliseconds("max")?.max(least_max_ms),
        recheck_ms: milliseconds("recheck")?,
    };
    Ok(LookupDefinition {
        target: target.name.clone(),
        request,
        sql,
        found: match by_status(200).filter(|_| section.get("found").is_none()) {
            Some(usual) => usual,
            None => section.required("found")?.template()?,
        },
        absent,
        provider_id: section.optional("provider_id", Field::template)?,
        outputs: read_outputs(&section)?,
        timing,
        message: None,
    })
}

pub fn read_precondition(
    field: &Field,
    own: &Arc<Target>,
    targets: &[Arc<Target>],
) -> Result<PreconditionDefinition, Mistake> {
    let (section, target, request, sql) = read_question(field, &keys::PRECONDITION, own, targets)?;
    let choices = [("skip", Otherwise::Skip), ("hold", Otherwise::Hold), ("fail", Otherwise::Fail)];
    let valid_for = section.value("valid_for", Field::duration)?;
    if let Some(field) = section.get("valid_for").filter(|_| valid_for < Duration::from_secs(1)) {
        return Err(field.mistake("is under 1s, so a yes could run out before every send."));
    }
    Ok(PreconditionDefinition {
        target: target.name.clone(),
        request,
        sql,
        require: section.required("require")?.template()?,
        otherwise: section.optional("otherwise", |field| field.choice(&choices))?,
        attempts: section.value("attempts", |field| field.count(1..=10_000))?,
        valid_for_ms: valid_for.as_millis() as u64,
    })
}

type Question<'a, 't> = (Section<'a>, &'t Arc<Target>, Option<RequestDefinition>, Option<SqlDefinition>);

/// The read that a lookup or a precondition makes.
fn read_question<'a, 't>(
    field: &Field<'a>,
    table: &'static keys::Table,
    own: &'t Arc<Target>,
    targets: &'t [Arc<Target>],
) -> Result<Question<'a, 't>, Mistake> {
    let section = field.section(table)?;
    let only = |message: &[&str]| {
        let own = table.own.iter().map(|key| key.name);
        section.only(&own.chain(["target"]).chain(message.iter().copied()).collect::<Vec<_>>())
    };
    let target = section.optional("target", |field| find_target(field, targets))?.unwrap_or(own);
    let (request, sql) = match &target.service {
        Service::Http(http) => {
            only(&keys::REQUEST.names())?;
            let mut request = read_request(&section, Some(http), &Contract::None)?;
            if let Some(method) = section.get("method") {
                method.choice(&["GET", "HEAD", "POST"].map(|method| (method, ())))?;
            }
            // A question that carried the payload could pass for the request itself.
            if matches!(request.body, BodyDefinition::Payload) {
                request.body = BodyDefinition::Text(Source { text: String::new(), at: field.node.at });
            }
            (Some(request), None)
        }
        Service::Postgres(_) => {
            only(&["sql"])?;
            let sql = read_sql(&section.required("sql")?)?;
            (None, Some(sql))
        }
        Service::Effect => {
            only(&["json"])?;
            let request = read_request(&section, None, &Contract::None)?;
            (Some(request), None)
        }
        Service::Kafka(_) => {
            return Err(field.mistake("a Kafka target cannot be asked this. Name another in `target`."));
        }
        Service::Smtp(_) => {
            return Err(field.mistake("SMTP has no way to ask. Name the provider's HTTP API in `target`."));
        }
    };
    Ok((section, target, request, sql))
}

pub fn read_confirm(field: &Field, webhooks: &Webhooks) -> Result<ConfirmDefinition, Mistake> {
    let section = field.section(&keys::CONFIRM)?;
    let endpoint = section.required("webhook")?;
    let (webhook, written) = (endpoint.name()?, endpoint.source()?);
    let known: Vec<&str> = webhooks.endpoints.iter().map(|endpoint| endpoint.name.as_str()).collect();
    if !known.contains(&webhook.as_str()) {
        let hint = if known.is_empty() { "Add it there.".to_owned() } else { suggest(&webhook, &known) };
        return Err(endpoint.mistake(format!("`webhooks.endpoints` has no `{written}`. {hint}")));
    }
    Ok(ConfirmDefinition {
        webhook,
        wait: section.value("wait", Field::boolean)?,
        deadline_ms: section.required("deadline")?.duration()?.as_millis() as u64,
        operation: section.required("operation")?.template()?,
        succeeded: section.required("succeeded")?.template()?,
        failed: section.optional("failed", Field::template)?,
        provider_id: section.optional("provider_id", Field::template)?,
        outputs: read_outputs(&section)?,
    })
}

pub fn read_outputs(owner: &Section) -> Result<Vec<(String, Source)>, Mistake> {
    let Some(field) = owner.get("outputs") else { return Ok(Vec::new()) };
    let entries = field.named_entries()?;
    if let Some(extra) = entries.get(MAX_OUTPUTS) {
        return Err(field.mistake_at(extra.at, format!("is over the limit of {MAX_OUTPUTS} outputs.")));
    }
    entries.iter().map(|entry| Ok((entry.key.to_owned(), Field::template(&entry.value)?))).collect()
}
