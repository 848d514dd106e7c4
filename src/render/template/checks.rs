//! What can be known at load to be wrong with a piece of code, and so need not hold every event.

use minijinja::ErrorKind;

use super::{CompileContext, engine, syntax};
use crate::render::error::suggest;

/// The compiler recurses on each operator and each `elif`, so these two bound the stack.
const MAX_TAG_WORDS: usize = 256;
const MAX_TAGS: usize = 256;

pub fn check_blocks(text: &str, shown: &str) -> Result<(), String> {
    let tags = syntax::tags(text);
    if tags.len() > MAX_TAGS {
        return Err(format!("a template with blocks is over the limit of {MAX_TAGS} tags."));
    }
    tags.into_iter().try_for_each(|tag| check_tag(tag, shown))
}

/// A name is quoted only if the user wrote it, since it may have come from the environment.
fn unknown(kind: &str, name: &str, shown: &str) -> String {
    if shown.contains(name) {
        format!("unknown {kind} `{name}`.")
    } else {
        format!("unknown {kind}, from a variable's value.")
    }
}

/// minijinja looks filters and tests up only when they run, which would hold every event.
pub fn check_tag(tag: &str, shown: &str) -> Result<(), String> {
    let words = syntax::words(tag);
    if words.iter().filter(|word| **word != ",").count() > MAX_TAG_WORDS {
        return Err(format!("an expression is over the limit of {MAX_TAG_WORDS} names and operators."));
    }
    let mut state = engine::BASE.empty_state();
    for at in 0..words.len() {
        match words[at..] {
            ["|", name, ..] if !engine::FILTERS.contains(&name) => {
                return Err(format!("{} {}", unknown("filter", name, shown), suggest(name, engine::FILTERS)));
            }
            ["is", "not", name, ..] | ["is", name, ..]
                if name != "not"
                    && !words[..at].ends_with(&["."])
                    && state
                        .perform_test(name, &[])
                        .is_err_and(|error| error.kind() == ErrorKind::UnknownTest) =>
            {
                let common =
                    ["defined", "undefined", "none", "string", "number", "startingwith", "endingwith"];
                return Err(format!("{} {}", unknown("test", name, shown), suggest(name, &common)));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_step(step: &str, output: Option<&str>, context: &CompileContext, shown: &str) -> Result<(), String> {
    let Some((_, outputs)) = context.steps.iter().find(|(name, _)| name == step) else {
        let hint = match context.steps.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>() {
            names if names.is_empty() => String::new(),
            names => format!(" {}", suggest(step, &names)),
        };
        return Err(format!(
            "{} Only an earlier step's outputs can be read here.{hint}",
            unknown("step", step, shown)
        ));
    };
    match output.filter(|output| !outputs.iter().any(|known| known == output)) {
        Some(output) if outputs.is_empty() => {
            Err(format!("{} Declare it in that step's `outputs`.", unknown("output", output, shown)))
        }
        Some(output) => Err(format!(
            "{} {}",
            unknown("output", output, shown),
            suggest(output, &outputs.iter().map(String::as_str).collect::<Vec<_>>())
        )),
        None => Ok(()),
    }
}

pub fn check_path(path: &str, context: &CompileContext, shown: &str) -> Result<(), String> {
    let (names, mut parts) = ([context.names, context.extra].concat(), path.split('.'));
    let (root, member) = (parts.next().unwrap_or_default(), parts.next());
    let Some((_, members)) = names.iter().find(|(name, _)| *name == root) else {
        if engine::FUNCTIONS.contains(&root) {
            return Ok(());
        }
        let hint = match names.iter().find(|(_, members)| members.contains(&root)) {
            Some((owner, _)) => format!("Did you mean `{owner}.{root}`?"),
            None => suggest(root, &names.iter().map(|(name, _)| *name).collect::<Vec<_>>()),
        };
        return Err(format!("{} {hint}", unknown("variable", root, shown)));
    };
    match member {
        Some(step) if root == "steps" => check_step(step, parts.next(), context, shown),
        Some(member) if !members.is_empty() && !members.contains(&member) => Err(format!(
            "{} {}",
            unknown("variable", &format!("{root}.{member}"), shown),
            suggest(member, members)
        )),
        _ => Ok(()),
    }
}
