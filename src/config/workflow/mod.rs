//! A workflow: which events it takes, its compiled steps, and the settings that decide no request.
//!
//! The file and the journal both yield a definition, and only a definition is compiled. So a
//! workflow read back from the journal cannot render differently from the one that was loaded.

mod read;
mod runs;

use std::sync::Arc;

use serde::Deserialize;

#[cfg(feature = "guard")]
pub use self::read::json_schema_in;
pub(super) use self::read::{read_workflows, to_json};
pub use self::runs::FAILURE_RESPONSE;
use super::{Oversight, error::Mistake, kafka::TopicFilter};
use crate::{
    model::{Code, Event, Problem, Report, Version, Webhook},
    render::{
        definition::{Format, Ordering, READABLE_FORMATS, WorkflowDefinition},
        environment::{self, Env},
        identity::Identity,
        lateness::Lateness,
        schema::Schema,
        search::SearchFields,
        step::Step,
        template::{self, CompileContext, Scope, Snippet, Source},
        wait,
    },
};

pub struct Workflow {
    pub name: String,
    pub id: String,
    pub ordering: Ordering,
    /// Its `steps`, and then those of `on_failure`.
    pub steps: Vec<Arc<Step>>,
    /// A step of `on_failure` reads the failed step's response, which must therefore be kept.
    pub keeps_failure_response: bool,
    /// Rejections in a row that pause it. It decides no request, so it is not in the definition.
    pub pause_after: Option<usize>,
    pub oversight: Oversight,
    pub search: SearchFields,
    pub lateness: Lateness,
    schema: Option<Schema>,
    identity: Option<Identity>,
    topics: Vec<TopicFilter>,
    pub types: Vec<String>,
    /// Types that only look like a misspelling of one of `types`. They are not in the definition either.
    pub other_types: Vec<String>,
    when: Option<Snippet>,
    definition: String,
    version: Version,
}

impl Workflow {
    /// Canonical JSON with a format version, for the journal. `${VAR}` stays unexpanded.
    pub fn definition(&self) -> &str {
        &self.definition
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn from_definition(definition: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, Problem> {
        let unreadable = || {
            let message = "the journal holds a workflow definition that this release cannot read. Run the release that wrote it, or a later one.";
            Problem::new(Code::DefinitionUnreadable, message)
        };
        if !serde_json::from_str(definition).is_ok_and(|Format { format }| READABLE_FORMATS.contains(&format))
        {
            return Err(unreadable());
        }
        let stored: WorkflowDefinition = serde_json::from_str(definition).map_err(|_| unreadable())?;
        let workflow = Self::compile(&stored, env).map_err(|mistake| {
            Problem::new(
                mistake.code,
                format!("in the journaled version of the workflow `{}`: {}", stored.name, mistake.message),
            )
        })?;
        Ok(Self { definition: definition.to_owned(), version: Version::of(definition), ..workflow })
    }

    fn compile(stored: &WorkflowDefinition, env: Env) -> Result<Self, Mistake> {
        let context = CompileContext {
            label: format!("workflows.{}", stored.name),
            names: Scope::EVENT,
            extra: &[],
            steps: &[],
            env,
        };
        let invalid = |source: &Source, key: &str, fault: &str| {
            Mistake::new(source.at, format!("{}.match.{key}: {fault}", context.label))
        };
        let text =
            |source: &Source, key: &str| match environment::expand(&source.text, source.at, env)?.trim() {
                "" => Err(invalid(source, key, "is empty. Give it a value.")),
                text => Ok(text.to_owned()),
            };
        let topic = |source| {
            TopicFilter::new(&text(source, "topic")?).map_err(|fault| invalid(source, "topic", &fault))
        };
        let all: Vec<_> = stored.steps.iter().chain(&stored.on_failure).collect();
        let step =
            |at: usize| Step::compile(all[at], &all[..at], at >= stored.steps.len(), &context).map(Arc::new);
        let on_failure = serde_json::to_string(&stored.on_failure).expect("a definition is plain data");
        let identity = Identity::compile(&stored.identity, &context.child("identity"))?;
        let definition = serde_json::to_string(stored).expect("a definition is plain data");
        Ok(Self {
            name: stored.name.clone(),
            id: stored.id.clone(),
            ordering: stored.ordering.clone(),
            topics: stored.topics.iter().map(topic).collect::<Result<_, _>>()?,
            types: stored.types.iter().map(|source| text(source, "type")).collect::<Result<_, _>>()?,
            when: template::compile_optional(&stored.when, &context, "match.when")?,
            steps: (0..all.len()).map(step).collect::<Result<_, _>>()?,
            keeps_failure_response: runs::reads_failure_response(&on_failure),
            lateness: stored
                .lateness
                .as_ref()
                .map(|lateness| Lateness::compile(lateness, &context))
                .transpose()?
                .unwrap_or_default(),
            schema: stored
                .schema
                .as_ref()
                .map(|schema| Schema::compile(schema, &context.child("schema")))
                .transpose()?,
            identity,
            other_types: Vec::new(),
            pause_after: None,
            oversight: Oversight::default(),
            search: SearchFields::default(),
            version: Version::of(&definition),
            definition,
        })
    }

    pub fn covers_topic(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|filter| filter.covers(topic))
    }

    /// Those in `match.topic` that are no patterns.
    pub fn named_topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().filter_map(|filter| match filter {
            TopicFilter::Name(name) => Some(name.as_str()),
            TopicFilter::Pattern(_) => None,
        })
    }

    /// Whether any call or read of it goes to the target.
    pub fn calls(&self, target: &str) -> bool {
        self.all_steps().any(|step| {
            step.target == target
                || step.lookup.iter().any(|lookup| lookup.target == target)
                || step.precondition.iter().any(|precondition| precondition.target == target)
        })
    }

    /// The `id` in a journaled definition of any format.
    pub fn id_in(definition: &str) -> Option<String> {
        Some(Self::ids_in(definition)?.0)
    }

    /// The same, with the `id` of each step.
    pub fn ids_in(definition: &str) -> Option<(String, Vec<String>)> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
            #[serde(default)]
            steps: Vec<Named>,
            #[serde(default)]
            on_failure: Vec<Named>,
        }
        let Named { id, steps, on_failure } = serde_json::from_str(definition).ok()?;
        Some((id, steps.into_iter().chain(on_failure).map(|step| step.id).collect()))
    }

    /// What its steps read in a webhook that came to `endpoint`.
    pub fn reports(&self, endpoint: &str, webhook: &Webhook) -> impl Iterator<Item = Report> {
        self.all_steps().filter_map(move |step| {
            let confirm = step.confirm.as_ref().filter(|confirm| confirm.webhook == endpoint)?;
            let (key, succeeded, mut details) = confirm.read(webhook)?;
            step.secrets.withhold(&mut details);
            Some(Report {
                key,
                workflow: self.id.clone(),
                step: step.id.clone(),
                webhook: endpoint.to_owned(),
                succeeded,
                details,
            })
        })
    }

    /// Tests the topic, then the type, then `when`, so that events from elsewhere need neither.
    pub fn matches(&self, event: &Event) -> Result<bool, Problem> {
        if !self.covers_topic(&event.topic) {
            return Ok(false);
        }
        wait::matches(&self.types, self.when.as_ref(), event, || format!("workflows.{}.match", self.name))
    }
}
