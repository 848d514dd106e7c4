//! How hard a target is pressed: its capacity, its outages and its rate. Times here are the simulator's.

use fastrand::Rng;

use super::{Arrival, Outcome, Row, Site, backlog, run};

const KEYED: &str = "idempotency: { header: Idempotency-Key, window: 24h },";
const LONG_MS: u64 = 600_000;

impl Outcome {
    fn done(&self) -> usize {
        self.done_ms.iter().flatten().count()
    }

    fn per_second(&self) -> f64 {
        self.done() as f64 * 1000.0
            / self.done_ms.iter().flatten().max().map_or(1.0, |last_ms| *last_ms as f64)
    }
}

/// The target serves `capacity` calls at once, and refuses the others.
fn overloaded(settings: &str, rows: u64, capacity: usize, refusal: (u16, u64), took_ms: u64) -> Outcome {
    run(&Site::new(settings), &backlog(rows), LONG_MS, 0, |Arrival { busy, .. }| match busy < capacity {
        true => (200, took_ms),
        false => refusal,
    })
}

#[test]
fn an_overloaded_target_is_given_what_it_can_serve() {
    for (settings, ceiling, rows, capacity, refusal, took_ms, most_held, least_share) in [
        ("", 64, 5_000, 20, (503, 1), 20, 30, 0.7),
        ("", 64, 3_000, 20, (503, 100), 100, 30, 0.7),
        ("", 64, 2_000, 35, (503, 1), 300, 30, 0.7),
        ("", 64, 5_000, 20, (429, 1), 20, 0, 0.8),
        (KEYED, 64, 5_000, 20, (503, 1), 20, 0, 0.8),
        ("", 8, 250, 3, (421, 1), 50, 0, 0.7),
    ] {
        let with = |concurrency: usize| {
            overloaded(&format!("{settings} concurrency: {concurrency},"), rows, capacity, refusal, took_ms)
        };
        let (adapted, tuned) = (with(ceiling), with(capacity));
        let share = adapted.per_second() / tuned.per_second();
        let story = format!(
            "{settings} {refusal:?} beyond {capacity}: {} held, {share:.2} of the rate",
            adapted.held
        );
        println!("{story}, {} pauses", adapted.pauses);
        assert_eq!((adapted.done() + adapted.held, tuned.done()), (rows as usize, rows as usize), "{story}");
        assert!(adapted.held <= most_held && share >= least_share, "{story}");
    }
}

#[test]
fn a_level_that_costs_holds_is_tried_ever_more_rarely() {
    let outcome = overloaded("", 6_000, 10, (503, 1), 1_000);
    println!("{} held in {} s", outcome.held, outcome.ended_ms / 1000);
    assert!(outcome.ended_ms > 500_000 && outcome.held <= 15, "{} held", outcome.held);
}

#[test]
fn a_healthy_target_reaches_its_ceiling_within_two_seconds() {
    for (settings, ceiling, took_ms) in [("", 64, 20), ("", 64, 250), (KEYED, 64, 500), (KEYED, 512, 100)] {
        let site = Site::new(&format!("{settings} concurrency: {ceiling},"));
        let outcome = run(&site, &backlog(4_000), 2_000, 0, |_| (200, took_ms));
        let most = |until_ms| {
            outcome.arrivals.iter().filter(|(at_ms, _)| *at_ms < until_ms).map(|it| it.1 + 1).max()
        };
        assert_eq!(
            (most(took_ms.min(200)), most(2_000)),
            (Some(4), Some(ceiling)),
            "{settings} {took_ms} ms"
        );
    }
}

#[test]
fn a_target_that_queues_is_eased_before_its_calls_time_out() {
    // It works on 8 calls at once, and each takes 400 ms.
    let (site, mut free_ms) = (Site::new("timeout: 2s,"), [0; 8]);
    let outcome = run(&site, &backlog(1_000), LONG_MS, 0, |Arrival { now_ms, .. }| {
        let worker = free_ms.iter_mut().min().unwrap();
        *worker = now_ms.max(*worker) + 400;
        if *worker - now_ms > 2_000 { (504, 2_000) } else { (200, *worker - now_ms) }
    });
    assert_eq!(outcome.held, 0);
    assert!(outcome.per_second() > 0.9 * 20.0, "{}", outcome.per_second());
}

#[test]
fn failures_that_have_nothing_to_do_with_load_leave_most_of_the_rate() {
    let steady = run(&Site::new(KEYED), &backlog(8_000), LONG_MS, 0, |_| (200, 200)).per_second();
    for (settings, in_a_thousand) in [("", 2), ("", 100), (KEYED, 10), (KEYED, 100), (KEYED, 300)] {
        let mut random = Rng::with_seed(1);
        let outcome = run(&Site::new(settings), &backlog(30_000), 25_000, 0, |_| {
            (if random.u32(..1000) < in_a_thousand { 503 } else { 200 }, 200)
        });
        let share = outcome.arrivals.len() as f64 / 25.0 / steady;
        println!("{settings} {in_a_thousand} in 1,000 fail: {share:.2} of the calls");
        assert!(share > 0.6, "{settings} {in_a_thousand}: {share}");
    }
}

#[test]
fn an_outage_holds_the_calls_in_flight_and_a_few_trials() {
    for (status, took_ms, most_held) in [(503, 20, 25), (500, 20, 25), (401, 20, 20), (429, 20, 0)] {
        let rows: Vec<Row> =
            (0..3_000).map(|key| Row { produced_ms: key * 2, key, ..Row::default() }).collect();
        let outcome = run(&Site::new(""), &rows, LONG_MS, 0, |Arrival { now_ms, .. }| match now_ms {
            2_000..32_000 => (status, took_ms),
            _ => (200, 20),
        });
        println!("{status}: {} held, {} calls", outcome.held, outcome.arrivals.len());
        assert!(outcome.held <= most_held && outcome.done() + outcome.held == rows.len(), "{status}");
    }
}

#[test]
fn a_wrong_template_stops_early_even_where_rejections_fail() {
    for step in ["", "on_reject: fail,"] {
        let outcome = run(&Site { step, ..Site::new("") }, &backlog(2_000), 60_000, 0, |_| (400, 20));
        assert!((5..=20).contains(&outcome.arrivals.len()), "{step} {}", outcome.arrivals.len());
    }
}

#[test]
fn healthy_keys_flow_among_four_times_as_many_refused_ones() {
    let is_healthy = |key: u64| crate::model::short_hash(&key.to_le_bytes()).is_multiple_of(5);
    let rows: Vec<Row> = (0..3_000).map(|key| Row { produced_ms: key * 2, key, ..Row::default() }).collect();
    let outcome = run(&Site::new(""), &rows, 20_000, 0, |Arrival { row, .. }| {
        (if is_healthy(row.key) { 200 } else { 403 }, 20)
    });
    let waits = rows.iter().zip(&outcome.done_ms).filter(|(row, _)| is_healthy(row.key));
    let longest_ms = waits.map(|(row, done_ms)| done_ms.unwrap_or(u64::MAX) - row.produced_ms).max().unwrap();
    assert!(longest_ms < 2_000, "{longest_ms} ms, over {} pauses", outcome.pauses);
}

#[test]
fn a_backlog_that_flows_is_not_parked() {
    let outcome = run(&Site { has_side: true, ..Site::new("") }, &backlog(5_000), LONG_MS, 0, |_| (200, 10));
    assert_eq!((outcome.done(), outcome.parked_bytes), (5_000, 0));
}

#[test]
fn no_second_has_more_calls_than_the_rate() {
    for seed in 0..10 {
        let site = Site { longest_write_ms: [3, 50, 400][seed as usize % 3], ..Site::new("rate: 5/s,") };
        let mut random = Rng::with_seed(seed);
        let outcome = run(&site, &backlog(100), LONG_MS, seed, |_| (200, random.u64(1..1_500)));
        assert!(outcome.arrivals.windows(6).all(|six| six[5].0 - six[0].0 > 1_000), "seed {seed}");
        let per_second = 99_000.0 / (outcome.arrivals[99].0 - outcome.arrivals[0].0) as f64;
        assert!(per_second > if site.longest_write_ms > 50 { 3.0 } else { 4.3 }, "seed {seed}: {per_second}");
    }
}

#[test]
fn one_call_that_times_out_in_light_traffic_delays_no_other() {
    let rows: Vec<Row> = (0..2_000).map(|key| Row { produced_ms: key * 10, key, ..Row::default() }).collect();
    let outcome =
        run(
            &Site::new(""),
            &rows,
            LONG_MS,
            0,
            |Arrival { row, .. }| if row.key == 200 { (504, 10_000) } else { (200, 30) },
        );
    let waits =
        rows.iter().zip(&outcome.done_ms).filter_map(|(row, done_ms)| Some((*done_ms)? - row.produced_ms));
    assert_eq!(outcome.held, 1);
    assert!(waits.skip(200).max() < Some(100));
}

#[test]
fn a_target_that_loses_one_call_in_ten_is_not_left_with_one_at_a_time() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let outcome =
            run(&Site::new("timeout: 2s,"), &backlog(4_000), 60_000, seed, |_| match random.u8(..20) {
                0 => (504, 2_000),
                1 => (502, 1),
                _ => (200, 1),
            });
        println!("seed {seed}: {} ms, {} pauses", outcome.ended_ms, outcome.pauses);
        assert_eq!(outcome.done() + outcome.held, 4_000, "seed {seed}");
    }
}
