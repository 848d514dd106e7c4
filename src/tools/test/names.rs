//! What a case calls a step, its lookup and its precondition.

use crate::{
    config::{Config, document::suggest},
    engine::Call,
    tools::rehearsal::Place,
};

/// Something that makes requests, or has a state.
pub struct Caller<'a> {
    /// As a diff prints it: with its workflow's name only if another workflow has such a step.
    pub name: String,
    pub place: Place<'a>,
    pub target: &'a str,
    /// Empty for the step itself.
    suffix: &'static str,
}

impl Caller<'_> {
    pub fn only_asks(&self) -> bool {
        !self.suffix.is_empty()
    }
}

const LOOKUP: &str = "/lookup";
const PRECONDITION: &str = "/precondition";

pub fn of_step(config: &Config, place: Place) -> String {
    match Place::all(config).filter(|other| other.step.name == place.step.name).count() {
        1 => place.step.name.clone(),
        _ => place.label(),
    }
}

pub fn of_call(config: &Config, call: &Call) -> String {
    let suffix = match call.is_lookup() {
        true if call.is_precondition() => PRECONDITION,
        true => LOOKUP,
        false => "",
    };
    of_step(config, Place::from(&*call.route)) + suffix
}

pub fn steps(config: &Config) -> Vec<Caller<'_>> {
    let caller =
        |place| Caller { name: of_step(config, place), place, target: &place.step.target, suffix: "" };
    Place::all(config).map(caller).collect()
}

/// The steps that send something, and their questions.
pub fn callers(config: &Config) -> Vec<Caller<'_>> {
    let mut callers = Vec::new();
    for step in steps(config).into_iter().filter(|step| step.place.step.wait.is_none()) {
        let (place, name) = (step.place, step.name.clone());
        let questions = [
            (LOOKUP, place.step.lookup.as_ref().map(|lookup| &lookup.target)),
            (PRECONDITION, place.step.precondition.as_ref().map(|precondition| &precondition.target)),
        ];
        callers.push(step);
        callers.extend(questions.into_iter().filter_map(|(suffix, target)| {
            Some(Caller { name: format!("{name}{suffix}"), place, target: target?, suffix })
        }));
    }
    callers
}

/// The error says what to write instead.
pub fn find<'a, 'c>(among: &'a [Caller<'c>], written: &str) -> Result<&'a Caller<'c>, String> {
    let is_meant = |caller: &&Caller| {
        caller.name == written || written.strip_suffix(caller.suffix) == Some(&caller.place.label())
    };
    among.iter().find(is_meant).ok_or_else(|| {
        let names: Vec<&str> = among.iter().map(|caller| caller.name.as_str()).collect();
        let ending = format!(".{written}");
        let longer: Vec<&str> = names.iter().copied().filter(|name| name.ends_with(&ending)).collect();
        match longer[..] {
            [_, _, ..] => format!("several workflows have `{written}`. Write one of: {}.", longer.join(", ")),
            _ => format!("the config has no `{written}` that fits here. {}", suggest(written, &names)),
        }
    })
}
