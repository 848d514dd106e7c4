//! A workflow's `steps`, to definitions.

use std::sync::Arc;

use super::{
    OnReject,
    ai::AiDefinition,
    confirm::ConfirmDefinition,
    definition::*,
    details::Outputs,
    email::EmailDefinition,
    lookup::LookupDefinition,
    precondition::PreconditionDefinition,
    read::{find_target, read_request},
    sql::SqlDefinition,
};
use crate::{
    config::{
        Service, Target, Webhooks,
        error::Mistake,
        field::{Field, Section},
        keys,
        rules::Rules,
    },
    model::Contract,
};

const MAX_STEPS: usize = 32;
/// A model's call changes nothing, so there is nothing to find, confirm or undo.
const NOT_FOR_A_MODEL: [&str; 7] =
    ["outputs", "idempotency", "key", "lookup", "confirm", "compensate", "irreversible"];

pub fn read_steps(
    field: &Field,
    targets: &[Arc<Target>],
    webhooks: &Webhooks,
) -> Result<Vec<StepDefinition>, Mistake> {
    let mut steps: Vec<StepDefinition> = Vec::new();
    for field in field.one_or_more()? {
        let step = read_step(&field, targets, webhooks)?;
        if steps.iter().any(|other| other.name == step.name) {
            return Err(field.mistake(format!("an earlier step is named `{}` too. Rename one.", step.name)));
        }
        if let Some(other) = steps.iter().find(|other| other.id == step.id) {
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
    let target = find_target(&section.required("target")?, targets)?;
    let irreversible = section.value("irreversible", Field::boolean)?;
    let compensate = |field: &Field| {
        let section = field.section(&keys::COMPENSATION)?;
        if irreversible {
            return Err(field.mistake("the step is `irreversible`, so it is never undone. Keep one."));
        }
        // The default request is the payload, which would do the step again rather than undo it.
        if section.at_most_one(&["request", "email", "sql"])?.is_none() {
            return Err(field.mistake("needs a `request`, an `email` or an `sql` that undoes the step."));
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
        when: section.optional("when", Field::template)?,
        precondition: section
            .optional("precondition", |it| PreconditionDefinition::read(it, target, targets))?,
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
    let given = section.at_most_one(&["request", "email", "sql", "ai"])?;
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
            (ai, idempotency) = (Some(AiDefinition::read(question)?), Some(Contract::Natural));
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
            email = Some(EmailDefinition::read(&section.required("email")?, contract)?);
        }
        (Service::Postgres(_), _) => {
            expect("sql", "Postgres")?;
            sql = Some(SqlDefinition::read(&section.required("sql")?)?);
        }
    }
    Ok(StepDefinition {
        name: String::new(),
        id: String::new(),
        target: target.name.clone(),
        on_reject: OnReject::Hold,
        key: section.optional("key", Field::template)?,
        request,
        email,
        sql,
        outputs: Outputs::read(section)?,
        idempotency,
        rules: Rules::read(section)?,
        lookup: section.optional("lookup", |field| LookupDefinition::read(field, target, targets))?,
        confirm: section.optional("confirm", |field| ConfirmDefinition::read(field, webhooks))?,
        ai,
        when: None,
        precondition: None,
        approval: section.value("approval", Field::boolean)?,
        irreversible: false,
        compensate: None,
    })
}

/// Whether the request can carry what its contract relies on.
fn check_fit(request: &RequestDefinition, contract: &Contract) -> Result<(), String> {
    let is_conditional =
        request.headers.iter().any(|(name, _)| name == "if-match" || name == "if-none-match");
    match (contract, &request.body) {
        (Contract::Conditional { .. }, _) if !is_conditional => {
            Err("its contract is `conditional`, so `request.headers` needs `If-Match` or `If-None-Match`."
                .to_owned())
        }
        (
            Contract::BodyKey { field, .. },
            BodyDefinition::Json(Tree::Map(members)) | BodyDefinition::Form(Tree::Map(members)),
        ) if members.iter().any(|(name, _)| name == field) => Err(format!(
            "`idempotency` adds `{field}` to the body. Remove it here; the step's `key` changes its value."
        )),
        _ => Ok(()),
    }
}
