//! Targets that do just what the config declares of them, and keep their own log of effects.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    config::{Answer, Config},
    engine::Call,
    model::{Code, Contract, Details, OperationKey, Problem, Reply, Response, Verdict},
    tools::rehearsal::Place,
};

/// What the user has said of the stand-ins.
pub struct Casting {
    outputs: Vec<(String, Value)>,
    distrusted: Vec<String>,
}

impl Casting {
    pub fn new(
        config: &Config,
        outputs: Vec<(String, Value)>,
        distrusted: Vec<String>,
    ) -> Result<Self, Problem> {
        let unknown = |flag: &str, given: &str, known: &[String]| {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            Problem::new(Code::DrillUsage, format!("{flag}: the config has no {given:?}. It has {known}."))
        };
        let targets: Vec<String> = config.targets.iter().map(|target| target.name.clone()).collect();
        if let Some(name) = distrusted.iter().find(|name| !targets.contains(name)) {
            return Err(unknown("--distrust", name, &targets));
        }
        let spellings: Vec<_> = Place::all(config)
            .flat_map(|place| place.step.output_names.iter().map(move |name| spellings_of(place, name)))
            .collect();
        if let Some((name, _)) = outputs.iter().find(|(name, _)| !spellings.as_flattened().contains(name)) {
            let short: Vec<String> = spellings.into_iter().map(|[_, short]| short).collect();
            return Err(unknown("--output", name, &short));
        }
        Ok(Self { outputs, distrusted })
    }

    /// Asking a model has no effect, so there is nothing to distrust.
    pub fn distrusts(&self, place: Place) -> bool {
        self.distrusted.contains(&place.step.target) && !place.step.is_model()
    }

    pub fn output(&self, place: Place, name: &str) -> Option<&Value> {
        let given = |spelling: &String| self.outputs.iter().rfind(|(given, _)| given == spelling);
        spellings_of(place, name).iter().find_map(given).map(|(_, value)| value)
    }
}

/// The more exact one first.
fn spellings_of(place: Place, output: &str) -> [String; 2] {
    [format!("{}.{output}", place.label()), format!("{}.{output}", place.step.name)]
}

pub struct Effect {
    pub call: Call,
    pub details: Details,
    at_ms: u64,
}

#[derive(Default)]
pub struct Log {
    pub effects: Vec<Effect>,
    /// Operations whose request was taken for a repeat of another's, with that effect's place in the log.
    pub mistaken: BTreeMap<OperationKey, usize>,
}

impl Log {
    pub fn effects_of(&self, operation: OperationKey) -> impl Iterator<Item = &Effect> {
        self.effects.iter().filter(move |effect| match &effect.call.batch {
            Some(batch) => batch.members.contains(&operation),
            None => effect.call.key == operation,
        })
    }

    /// Carries out a request, unless the contract says that it is a repeat.
    pub fn perform(&mut self, call: &mut Call, casting: &Casting, now_ms: u64) -> Reply {
        let distrusted = casting.distrusts(Place::from(&*call.route));
        let known = self.effects.iter().position(|effect| !distrusted && is_repeat(call, effect, now_ms));
        let at = known.unwrap_or_else(|| {
            self.effects.push(Effect { call: call.clone(), details: details(call, casting), at_ms: now_ms });
            self.effects.len() - 1
        });
        if self.effects[at].call.key != call.key {
            self.mistaken.insert(call.key, at);
        }
        call.staged = Some(Box::new(Answer::Found(self.effects[at].details.clone())));
        match call.route.terms.contract {
            Contract::Conditional { expects_412: false } if known.is_some() => reply(Verdict::Rejected, 412),
            _ => reply(Verdict::Done, 200),
        }
    }

    /// The truth, with each effect as slow to show as the declared lag allows.
    pub fn look_up(&self, call: &Call, now_ms: u64) -> Answer {
        let lookup = call.route.inquiry.as_ref().expect("a lookup has an inquiry").lookup();
        match self.effects_of(call.key).find(|effect| effect.at_ms + lookup.timing.lag_ms <= now_ms) {
            Some(effect) => Answer::Found(effect.details.clone()),
            None if lookup.can_prove_absence() => Answer::Absent,
            None => Answer::CannotTell("it was not found, and the lookup has no `absent`".to_owned()),
        }
    }
}

pub fn reply(verdict: Verdict, status: u16) -> Reply {
    Reply::answered(verdict, Response { status, ..Response::default() })
}

fn is_repeat(call: &Call, of: &Effect, now_ms: u64) -> bool {
    let (terms, then) = (&call.route.terms, &of.call.route.terms);
    match terms.contract.window_ms() {
        // A target knows only the key that it is given, whichever operation that came from.
        Some(window_ms) => {
            terms.address == then.address
                && terms.contract.is_same_kind(&then.contract)
                && call.request.key == of.call.request.key
                && (call.key == of.call.key || !may_share_placeholders(Place::from(&*call.route)))
                && now_ms <= of.at_ms.saturating_add(window_ms)
        }
        None => {
            terms.contract != Contract::None && call.key == of.call.key && call.request == of.call.request
        }
    }
}

/// The members of a batch all get the same placeholders, so keys that are built from those would seem to clash.
fn may_share_placeholders(Place { workflow, step }: Place) -> bool {
    let mut earlier = workflow.all_steps().take_while(|other| other.id != step.id);
    earlier.any(|other| other.batch.is_some() && !other.output_names.is_empty())
}

/// Placeholders differ by operation, as real IDs do, since a later step may build its key from one.
fn details(call: &Call, casting: &Casting) -> Details {
    let (place, mark) = (Place::from(&*call.route), hex::encode(&call.key.0[..4]));
    let output = |name: &String| {
        let value = casting.output(place, name).cloned().unwrap_or_else(|| format!("{name}-{mark}").into());
        (name.clone(), value.to_string())
    };
    let names = &place.step.output_names;
    Details { provider_id: None, outputs: (!names.is_empty()).then(|| names.iter().map(output).collect()) }
}
