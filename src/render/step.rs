//! A compiled step: how to make its request, and how to read the reply.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    batch::{Batching, accept_multi_status},
    confirm::Confirm,
    definition::{OnReject, StepDefinition},
    environment,
    error::Mistake,
    http,
    list::List,
    lookup::Lookup,
    message::Message,
    outputs::{self, Outputs},
    precondition::Precondition,
    rules::Rules,
    target::StepTarget,
    template::{self, CompileContext, Earlier, Keys, Scope, Snippet, Source, Template},
    wait::Wait,
};
use crate::model::{
    Contract, Details, Digest, Event, OperationKey, Problem, Reply, Request, Response, Secrets, short_hash,
};

const MAX_KEY_BYTES: usize = 255;

pub struct Step {
    pub name: String,
    pub id: String,
    /// Empty for a wait.
    pub target: String,
    pub is_on_failure: bool,
    pub wait: Option<Wait>,
    pub batch: Option<Batching>,
    list: Option<List>,
    pub on_reject: OnReject,
    pub lookup: Option<Lookup>,
    pub confirm: Option<Confirm>,
    pub precondition: Option<Precondition>,
    /// A person must approve the request before it is sent, or a model's answer before it is used.
    pub approval: bool,
    pub irreversible: bool,
    pub output_names: Vec<String>,
    pub compensation: Option<Arc<Step>>,
    /// The same for two versions of a step that send the same request.
    pub request_version: u64,
    /// The values from the environment in its request, lookup and precondition.
    pub secrets: Secrets,
    contract: Option<Contract>,
    pub(super) rules: Rules,
    when: Option<Snippet>,
    key: Option<Template>,
    /// The names of the earlier steps that ask a model.
    models: Vec<String>,
    message: Message,
    outputs: Outputs,
    uses_environment: bool,
}

impl Step {
    pub fn compile(
        stored: &StepDefinition,
        earlier: &[&StepDefinition],
        is_on_failure: bool,
        workflow: &CompileContext,
    ) -> Result<Self, Mistake> {
        let compile =
            |own, earlier| Self::compile_one(own, stored.for_each.as_ref(), earlier, is_on_failure, workflow);
        let with_own = [earlier, &[stored]].concat();
        let step = compile(stored, earlier)?;
        let compensation = stored.compensate.as_ref().map(|undo| compile(undo, &with_own));
        Ok(Self { compensation: compensation.transpose()?.map(Arc::new), ..step })
    }

    fn compile_one(
        stored: &StepDefinition,
        for_each: Option<&Source>,
        earlier: &[&StepDefinition],
        is_on_failure: bool,
        workflow: &CompileContext,
    ) -> Result<Self, Mistake> {
        let steps: Vec<_> = earlier.iter().map(|step| (step.name.clone(), step.output_names())).collect();
        let part = if is_on_failure { "on_failure" } else { "steps" };
        let context = CompileContext {
            names: Scope::OPERATION,
            extra: Scope::extra(for_each.is_some(), is_on_failure),
            steps: &steps,
            ..workflow.child(format_args!("{part}.{}", stored.name))
        };
        let of_reply =
            |extra| CompileContext { label: context.label.clone(), names: Scope::RESPONSE, extra, ..context };
        let models: Vec<_> =
            earlier.iter().filter(|step| step.ai.is_some()).map(|step| step.name.clone()).collect();
        let list = for_each.map(|source| {
            let extra = Scope::extra(false, is_on_failure);
            let context = CompileContext { names: Scope::LIST, extra, ..context.child("for_each") };
            let settles_doubt = stored.key.is_some() || stored.lookup.is_some();
            without_models(&context, if settles_doubt { &models } else { &[] }, |it| {
                List::compile(source, it)
            })
        });
        let list = list.transpose()?;
        let key = stored.key.as_ref().map(|source| {
            without_models(&context.child("key"), &models, |context| compile_key(source, context))
        });
        let key = key.transpose()?;
        let lookup = |lookup| {
            without_models(&context.child("lookup"), &models, |context| Lookup::compile(lookup, context))
        };
        let message = Message::of_step(stored, &context)?;
        let form = stored.batch.as_ref().map(|batch| (&batch.json, batch.ndjson));
        let sent = (&stored.target, &stored.key, &stored.request, &stored.email, &stored.sql, &stored.ai);
        let sent = (sent, &stored.message, for_each, form);
        let batch =
            stored.batch.as_ref().map(|batch| Batching::compile(batch, stored.sql.is_some(), &context));
        Ok(Self {
            name: stored.name.clone(),
            id: stored.id.clone(),
            target: stored.target.clone(),
            is_on_failure,
            wait: stored.wait.as_ref().map(|wait| Wait::compile(wait, &context)).transpose()?,
            batch: batch.transpose()?,
            on_reject: stored.on_reject,
            lookup: stored.lookup.as_ref().map(lookup).transpose()?,
            confirm: stored
                .confirm
                .as_ref()
                .map(|confirm| Confirm::compile(confirm, &of_reply(&[]).child("confirm")))
                .transpose()?,
            precondition: stored
                .precondition
                .as_ref()
                .map(|precondition| Precondition::compile(precondition, &context.child("precondition")))
                .transpose()?,
            approval: stored.approval,
            irreversible: stored.irreversible,
            output_names: stored.output_names(),
            compensation: None,
            when: template::compile_optional(&stored.when, &context, "when")?,
            request_version: short_hash(&serde_json::to_vec(&sent).expect("a definition is plain data")),
            secrets: environment::secrets_in(&(sent, &stored.lookup, &stored.precondition), context.env),
            contract: stored.idempotency.clone(),
            rules: Rules::compile(&stored.rules, &of_reply(&[]))?,
            uses_environment: message.uses_environment()
                || key.iter().any(Template::uses_environment)
                || list.iter().any(List::uses_environment),
            list,
            key,
            models,
            message,
            outputs: Outputs::compile(
                &stored.outputs,
                &of_reply(if stored.batch.is_some() { Scope::RESULT } else { &[] }),
            )?,
        })
    }

    /// A journaled step may name a target whose type has changed since.
    pub fn suits(&self, target: &impl StepTarget) -> bool {
        self.message.suits(target.protocol())
    }

    pub fn contract<'a>(&'a self, target: &'a impl StepTarget) -> &'a Contract {
        self.contract.as_ref().unwrap_or(target.contract())
    }

    /// The HTTP method, if it is the same for every event.
    pub fn method(&self) -> Option<String> {
        match &self.message {
            Message::Http(request) => request.constant_method(),
            Message::Ai(_) => Some("POST".to_owned()),
            Message::Email(_) | Message::Sql(_) | Message::Record(_) | Message::Nothing => None,
        }
    }

    pub fn is_model(&self) -> bool {
        matches!(self.message, Message::Ai(_))
    }

    pub fn is_conditional(&self) -> bool {
        self.when.is_some()
    }

    /// `None` for a wait.
    pub fn called_target(&self) -> Option<&String> {
        self.wait.is_none().then_some(&self.target)
    }

    /// The topic of a Kafka step, if it is the same for every event.
    pub fn constant_topic(&self) -> Option<String> {
        if let Message::Record(record) = &self.message { record.constant_topic() } else { None }
    }

    /// Whether it has `for_each`, or undoes a step that has.
    pub fn is_list(&self) -> bool {
        self.list.is_some()
    }

    /// Whether only its turn shows what it calls for, so that `recover` cannot put it in doubt before that.
    pub fn is_doubted_at_its_turn(&self) -> bool {
        self.is_list() || self.is_on_failure || self.wait.is_some()
    }

    fn applies_by(&self, name: &str) -> bool {
        self.when.as_ref().is_some_and(|when| when.reads(name))
    }

    /// Whether its `when` holds.
    pub fn applies(&self, event: &Event, id: OperationKey, earlier: &Earlier) -> Result<bool, Problem> {
        let Some(when) = &self.when else { return Ok(true) };
        when.decide(&Scope::operation(event, &self.usual_keys(event, id, earlier)?, false))
    }

    /// How many operations its list calls for. A `when` that is the same for all items is asked first, since it may
    /// be what says whether there is a list.
    pub fn count_items(&self, event: &Event, id: OperationKey, earlier: &Earlier) -> Result<usize, Problem> {
        let (Some(list), keys) = (&self.list, Keys::new(id, earlier.clone())) else { return Ok(1) };
        let for_all = self.when.as_ref().filter(|_| !self.applies_by("item") && !self.applies_by("index"));
        if !for_all.map_or(Ok(true), |when| when.decide(&Scope::operation(event, &keys, false)))? {
            return Ok(0);
        }
        let (count, mut seen) = (list.items(event, &keys)?.len(), BTreeSet::new());
        for index in (0..count).filter(|_| self.key.is_some()) {
            let (id, earlier) = of_item(id, earlier, index, count);
            if self.applies(event, id, &earlier)? && !seen.insert(self.keys(event, id, &earlier, false)?.key)
            {
                return Err(list.invalid(
                    "two items have the same `key`, so the target would take the second for a repeat. No item was \
                     called. Put `index` into the key.",
                ));
            }
        }
        Ok(count)
    }

    /// When its wait is over, if that begins now. `None` if it is no wait.
    pub fn due_ms(
        &self,
        event: &Event,
        id: OperationKey,
        earlier: &Earlier,
        now_ms: i64,
    ) -> Option<Result<i64, Problem>> {
        Some(self.wait.as_ref()?.due_ms(event, &Keys::new(id, earlier.clone()), now_ms))
    }

    fn usual_keys(&self, event: &Event, id: OperationKey, earlier: &Earlier) -> Result<Keys, Problem> {
        let mut keys = Keys::new(id, earlier.clone());
        keys.item = self.list.as_ref().map(|list| list.item(event, &keys)).transpose()?;
        Ok(keys)
    }

    /// Deterministic: the same event, key and earlier outputs give the same bytes, on any host.
    pub fn render(&self, event: &Event, key: OperationKey, earlier: &Earlier) -> Result<Request, Problem> {
        self.render_as(event, key, earlier, false)
    }

    /// Whether the request holds a value from the environment, and so must never be stored.
    pub fn uses_environment(&self) -> bool {
        self.uses_environment
    }

    /// For people: like `render`, with `${NAME}` in place of each value from the environment.
    pub fn render_masked(
        &self,
        event: &Event,
        key: OperationKey,
        earlier: &Earlier,
    ) -> Result<Request, Problem> {
        self.render_as(event, key, earlier, self.uses_environment)
    }

    fn render_as(
        &self,
        event: &Event,
        id: OperationKey,
        earlier: &Earlier,
        masked: bool,
    ) -> Result<Request, Problem> {
        self.message.render(event, &Scope::operation(event, &self.keys(event, id, earlier, masked)?, masked))
    }

    pub(super) fn keys(
        &self,
        event: &Event,
        id: OperationKey,
        earlier: &Earlier,
        masked: bool,
    ) -> Result<Keys, Problem> {
        let usual = self.usual_keys(event, id, earlier)?;
        let Some(template) = &self.key else { return Ok(usual) };
        // The check at load misses a model that is named in brackets, as in `steps['a-b']`.
        let mut without_models = Keys { item: usual.item.clone(), ..Keys::new(id, earlier.clone()) };
        without_models.earlier.steps.retain(|(name, _)| !self.models.contains(name));
        without_models.earlier.lists.retain(|(name, _)| !self.models.contains(name));
        let key = template.text(&Scope::operation(event, &without_models, masked))?;
        let is_printable = key.bytes().all(|byte| matches!(byte, b' '..=b'~')) && key.trim() == key;
        if !(masked || is_printable && (1..=MAX_KEY_BYTES).contains(&key.len())) {
            let rule = format!(
                "must give 1 to {MAX_KEY_BYTES} printable ASCII characters, with no space at either end."
            );
            return Err(http::invalid(template, &rule));
        }
        Ok(Keys { key, ..usual })
    }

    pub fn reads_headers(&self, target: &impl StepTarget) -> bool {
        !(self.outputs.is_empty()
            && !self.batch.as_ref().is_some_and(Batching::reads_results)
            && self.rules.is_empty()
            && target.rules().is_empty()
            && target.provider_id().is_none())
    }

    /// The step's rules come before the target's, and those before the protocol's own reading.
    pub fn classify(&self, target: &impl StepTarget, request: &Request, reply: &mut Reply) {
        reply.guard(&self.secrets);
        if self.batch.as_ref().is_some_and(Batching::reads_results) {
            accept_multi_status(reply);
        }
        let _ = self.rules.apply(request, reply) || target.rules().apply(request, reply);
        if let Message::Ai(ai) = &self.message {
            ai.classify(reply);
        }
    }

    /// Whether a rule says that the provider may still carry out a request after it has replied.
    pub fn may_land_later(&self, target: &impl StepTarget) -> bool {
        self.rules.may_land_later() || target.rules().may_land_later()
    }

    pub fn details(&self, target: &impl StepTarget, response: &Response) -> Details {
        let scope = Scope::response(response);
        let provider_id = match target.provider_id() {
            Some(code) => outputs::identifier(code, &scope),
            None => outputs::usual_provider_id(response),
        };
        let mut outputs = match &self.message {
            Message::Ai(ai) => ai.outputs(response),
            _ => self.outputs.values(&scope),
        };
        outputs.iter_mut().filter(|_| self.is_list() || self.batch.is_some()).for_each(outputs::keep_few);
        Details { provider_id, outputs }
    }
}

/// Compiles a `key` or a lookup, and refuses one that reads a model's answer. Both decide whether an effect has
/// happened, and a model must have no say in that.
fn without_models<T>(
    context: &CompileContext,
    models: &[String],
    compile: impl Fn(&CompileContext) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    compile(context)?;
    let steps: Vec<_> = context.steps.iter().filter(|(name, _)| !models.contains(name)).cloned().collect();
    compile(&CompileContext { label: context.label.clone(), steps: &steps, ..*context }).map_err(|mistake| {
        let why = "reads a model's answer, which may never decide whether an effect happened. Use `op.id`, the \
                   event or another step's output.";
        Mistake { message: format!("{}: {why}", context.label), ..mistake }
    })
}

fn compile_key(source: &Source, context: &CompileContext) -> Result<Template, Mistake> {
    let template = Template::compile_key(source, context)?;
    if template.constant().is_some() {
        let message = "is the same for every event, so the target would take all but the first for repeats. Build it from the event, as in \"order-{{ event.id }}\".";
        return Err(context.mistake(source, message));
    }
    Ok(template)
}

/// A digest of all the requests that `steps` would make, which tells whether two events ask for the same thing.
/// No outputs are known yet, so a placeholder stands for each.
pub fn digest_of_requests(
    steps: &[Arc<Step>],
    event: &Event,
    key_of: impl Fn(&Step) -> OperationKey,
) -> Digest {
    let (mut earlier, mut digests) = (Earlier::default(), Vec::new());
    for step in steps.iter().filter(|step| !step.is_on_failure) {
        // If a placeholder does not render, only an equal payload shows that the request is equal.
        let count =
            step.count_items(event, key_of(step), &earlier).inspect_err(|_| digests.push(event.digest));
        let count = count.ok().filter(|_| step.wait.is_none()).unwrap_or(0);
        digests.extend((count == 0 && step.applies_by("steps")).then_some(event.digest));
        for (id, earlier) in (0..count).map(|index| of_item(key_of(step), &earlier, index, count)) {
            digests.push(match step.applies(event, id, &earlier) {
                // A `when` that is false for the placeholders may be true for the real outputs.
                Ok(false) if !step.applies_by("steps") => Digest::default(),
                _ => step.render(event, id, &earlier).map_or(event.digest, |request| request.digest()),
            });
        }
        let outputs: Vec<_> =
            step.output_names.iter().map(|name| (name.clone(), "\"0\"".to_owned())).collect();
        match step.is_list() {
            true => earlier.lists.push((step.name.clone(), vec![outputs; count])),
            false => earlier.steps.push((step.name.clone(), outputs)),
        }
    }
    Digest::of_fields(digests.iter().map(|digest| &digest.0[..]))
}

/// The key and the surroundings of one item of the list whose first item has these.
fn of_item(first: OperationKey, earlier: &Earlier, index: usize, count: usize) -> (OperationKey, Earlier) {
    let id = if index == 0 { first } else { first.for_item(index as u16, false) };
    (id, Earlier { item: Some((index, count)), ..earlier.clone() })
}
