//! Reads the `workflows` section into definitions, and has them compiled.

mod ai;
mod batch;
mod email;
mod evidence;
mod http;
mod record;
mod schema;
mod sql;
mod step;
mod wait;

use std::sync::Arc;

#[cfg(feature = "guard")]
pub use self::schema::json_schema_in;
use self::{schema::read_schema, step::read_steps};
use super::Workflow;
use crate::{
    config::{
        Oversight, Target, Webhooks,
        error::Mistake,
        field::{Entry, Field, Section},
        keys,
        target::read_pause_after,
    },
    render::{
        definition::{FORMAT, Ordering, WorkflowDefinition},
        lateness::LatenessDefinition,
        search::SearchFields,
        template::{CompileContext, Scope, compile_expression},
    },
};
pub use schema::to_json;

const MAX_SEARCH_FIELDS: usize = 8;

pub fn read_workflows(
    field: &Field,
    targets: &[Arc<Target>],
    webhooks: &Webhooks,
) -> Result<Vec<Arc<Workflow>>, Mistake> {
    let mut workflows: Vec<Arc<Workflow>> = Vec::new();
    for Entry { key, at, value } in field.named_entries()? {
        let section = value.section(&keys::WORKFLOW)?;
        let definition = read_workflow(key, &section, targets, webhooks)?;
        if let Some(version) = section.get("version").filter(|_| definition.ordering == Ordering::None) {
            return Err(
                version.mistake("with `ordering: none`, an older event could still land last. Remove one.")
            );
        }
        if let Some(other) = workflows.iter().find(|other| other.id == definition.id) {
            let message = format!(
                "has the same id as the workflow `{}`, so they would share operation keys. Give it its own `id`.",
                other.name
            );
            return Err(value.mistake_at(section.get("id").map_or(at, |id| id.node.at), message));
        }
        let (pause_after, oversight) = (read_pause_after(&section)?, Oversight::read(&section)?);
        let texts = |field: &Field| field.one_or_more()?.iter().map(Field::text).collect::<Result<_, _>>();
        let other_types = section.section("match", &keys::MATCH)?.optional("other_types", texts)?;
        let workflow = Workflow {
            other_types: other_types.unwrap_or_default(),
            pause_after,
            oversight,
            search: section.optional("search", read_search)?.unwrap_or_default(),
            ..Workflow::compile(&definition, field.env)?
        };
        for step in workflow.all_steps() {
            let target = targets.iter().find(|target| target.name == step.target);
            if let Some((target, topic)) = target.zip(step.constant_topic())
                && let Some(why) = target.objection_to(&topic, &workflow)
            {
                return Err(value.mistake_at(at, format!("the step `{}` {why}", step.name)));
            }
        }
        workflows.push(Arc::new(workflow));
    }
    if workflows.is_empty() {
        return Err(field.mistake("needs at least one workflow, or every event would be skipped."));
    }
    Ok(workflows)
}

fn read_workflow(
    name: &str,
    section: &Section,
    targets: &[Arc<Target>],
    webhooks: &Webhooks,
) -> Result<WorkflowDefinition, Mistake> {
    let filter = section.section("match", &keys::MATCH)?;
    let sources =
        |field: &Field| field.one_or_more()?.iter().map(Field::template).collect::<Result<Vec<_>, _>>();
    let steps = read_steps(&section.required("steps")?, &[], targets, webhooks)?;
    let on_failure = section.optional("on_failure", |field| read_steps(field, &steps, targets, webhooks))?;
    Ok(WorkflowDefinition {
        format: FORMAT,
        name: name.to_owned(),
        id: section.optional("id", Field::name)?.unwrap_or_else(|| name.to_owned()),
        ordering: match section.optional("ordering", Field::name)? {
            None => Ordering::Shared,
            Some(group) if group.eq_ignore_ascii_case("none") => Ordering::None,
            Some(group) => Ordering::Group(group),
        },
        topics: filter.optional("topic", sources)?.unwrap_or_default(),
        types: filter.optional("type", sources)?.unwrap_or_default(),
        when: filter.optional("when", Field::template)?,
        steps,
        on_failure: on_failure.unwrap_or_default(),
        schema: section.optional("schema", read_schema)?,
        identity: section.optional("identity", sources)?.unwrap_or_default(),
        lateness: read_lateness(section)?,
    })
}

fn read_lateness(workflow: &Section) -> Result<Option<LatenessDefinition>, Mistake> {
    let version = workflow.optional("version", Field::template)?;
    let max_age_ms = workflow.optional("max_age", Field::duration)?.map(|age| age.as_millis() as u64);
    let skips = workflow.value("on_late", |field| field.choice(&[("hold", false), ("skip", true)]))?;
    match (version.is_some() || max_age_ms.is_some(), workflow.get("on_late")) {
        (true, _) => Ok(Some(LatenessDefinition { version, max_age_ms, skips })),
        (false, Some(field)) => Err(field.mistake("needs `version` or `max_age` to say what is late.")),
        (false, None) => Ok(None),
    }
}

fn read_search(field: &Field) -> Result<SearchFields, Mistake> {
    let entries = field.named_entries()?;
    if entries.len() > MAX_SEARCH_FIELDS {
        return Err(field.mistake(format!(
            "can have {MAX_SEARCH_FIELDS} fields at most, since each receipt keeps them."
        )));
    }
    let compile = |Entry { key, value, .. }: &Entry| {
        let context = CompileContext {
            label: value.path.clone(),
            names: Scope::EVENT,
            extra: &[],
            steps: &[],
            env: field.env,
        };
        Ok(((*key).to_owned(), compile_expression(&value.template()?, &context)?))
    };
    entries.iter().map(compile).collect::<Result<_, _>>().map(SearchFields)
}
