//! One compiled expression or block template, and its failures at run time.

use std::collections::BTreeSet;

use minijinja::{Environment, Error, ErrorKind, Expression, Value};

use super::{
    CompileContext, Fault, Markup, SLOT, Scope,
    checks::{check_blocks, check_path, check_tag},
    engine, floats,
    rewrite::Rewritten,
    syntax,
};
use crate::{
    model::{Code, Problem},
    render::environment::Variable,
};

const BLOCKS_NAME: &str = "template";

/// The variables in reach, each with its members. One that lists none may have any.
pub type Names = &'static [(&'static str, &'static [&'static str])];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Output(Markup),
    /// A `key` or an `identity`.
    Key,
}

impl Purpose {
    pub(super) fn markup(self) -> Markup {
        if let Self::Output(markup) = self { markup } else { Markup::TEXT }
    }
}

pub struct Snippet {
    label: String,
    markup: Markup,
    program: Program,
    /// For a key that computes: the same code, as [`floats`] runs it.
    with_floats: Option<Program>,
    /// The names along its path, if it is no more than `event.payload.total`.
    path: Option<Vec<Value>>,
    /// The source, with `${NAME}` in place of each value from the environment.
    pub shown: String,
    pub uses_environment: bool,
    /// The dotted paths that it reads.
    reads: BTreeSet<String>,
    /// The same with names in brackets too, sorted so that a failure is always worded the same.
    paths: BTreeSet<Vec<String>>,
}

enum Program {
    Expression(Box<Expression<'static, 'static>>),
    Blocks(Box<Environment<'static>>),
}

type Compile = fn(&'static Environment<'static>, String) -> Result<Program, Error>;
type Variables<'a> = &'a mut dyn Iterator<Item = Variable>;

impl Program {
    fn expression(engine: &'static Environment<'static>, code: String) -> Result<Self, Error> {
        Ok(Self::Expression(Box::new(engine.compile_expression_owned(code)?)))
    }

    fn blocks(engine: &'static Environment<'static>, code: String) -> Result<Self, Error> {
        let mut engine = Box::new(engine.clone());
        engine.add_template_owned(BLOCKS_NAME, code)?;
        Ok(Self::Blocks(engine))
    }

    fn reads(&self) -> Result<BTreeSet<String>, Error> {
        Ok(BTreeSet::from_iter(match self {
            Self::Expression(expression) => expression.undeclared_variables(true),
            Self::Blocks(engine) => engine.get_template(BLOCKS_NAME)?.undeclared_variables(true),
        }))
    }

    fn run(&self, scope: &Scope) -> Result<Value, Error> {
        match self {
            Self::Expression(expression) => expression.eval(scope.context()),
            Self::Blocks(engine) => {
                engine.get_template(BLOCKS_NAME)?.render(scope.context()).map(Value::from)
            }
        }
    }
}

impl Snippet {
    pub(super) fn expression(
        purpose: Purpose,
        slotted: &str,
        variables: Variables,
        context: &CompileContext,
    ) -> Result<Self, String> {
        let (text, shown) = fill(slotted, variables)?;
        check_tag(&text, &shown)?;
        let rewritten = Rewritten::expression(&text, purpose.markup());
        Self::new(
            purpose,
            Program::expression,
            rewritten,
            format!("{{{{ {} }}}}", shown.trim()),
            slotted,
            context,
        )
    }

    pub(super) fn blocks(
        purpose: Purpose,
        slotted: &str,
        variables: Variables,
        context: &CompileContext,
    ) -> Result<Self, String> {
        let (text, shown) = fill(slotted, variables)?;
        check_blocks(&text, &shown)?;
        Self::new(
            purpose,
            Program::blocks,
            Rewritten::template(&text, purpose.markup()),
            shown,
            slotted,
            context,
        )
    }

    fn new(
        purpose: Purpose,
        compile: Compile,
        rewritten: Result<Rewritten, Error>,
        shown: String,
        slotted: &str,
        context: &CompileContext,
    ) -> Result<Self, String> {
        let invalid = |error: Error| bad_syntax(&error, slotted);
        let Rewritten { source, code, paths, .. } = rewritten.map_err(invalid)?;
        let program = compile(engine::of(purpose.markup()), code).map_err(invalid)?;
        let reads = program.reads().map_err(invalid)?;
        reads.iter().try_for_each(|path| check_path(path, context, &shown))?;
        let path: Option<Vec<_>> =
            reads.get(slotted.trim()).map(|path| path.split('.').map(Value::from).collect());
        let is_computed_key = purpose == Purpose::Key && path.is_none();
        let with_floats = is_computed_key.then(|| compile(&floats::ENGINE, source.to_owned()));
        Ok(Self {
            label: context.label.clone(),
            markup: purpose.markup(),
            program,
            with_floats: with_floats.transpose().map_err(invalid)?,
            path,
            shown,
            uses_environment: slotted.contains(SLOT),
            reads,
            paths,
        })
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.program, Program::Blocks(_))
    }

    /// Whether it may read a response's body. A computed name could be anything.
    pub fn reads_body(&self) -> bool {
        let is_head = |path: &String| {
            ["response.status", "response.headers", "request"].iter().any(|start| path.starts_with(start))
        };
        !self.reads.iter().all(is_head)
    }

    /// Whether it may read this variable or dotted path, or a part of it.
    pub fn reads(&self, name: &str) -> bool {
        let is_within = |path: &str, whole: &str| {
            path.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.reads.iter().any(|path| is_within(path, name) || is_within(name, path))
    }

    /// As a condition on what a provider sent. Reading what is absent or null makes it false.
    pub fn test(&self, scope: &Scope) -> Result<bool, Problem> {
        match self.value(scope) {
            Ok(value) => Ok(value.is_true()),
            Err(Fault::Missing | Fault::Null | Fault::Engine(_)) => Ok(false),
            Err(fault) => Err(self.explain(fault, scope)),
        }
    }

    /// As a condition that decides whether something is sent. Reading what is absent is then an error, not a no.
    pub fn decide(&self, scope: &Scope) -> Result<bool, Problem> {
        self.with_value(
            scope,
            |value| if value.is_undefined() { Err(Fault::Missing) } else { Ok(value.is_true()) },
        )
    }

    /// Like [`Self::test`], where a failure may count as false.
    pub fn holds(&self, scope: &Scope) -> bool {
        self.test(scope).unwrap_or(false)
    }

    pub fn uses_filter(&self, name: &str) -> bool {
        syntax::words(&self.shown).windows(2).any(|pair| pair == ["|", name])
    }

    /// Its result could reveal a value from the environment, so people see its source instead.
    pub fn is_hidden_in(&self, scope: &Scope) -> bool {
        scope.masked && self.uses_environment
    }

    fn value(&self, scope: &Scope) -> Result<Value, Fault> {
        let named = self.path.as_ref().and_then(|path| walk(scope, path));
        Ok(named.map_or_else(|| self.program.run(scope), Ok)?)
    }

    /// Hands the value to `then`, so that a fault there is explained like one in the code.
    pub fn with_value<T>(
        &self,
        scope: &Scope,
        then: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Result<T, Problem> {
        self.value(scope).and_then(|value| then(&value)).map_err(|fault| self.explain(fault, scope))
    }

    /// Adds to a draft of its markup.
    pub(super) fn write(&self, scope: &Scope, draft: &mut String) -> Result<(), Problem> {
        self.with_value(scope, |value| {
            // Where release 0.1 failed, it stored nothing that the key must agree with.
            let earlier = self
                .with_floats
                .as_ref()
                .and_then(|program| floats::evaluate(|| engine::text(&program.run(scope)?)).ok());
            if let Some(earlier) = earlier {
                draft.push_str(&floats::settle(earlier, &engine::text(value)?)?);
                return Ok(());
            }
            // Blocks have written their values one by one.
            (if self.has_blocks() { Markup::TEXT } else { self.markup }).write(value, draft)
        })
    }

    fn explain(&self, fault: Fault, scope: &Scope) -> Problem {
        // Literal text around the tags may be a secret, so a block template is not quoted.
        let subject = if self.has_blocks() { "the template".to_owned() } else { format!("`{}`", self.shown) };
        let is_absent = |path: &&Vec<String>| {
            let found = path.iter().try_fold(scope.context(), |value, name| value.get_attr(name));
            let is_in_scope = scope.context().get_attr(&path[0]).is_ok_and(|root| !root.is_undefined());
            // A name that is not in the source came from the environment.
            let is_written = path.iter().all(|name| self.shown.contains(name.as_str()));
            is_in_scope && is_written && !found.is_ok_and(|value| !value.is_undefined())
        };
        let absent: Vec<_> = self.paths.iter().filter(is_absent).map(|path| path.join(".")).collect();
        // Some of minijinja's filters report a missing field as an invalid operation.
        if absent.is_empty() || !matches!(fault, Fault::Missing | Fault::Engine(ErrorKind::InvalidOperation))
        {
            return fault.problem(&self.label, &subject);
        }
        let remedy = if absent.iter().any(|path| path.starts_with("steps.")) {
            "That step was skipped, or ended without that output. Supply the output, or allow for its absence with `| default(...)`."
        } else if absent.iter().any(|path| path.starts_with("event.created_at")) {
            "Have the connector send the row's creation time, or say where it is in `decode.created_at`."
        } else if absent
            .iter()
            .any(|path| path.starts_with("event.type") || path.starts_with("event.headers"))
        {
            "Debezium sends a column only if the connector's `table.fields.additional.placement` names it, as in `type:header:eventType`."
        } else {
            "Correct the name, or allow for its absence with `| default(...)` or `is defined`."
        };
        let absent = absent.join("`, `");
        Problem::new(
            Code::TemplateFieldMissing,
            format!("{}: {subject} reads `{absent}`, which this event lacks. {remedy}", self.label),
        )
    }
}

/// Most expressions only name a value, and need no interpreter. A missing value is left to the interpreter.
fn walk(scope: &Scope, path: &[Value]) -> Option<Value> {
    let found = path.iter().try_fold(scope.context(), |value, name| value.as_object()?.get_value(name));
    found.filter(|value| !value.is_undefined())
}

/// The code with its variables' values, and with their names.
fn fill(slotted: &str, variables: Variables) -> Result<(String, String), String> {
    let mut literals = slotted.split(SLOT);
    let mut text = literals.next().unwrap_or_default().to_owned();
    let mut shown = text.clone();
    for (literal, variable) in literals.zip(variables) {
        if variable.value.contains(|next: char| next.is_control() || "{}'\"\\".contains(next)) {
            return Err(format!(
                "the value of {} holds a quote, brace, backslash or line break, which would change the code around it. \
                 Use it outside `{{{{ }}}}`, in a value with no `{{% %}}`.",
                variable.name
            ));
        }
        text.extend([&variable.value, literal]);
        shown.extend([&variable.mask(), literal]);
    }
    Ok((text, shown))
}

fn bad_syntax(error: &Error, slotted: &str) -> String {
    let detail = error.detail().filter(|_| !slotted.contains(SLOT)).unwrap_or("syntax error");
    format!("not a valid template: {detail}.")
}
