//! Reads a workflow's `steps`.

use std::sync::Arc;

use super::{
    ai::read_ai,
    batch::read_batch,
    email::read_email,
    evidence::{read_confirm, read_lookup, read_outputs, read_precondition},
    http::{check_fit, read_request},
    record::read_record,
    sql::read_sql,
    wait::read_wait,
};
use crate::{
    config::{
        Service, Target, Webhooks,
        error::{Mistake, suggest},
        field::{Field, Section},
        keys,
        rules::read_rules,
    },
    model::Contract,
    render::definition::{OnReject, StepDefinition},
};

const MAX_STEPS: usize = 32;
/// A model's call changes nothing, so there is nothing to find, confirm or undo.
const NOT_FOR_A_MODEL: [&str; 7] =
    ["outputs", "idempotency", "key", "lookup", "confirm", "compensate", "irreversible"];

/// For `on_failure`, `before` are the workflow's own steps.
pub fn read_steps(
    field: &Field,
    before: &[StepDefinition],
    targets: &[Arc<Target>],
    webhooks: &Webhooks,
) -> Result<Vec<StepDefinition>, Mistake> {
    let mut steps: Vec<StepDefinition> = Vec::new();
    for field in field.one_or_more()? {
        let step = read_step(&field, targets, webhooks)?;
        if !before.is_empty() && step.compensate.is_some() {
            return Err(field.mistake("a step of `on_failure` is never undone. Remove its `compensate`."));
        }
        if before.iter().chain(&steps).any(|other| other.name == step.name) {
            return Err(field.mistake(format!("an earlier step is named `{}` too. Rename one.", step.name)));
        }
        if let Some(other) = before.iter().chain(&steps).find(|other| other.id == step.id) {
            let clash = format!(
                "has the same id as the step `{}`, so they would share an operation key.",
                other.name
            );
            return Err(field.mistake(format!("{clash} Give it its own `id`.")));
        }
        if steps.len() == MAX_STEPS {
            return Err(field.mistake(format!("is over the limit of {MAX_STEPS} steps.")));
        }
        steps.push(step);
    }
    Ok(steps)
}

fn read_step(field: &Field, targets: &[Arc<Target>], webhooks: &Webhooks) -> Result<StepDefinition, Mistake> {
    let section = field.section(&keys::STEP)?;
    let name = section.required("name")?.name()?;
    let id = section.optional("id", Field::name)?.unwrap_or_else(|| name.clone());
    let when = section.optional("when", Field::template)?;
    if let Some(wait) = read_wait(&section)? {
        return Ok(StepDefinition { name, id, when, wait: Some(wait), ..StepDefinition::default() });
    }
    let target = find_target(&section.required("target")?, targets)?;
    let irreversible = section.value("irreversible", Field::boolean)?;
    let compensate = |field: &Field| {
        let section = field.section(&keys::COMPENSATION)?;
        if irreversible {
            return Err(field.mistake("the step is `irreversible`, so it is never undone. Keep one."));
        }
        // The default request is the payload, which would do the step again rather than undo it.
        if section.at_most_one(&["request", "email", "sql", "message"])?.is_none() {
            return Err(
                field.mistake("needs a `request`, an `email`, an `sql` or a `message` that undoes the step.")
            );
        }
        let target = section.optional("target", |field| find_target(field, targets))?.unwrap_or(target);
        let call = read_call(field, &section, target, targets, webhooks)?;
        // No name holds a `/`, so this can be no other step's.
        Ok(Box::new(StepDefinition {
            name: format!("{name}/compensate"),
            id: format!("{id}/compensate"),
            ..call
        }))
    };
    let choices = [("hold", OnReject::Hold), ("fail", OnReject::Fail)];
    let call = read_call(field, &section, target, targets, webhooks)?;
    Ok(StepDefinition {
        on_reject: section.value("on_reject", |field| field.choice(&choices))?,
        when,
        for_each: section.optional("for_each", Field::template)?,
        batch: section.optional("batch", |field| read_batch(field, &section, &call))?,
        precondition: section.optional("precondition", |field| read_precondition(field, target, targets))?,
        irreversible,
        compensate: section.optional("compensate", compensate)?,
        name,
        id,
        ..call
    })
}

fn read_call(
    field: &Field,
    section: &Section,
    target: &Arc<Target>,
    targets: &[Arc<Target>],
    webhooks: &Webhooks,
) -> Result<StepDefinition, Mistake> {
    let mut idempotency = section.optional("idempotency", |field| target.read_contract(field))?;
    let contract = idempotency.as_ref().unwrap_or(&target.contract);
    let (mut request, mut email, mut sql, mut ai) = (None, None, None, None);
    let (mut message, mut lookup) = (None, None);
    let given = section.at_most_one(&["request", "email", "sql", "ai", "message"])?;
    let expect = |key: &str, kind: &str| match &given {
        Some((other, field)) if *other != key => {
            Err(field.mistake(format!("the target `{}` is {kind}, so its step has `{key}`.", target.name)))
        }
        _ => Ok(()),
    };
    match (&target.service, &given) {
        (Service::Http(_), Some(("ai", question))) => {
            if let Some(extra) = NOT_FOR_A_MODEL.into_iter().find_map(|key| section.get(key)) {
                return Err(extra.mistake(
                    "does not go with `ai`: asking a model has no effect, and its outputs are its answer.",
                ));
            }
            (ai, idempotency) = (Some(read_ai(question)?), Some(Contract::Natural));
        }
        (Service::Http(http), _) => {
            expect("request", "HTTP")?;
            let read = read_request(&section.section("request", &keys::REQUEST)?, Some(http), contract)?;
            check_fit(&read, contract).map_err(|why| field.mistake(why))?;
            request = Some(read);
        }
        (Service::Effect, _) => {
            expect("request", "a program's own effect")?;
            let written = section.section("request", &keys::REQUEST)?;
            written.only(&["json", "body"])?;
            request = Some(read_request(&written, None, contract)?);
        }
        (Service::Smtp(_), _) => {
            expect("email", "SMTP")?;
            email = Some(read_email(&section.required("email")?, contract)?);
        }
        (Service::Postgres(_), _) => {
            expect("sql", "Postgres")?;
            sql = Some(read_sql(&section.required("sql")?)?);
        }
        (Service::Kafka(kafka), _) => {
            expect("message", "Kafka")?;
            (message, lookup) = Some(read_record(section, &target.name, kafka)?).unzip();
        }
    }
    Ok(StepDefinition {
        target: target.name.clone(),
        message,
        key: section.optional("key", Field::template)?,
        request,
        email,
        sql,
        outputs: read_outputs(section)?,
        idempotency,
        rules: read_rules(section)?,
        lookup: section.optional("lookup", |field| read_lookup(field, target, targets))?.or(lookup),
        confirm: section.optional("confirm", |field| read_confirm(field, webhooks))?,
        ai,
        approval: section.value("approval", Field::boolean)?,
        ..StepDefinition::default()
    })
}

pub fn find_target<'a>(field: &Field, targets: &'a [Arc<Target>]) -> Result<&'a Arc<Target>, Mistake> {
    let (name, written) = (field.name()?, field.source()?);
    targets.iter().find(|target| target.name == name).ok_or_else(|| {
        let names: Vec<_> = targets.iter().map(|target| target.name.as_str()).collect();
        field.mistake(format!("unknown target `{written}`. {}", suggest(&name, &names)))
    })
}
