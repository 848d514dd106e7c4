//! A call as people may see it, and what stands in for its reply.

use std::sync::Arc;

use super::lines::{STAND_INS, Shown};
use crate::{
    admin::mask::{Masker, WITHHELD},
    config::{Config, Earlier, Step},
    engine::Call,
    model::{Details, Event},
    tools::{
        drill::Casting,
        rehearsal::{Place, with_key},
    },
};

/// Fails if the target's client would refuse to send it.
pub fn show(
    config: &Arc<Config>,
    call: &Call,
    event: &Event,
    earlier: &Earlier,
) -> Result<Shown, &'static str> {
    with_key(call, &call.request)?;
    let masker = Masker::for_payload(config.clone(), &event.payload);
    let render =
        |event: &Event, earlier: &Earlier| call.route.step.render_masked(event, call.key, earlier).ok();
    let request =
        if masker.is_active() { masker.render(event, earlier, render) } else { render(event, earlier) };
    let Some(request) = request.map(|request| with_key(call, &request).unwrap_or(request)) else {
        let (key, method, body) = Default::default();
        return Ok(Shown { key, method, path: WITHHELD.to_owned(), headers: Vec::new(), body });
    };
    let text = |text: &str| masker.text(text.as_bytes());
    Ok(Shown {
        // A short masked value could otherwise blot out a part of the operation key.
        key: if request.key == call.key.to_string() { request.key } else { text(&request.key) },
        method: request.method,
        path: text(&request.path),
        headers: request.headers.into_iter().map(|(name, value)| (name, text(&value))).collect(),
        body: masker.text(&request.body),
    })
}

pub fn assumptions(step: &Step, earlier: &Earlier) -> Vec<&'static str> {
    let all = [
        (earlier.has_outputs(), STAND_INS),
        (step.precondition.is_some(), "precondition_holds"),
        (step.lookup.as_ref().is_some_and(|lookup| lookup.timing.before_send), "lookup_finds_nothing"),
        (step.approval, "approved"),
    ];
    all.into_iter().filter_map(|(applies, name)| applies.then_some(name)).collect()
}

/// They read the same in a path, a header and a body.
pub fn stand_ins(call: &Call, casting: &Casting) -> Details {
    let step = &call.route.step;
    let output = |name: &String| {
        let given = casting.output(Place::from(&*call.route), name).cloned();
        (name.clone(), given.unwrap_or_else(|| format!("STAND-IN.{}.{name}", step.name).into()).to_string())
    };
    let names = &step.output_names;
    Details { provider_id: None, outputs: (!names.is_empty()).then(|| names.iter().map(output).collect()) }
}
