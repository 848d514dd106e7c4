//! Throughput: a contender drains a topic that was loaded beforehand.

use super::{Shared, loaded_topic};
use crate::{
    Result, Site,
    contender::{Contender, Entrant},
    deployment::{Deployment, Setup, Workflow},
    plan::Load,
    receiver::{Behaviour, REFUSED_ONE_IN, Receiver},
    results::Figures,
    steady,
    workload::Body,
};

pub fn drain(site: &'static Site, shared: &mut Shared, contender: Contender, load: Load) -> Result<Figures> {
    let (mut partitions, mut setup, mut behaviour) = (4, Setup::plain(site), Behaviour::INSTANT);
    match load {
        Load::Instant(count) => partitions = count,
        Load::Slow(count) => (partitions, setup.concurrency, behaviour.delay_ms) = (count, 512, 20),
        Load::Keys(keys) => behaviour.keys = keys,
        Load::Secure => behaviour.is_secure = true,
        Load::Batched => setup.workflow = Workflow::Batched,
        Load::Templated => setup.workflow = Workflow::Templated,
        Load::ThreeSteps => (setup.workflow, behaviour.steps) = (Workflow::PassThrough { steps: 3 }, 3),
        Load::Held => behaviour.refusal = Some(400),
        Load::Retrying => behaviour.refusal = Some(429),
    }
    let events = match load {
        Load::Keys(1) => site.options.events / 3,
        Load::Batched => site.options.events * 2,
        _ => site.options.events / behaviour.steps,
    };
    let refused = behaviour.refusal.map_or(0, |_| events.div_ceil(REFUSED_ONE_IN));
    let (topic, mut receiver) = (
        shared.backlog(site, partitions, behaviour.keys, events, Body::Order)?,
        Receiver::start_at(site, behaviour)?,
    );
    let mut entrant = Entrant::new(site, contender, &topic, setup)?;
    let mut process = entrant.start(&receiver.url, shared.jvms.remove(&contender))?;
    let window = contender.is_spring().then_some(site.options.window as f64);
    let effects = (events - refused) * behaviour.steps;
    let figures = steady::measure(&mut process, effects, window, || receiver.counts())?;
    shared.keep_jvm(contender, entrant.stop(process)?);
    contender.check(receiver.counts()?)?;
    Ok(figures)
}

/// As much work as the baseline does, with nine times as much left unread.
pub fn deep_lag(site: &'static Site) -> Result<Figures> {
    let topic = loaded_topic(site, 4, 10 * site.options.events)?;
    let (mut receiver, mut deployment) =
        (Receiver::start(Behaviour::INSTANT)?, Deployment::new(site, &topic)?);
    let mut process = deployment.start(&receiver.url, Setup::plain(site))?;
    let figures = steady::measure(&mut process, site.options.events, None, || receiver.counts())?;
    process.terminate()?;
    receiver.counts()?.check(false)?;
    Ok(figures)
}
