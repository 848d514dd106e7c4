//! What SIGKILL in the middle of calls costs each contender.

use super::loaded_topic;
use crate::{
    Result, Site,
    contender::{Contender, Entrant},
    deployment::{Contract, Setup},
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::wait_until,
    workload::event_id,
};

const EVENTS: u64 = 2000;
const KILLS: u64 = 5;

pub fn run(site: &'static Site, contender: Contender, contract: Contract) -> Result<Figures> {
    let topic = loaded_topic(site, 4, EVENTS)?;
    let behaviour = Behaviour { delay_ms: 10, honours_keys: contract == Contract::Key, ..Behaviour::INSTANT };
    let mut receiver = Receiver::start(behaviour)?;
    let setup = Setup { concurrency: 16, contract, is_killed: true, ..Setup::plain(site) };
    let mut entrant = Entrant::new(site, contender, &topic, setup)?;
    for kill in 1..=KILLS {
        let mut process = entrant.start(&receiver.url, None)?;
        receiver.wait_for(EVENTS * kill / (KILLS + 2), &mut process)?;
        process.kill();
    }
    let mut process = entrant.start(&receiver.url, None)?;
    let held = match &entrant.deployment {
        Some(deployment) => {
            wait_until("the drain", || process.has_succeeded())?;
            deployment.events_that_are("held")?
        }
        None => {
            receiver.wait_for(EVENTS, &mut process)?;
            entrant.stop(process)?;
            Vec::new()
        }
    };
    // Each event has a key of its own here, so none waits behind a held one.
    let (missing, counts) = (receiver.missing(EVENTS)?, receiver.counts()?);
    let lost = missing.iter().filter(|number| !held.contains(&event_id(**number))).count();
    if lost > 0 {
        return Err(format!("{lost} events had no effect and are not held").into());
    }
    counts.check(contender != Contender::Oncebox)?;
    Ok(Figures::from([
        (Figure::Effects, counts.distinct as f64),
        (Figure::Lost, lost as f64),
        (Figure::Repeated, counts.repeated as f64),
        (Figure::Held, held.len() as f64),
        (Figure::HeldButDone, (held.len() - missing.len()) as f64),
    ]))
}
