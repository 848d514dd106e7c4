//! Following a run, and timing the part of it between warm-up and tail.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    Result,
    process::{Process, machine_cpu_seconds},
    results::{Figure, Figures},
    tally::Counts,
};

const POLL: Duration = Duration::from_millis(20);
/// Every wait ends once nothing has moved for this long.
const PATIENCE: Duration = Duration::from_secs(90);
const WARM_SHARE: f64 = 0.15;
const WARM_SECONDS: f64 = 1.0;
const TAIL_SHARE: f64 = 0.9;

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for_count(what, 1, || holds().map(u64::from))
}

pub fn wait_for_count(what: &str, wanted: u64, mut count: impl FnMut() -> Result<u64>) -> Result<()> {
    let (mut last, mut moved) = (0, Instant::now());
    loop {
        match count()? {
            now if now >= wanted => return Ok(()),
            now if now != last => (last, moved) = (now, Instant::now()),
            _ if moved.elapsed() > PATIENCE => {
                return Err(format!("gave up waiting for {what}, at {last} of {wanted}").into());
            }
            _ => {}
        }
        sleep(POLL);
    }
}

#[derive(Clone, Copy)]
struct Point {
    counts: Counts,
    cpu_seconds: f64,
    machine_seconds: f64,
}

/// Follows `process` until `distinct` reaches `total`, or until it has been timed for `window` seconds.
pub fn measure(
    process: &mut Process,
    total: u64,
    window: Option<f64>,
    mut counts: impl FnMut() -> Result<Counts>,
) -> Result<Figures> {
    let (mut points, mut first_effect, mut from, mut to) = (Vec::<Point>::new(), None, None, None);
    wait_for_count("effects", total, || {
        process.check_running()?;
        let counts = counts()?;
        let (index, share) = (points.len(), counts.distinct as f64 / total as f64);
        let (cpu_seconds, machine_seconds) = (process.cpu_seconds()?, machine_cpu_seconds()?);
        points.push(Point { counts, cpu_seconds, machine_seconds });
        let since = |start: Option<usize>| start.map_or(0.0, |at| counts.seconds - points[at].counts.seconds);
        first_effect = first_effect.or((share > 0.0).then_some(index));
        let is_warm = share >= WARM_SHARE || window.is_some() && since(first_effect) >= WARM_SECONDS;
        from = from.or(is_warm.then_some(index));
        let is_cut_short = to.is_none() && window.is_some_and(|window| since(from) >= window);
        to = to.or((is_cut_short || share >= TAIL_SHARE).then_some(index));
        Ok(if is_cut_short { total } else { counts.distinct })
    })?;
    // A tiny run can pass both marks between two readings.
    let to = to.filter(|to| *to > 0).ok_or("the run was over before it could be timed; use more events")?;
    let (from, to) = (points[from.unwrap_or(0).min(to - 1)], points[to]);
    let (done, seconds) =
        (to.counts.distinct - from.counts.distinct, to.counts.seconds - from.counts.seconds);
    if done == 0 {
        return Err("nothing happened while the run was timed".into());
    }
    Ok(Figures::from([
        (Figure::Rate, done as f64 / seconds),
        (Figure::CallRate, (to.counts.calls - from.counts.calls) as f64 / seconds),
        (Figure::CpuUs, (to.cpu_seconds - from.cpu_seconds) * 1e6 / done as f64),
        (Figure::MachineUs, (to.machine_seconds - from.machine_seconds) * 1e6 / done as f64),
        (Figure::PeakMib, process.peak_mib()?),
    ]))
}
