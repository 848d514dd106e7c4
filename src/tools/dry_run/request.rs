//! A call as people may see it, and what stands in for its reply.

use std::sync::Arc;

use super::lines::{STAND_INS, Shown};
use crate::{
    admin::mask::{Masker, WITHHELD},
    config::{Config, Earlier, Step},
    engine::Call,
    model::{Details, Event, OperationKey, Request},
    tools::{
        drill::Casting,
        rehearsal::{Place, with_key},
    },
};

/// What one operation's part of a call is rendered from.
pub struct Part {
    pub key: OperationKey,
    pub event: Event,
    pub earlier: Earlier,
}

/// Only a batch has several parts. Fails if the target's client would refuse to send it.
pub fn show(config: &Arc<Config>, call: &Call, parts: &[Part]) -> Result<Shown, &'static str> {
    with_key(call, &call.request)?;
    let maskers: Vec<_> =
        parts.iter().map(|part| Masker::for_payload(config.clone(), &part.event.payload)).collect();
    let Some(request) = masked(call, parts, &maskers) else {
        let (key, method, body) = Default::default();
        return Ok(Shown { key, method, path: WITHHELD.to_owned(), headers: Vec::new(), body });
    };
    let request = with_key(call, &request).unwrap_or(request);
    let text = |bytes: &[u8]| match &maskers[1..] {
        [] => maskers[0].text(bytes),
        // Only the last cuts it to size.
        others => {
            let whole = String::from_utf8_lossy(bytes).into_owned();
            maskers[0].text(others.iter().fold(whole, |text, masker| masker.name(&text)).as_bytes())
        }
    };
    let own_key = call.batch.as_ref().map_or(call.key, |batch| batch.key);
    Ok(Shown {
        // A short masked value could otherwise blot out a part of the operation key.
        key: if request.key == own_key.to_string() { request.key } else { text(request.key.as_bytes()) },
        method: request.method,
        path: text(request.path.as_bytes()),
        headers: request.headers.into_iter().map(|(name, value)| (name, text(value.as_bytes()))).collect(),
        body: text(&request.body),
    })
}

fn masked(call: &Call, parts: &[Part], maskers: &[Masker]) -> Option<Request> {
    let step = &call.route.step;
    let item = |(Part { key, event, earlier }, masker): (&Part, &Masker)| {
        let render = |event: &Event, earlier: &Earlier| step.render_masked(event, *key, earlier).ok();
        if masker.is_active() { masker.render(event, earlier, render) } else { render(event, earlier) }
    };
    let mut items: Vec<Request> = parts.iter().zip(maskers).map(item).collect::<Option<_>>()?;
    match step.batch.as_ref().zip(call.batch.as_ref()) {
        Some((batching, batch)) => batching.join(batch.key, &Vec::from_iter(&items), true).ok(),
        None => items.pop(),
    }
}

pub fn assumptions(step: &Step, earlier: &Earlier) -> Vec<&'static str> {
    let all = [
        (earlier.has_outputs(), STAND_INS),
        (step.precondition.is_some(), "precondition_holds"),
        (step.lookup.as_ref().is_some_and(|lookup| lookup.timing.before_send), "lookup_finds_nothing"),
        (step.approval, "approved"),
        (step.wait.as_ref().is_some_and(|wait| wait.unless.is_some()), "not_cancelled"),
    ];
    all.into_iter().filter_map(|(applies, name)| applies.then_some(name)).collect()
}

/// They read the same in a path, a header and a body.
pub fn stand_ins(call: &Call, item: Option<u16>, casting: &Casting) -> Details {
    let (step, item) = (&call.route.step, item.map(|item| format!(".{item}")).unwrap_or_default());
    let output = |name: &String| {
        let given = casting.output(Place::from(&*call.route), name).cloned();
        (
            name.clone(),
            given.unwrap_or_else(|| format!("STAND-IN.{}{item}.{name}", step.name).into()).to_string(),
        )
    };
    let names = &step.output_names;
    Details { provider_id: None, outputs: (!names.is_empty()).then(|| names.iter().map(output).collect()) }
}
