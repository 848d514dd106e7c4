//! Templates and expressions, compiled once.
//!
//! A template is cut into literal text, variables from the environment and code. Only code reaches
//! minijinja, so constant text costs nothing and a variable's value is never run.

mod arithmetic;
mod checks;
mod code;
mod compare;
mod earlier;
mod engine;
mod escape;
mod fault;
mod floats;
mod formats;
mod json;
mod markup;
mod number;
mod rewrite;
mod scope;
mod slack;
mod syntax;

use code::Purpose;
pub use code::{Names, Snippet};
pub use earlier::{Earlier, Named};
pub use escape::IN_URL_VALUES;
pub use fault::Fault;
pub use json::{is_json_number, write_json, write_string, write_text};
pub use markup::{Language, Markup};
use minijinja::Value;
pub use scope::{Keys, Scope};
pub use slack::is_data_field as is_slack_data_field;

use super::{
    environment::{self, Env, Part, Variable},
    error::{Mistake, Position},
};
use crate::model::{Code, Problem};

/// Stands for one `${VAR}` while a template is being cut up.
const SLOT: char = '\0';

/// Text as the user wrote it. The position is not stored in a definition.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Source {
    pub text: String,
    #[serde(skip)]
    pub at: Position,
}

/// What compiling needs to know of a template's surroundings.
pub struct CompileContext<'a> {
    /// Names the template in messages, such as `charge.request.path`.
    pub label: String,
    pub names: Names,
    /// Names that only some steps have, such as `item`.
    pub extra: Names,
    /// The steps whose outputs are in reach, each with those outputs' names.
    pub steps: &'a [(String, Vec<String>)],
    pub env: Env<'a>,
}

impl CompileContext<'_> {
    pub fn child(&self, key: impl std::fmt::Display) -> Self {
        Self { label: format!("{}.{key}", self.label), ..*self }
    }

    pub fn mistake(&self, source: &Source, message: impl std::fmt::Display) -> Mistake {
        Mistake::new(source.at, format!("{}: {message}", self.label)).coded(Code::ConfigTemplate)
    }

    /// The source with a [`SLOT`] for each variable, and those variables in order.
    fn slots(&self, source: &Source) -> Result<(String, std::vec::IntoIter<Variable>), Mistake> {
        if source.text.contains(SLOT) {
            return Err(self.mistake(source, "a template cannot hold a NUL character."));
        }
        let (mut text, mut variables) = (String::new(), Vec::new());
        for part in environment::split(&source.text, source.at, self.env)? {
            match part {
                Part::Literal(literal) => text.push_str(&literal),
                Part::Variable(variable) => {
                    text.push(SLOT);
                    variables.push(variable);
                }
            }
        }
        Ok((text, variables.into_iter()))
    }
}

pub struct Template {
    pub label: String,
    pub pieces: Vec<Piece>,
    pub markup: Markup,
}

pub enum Piece {
    Literal(String),
    Variable(Variable),
    Code(Snippet),
}

impl Template {
    pub fn compile(source: &Source, context: &CompileContext) -> Result<Self, Mistake> {
        Self::compile_as(Markup::TEXT, source, context)
    }

    /// Its [text](Self::text) has each value escaped for `markup`, unless `| safe` vouches for it.
    pub fn compile_as(markup: Markup, source: &Source, context: &CompileContext) -> Result<Self, Mistake> {
        Self::compile_for(Purpose::Output(markup), source, context)
    }

    /// For a `key` or an `identity`, whose text must be the same in every release.
    pub fn compile_key(source: &Source, context: &CompileContext) -> Result<Self, Mistake> {
        Self::compile_for(Purpose::Key, source, context)
    }

    fn compile_for(purpose: Purpose, source: &Source, context: &CompileContext) -> Result<Self, Mistake> {
        let (text, mut variables) = context.slots(source)?;
        let mut pieces = Vec::new();
        let mistake = |message: String| context.mistake(source, message);
        match syntax::cut(&text) {
            None => pieces.push(Piece::Code(
                Snippet::blocks(purpose, &text, &mut variables, context).map_err(mistake)?,
            )),
            Some(cuts) => {
                for (literal, expression) in cuts {
                    for (index, literal) in literal.split(SLOT).enumerate() {
                        if index > 0 {
                            pieces.extend(variables.next().map(Piece::Variable));
                        }
                        if !literal.is_empty() {
                            pieces.push(Piece::Literal(literal.to_owned()));
                        }
                    }
                    if let Some(expression) = expression {
                        pieces.push(Piece::Code(
                            Snippet::expression(purpose, expression, &mut variables, context)
                                .map_err(mistake)?,
                        ));
                    }
                }
            }
        }
        Ok(Self { label: context.label.clone(), pieces, markup: purpose.markup() })
    }

    pub fn uses_environment(&self) -> bool {
        self.pieces.iter().any(|piece| match piece {
            Piece::Literal(_) => false,
            Piece::Variable(_) => true,
            Piece::Code(code) => code.uses_environment,
        })
    }

    /// Its text, if no event can change that.
    pub fn constant(&self) -> Option<String> {
        let texts = self.pieces.iter().map(|piece| match piece {
            Piece::Literal(text) | Piece::Variable(Variable { value: text, .. }) => Some(text.as_str()),
            Piece::Code(_) => None,
        });
        texts.collect()
    }

    pub fn text(&self, scope: &Scope) -> Result<String, Problem> {
        let mut text = String::new();
        self.pieces.iter().try_for_each(|piece| piece.write(scope, &mut text))?;
        let text = self.markup.finish(text).map_err(|fault| fault.problem(&self.label, "it"))?;
        scope.spend(text.len(), &self.label)?;
        Ok(text)
    }

    /// Also says whether any of its values gave nothing but space.
    pub fn text_noting_empty_values(&self, scope: &Scope) -> Result<(String, bool), Problem> {
        let (mut text, mut has_empty) = (String::new(), self.pieces.is_empty());
        for piece in &self.pieces {
            let start = text.len();
            piece.write(scope, &mut text)?;
            has_empty |= !matches!(piece, Piece::Literal(_)) && text[start..].trim().is_empty();
        }
        Ok((text, has_empty))
    }

    /// Hands `then` the value of a lone expression, with its type, or else the text.
    pub fn with_value<T>(
        &self,
        scope: &Scope,
        then: impl FnOnce(&Value) -> Result<T, Fault>,
    ) -> Result<T, Problem> {
        match &self.pieces[..] {
            [Piece::Code(code)] if !code.is_hidden_in(scope) && !code.has_blocks() => {
                code.with_value(scope, |value| {
                    if self.markup.is_slack { then(&slack::escaped(value)?) } else { then(value) }
                })
            }
            _ => then(&Value::from(self.text(scope)?)).map_err(|fault| fault.problem(&self.label, "it")),
        }
    }
}

impl Piece {
    pub fn write(&self, scope: &Scope, out: &mut String) -> Result<(), Problem> {
        match self {
            Self::Literal(text) => out.push_str(text),
            Self::Variable(variable) if scope.masked => out.push_str(&variable.mask()),
            Self::Variable(variable) => out.push_str(&variable.value),
            Self::Code(code) if code.is_hidden_in(scope) => out.push_str(&code.shown),
            Self::Code(code) => code.write(scope, out)?,
        }
        Ok(())
    }
}

/// An expression written without braces, as `when` and `outputs` are.
pub fn compile_expression(source: &Source, context: &CompileContext) -> Result<Snippet, Mistake> {
    if source.text.trim_start().starts_with("{{") {
        return Err(context.mistake(source, "this is an expression already. Remove the `{{` and `}}`."));
    }
    let (text, mut variables) = context.slots(source)?;
    Snippet::expression(Purpose::Output(Markup::TEXT), &text, &mut variables, context)
        .map_err(|message| context.mistake(source, message))
}

/// Compiles the expression under `key`, if the definition has one.
pub fn compile_optional(
    source: &Option<Source>,
    owner: &CompileContext,
    key: &str,
) -> Result<Option<Snippet>, Mistake> {
    source.as_ref().map(|source| compile_expression(source, &owner.child(key))).transpose()
}
