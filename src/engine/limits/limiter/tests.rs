use Verdict::*;

use super::*;
use crate::config::Config;

fn cold(settings: &str) -> Limiter {
    let text = format!(
        "{{ name: a, targets: {{ t: {{ type: http, url: 'http://t.invalid', {settings} }} }}, \
           workflows: {{ w: {{ steps: [{{ name: s, target: t }}] }} }} }}"
    );
    Limiter::new(&Config::parse(&text, "a.yaml".as_ref(), &|_| None).unwrap().targets[0])
}

/// Already at its ceiling.
fn limiter(settings: &str) -> Limiter {
    let cold = cold(settings);
    Limiter { concurrency: Concurrency::from(usize::MAX, cold.concurrency.ceiling()), ..cold }
}

impl Limiter {
    fn swap(&mut self, shard: u64, returned: usize, wanted: usize, now_ms: u64) -> usize {
        self.exchange(shard, Exchange { returned, wanted, ..Exchange::default() }, now_ms)
    }

    fn swap_for_newcomer(&mut self, returned: usize, now_ms: u64) -> usize {
        self.exchange(1, Exchange { returned, wanted: 8, has_newcomer: true, unused: 0 }, now_ms)
    }

    fn admits(&mut self) -> bool {
        self.send(None, true, 0)
    }
}

fn call(lane: u64, verdict: Verdict, sent_ms: u64) -> Observation {
    Observation { lane, ..Observation::new(verdict, sent_ms * 1000) }
}

fn costly(lane: u64, sent_ms: u64) -> Observation {
    Observation { costly: true, ..call(lane, Unknown, sent_ms) }
}

#[test]
fn a_busy_shard_cannot_starve_another() {
    let mut limiter = limiter("concurrency: 4");
    assert_eq!(limiter.swap(1, 0, 100, 0), 4);
    assert_eq!(limiter.swap(2, 0, 100, 0), 0);
    assert_eq!(limiter.swap(1, 4, 100, 0), 4, "it was first in line, and now goes to the back");
    assert_eq!(limiter.swap(1, 4, 100, 0), 2);
    assert_eq!(limiter.next_turn(), Some((2, 0)));
    assert_eq!(limiter.swap(2, 0, 100, 0), 2);
}

#[test]
fn many_shards_take_turns_with_a_batch_each() {
    let (mut limiter, mut held, mut calls) = (limiter("concurrency: 64"), [0; 64], [0; 64]);
    for shard in (0..64).cycle().take(64 * 200) {
        held[shard] = limiter.swap(shard as u64, held[shard], 16, 0);
        calls[shard] += held[shard];
        assert!(held[shard] == 0 || held[shard] == 16, "{}", held[shard]);
        assert!(held.iter().sum::<usize>() <= 64);
    }
    let (fewest, most) = (*calls.iter().min().unwrap(), *calls.iter().max().unwrap());
    assert!(fewest > 100 && most - fewest <= 32, "{calls:?}");
}

#[test]
fn one_permit_goes_round() {
    let (mut limiter, mut held, mut turns) = (limiter("concurrency: 1"), [0; 3], [0; 3]);
    for shard in (0..3).cycle().take(90) {
        held[shard] = limiter.swap(shard as u64, held[shard], 5, 0);
        turns[shard] += held[shard];
        assert!(held.iter().sum::<usize>() <= 1);
    }
    let (fewest, most) = (*turns.iter().min().unwrap(), *turns.iter().max().unwrap());
    assert!(fewest > 2 && most - fewest <= 2, "{turns:?}");
}

#[test]
fn five_keys_pause_the_target_and_one_operation_at_a_time_reopens_it() {
    let mut limiter = limiter("concurrency: 8");
    for _ in 0..20 {
        assert!(!limiter.observe(&call(7, Unknown, 0), 0));
    }
    assert!(limiter.pause().is_none(), "one bad key is no outage");
    for key in 0..4 {
        assert!(!limiter.observe(&call(key, NotExecuted, 0), 0));
    }
    assert!(!limiter.admits());
    assert_eq!(limiter.swap(1, 0, 8, 499), 0);
    assert_eq!(limiter.swap(1, 0, 8, 500), 1);
    assert_eq!((limiter.swap(1, 0, 8, 900), limiter.admits()), (0, true));
    assert!(limiter.observe(&call(9, NotExecuted, 500), 900));
    assert_eq!(limiter.swap(1, 1, 8, 1899), 0);
    assert_eq!(limiter.swap(1, 0, 8, 1900), 1);
    limiter.observe(&call(9, Done, 1900), 1900);
    assert_eq!(limiter.swap(1, 1, 8, 1900), 4, "it starts low again");
}

#[test]
fn a_row_goes_by_when_the_calls_left() {
    let mut well = limiter("");
    well.answered(10_000, 0);
    for key in 0..9 {
        well.observe(&call(key, Unknown, key), 2000);
    }
    assert!(well.pause().is_none(), "timeouts of calls that left before a success are no outage");

    let mut down = limiter("");
    for key in 0..5 {
        down.observe(&call(key, Unknown, 100), 101);
    }
    down.answered(99_000, 0);
    assert!(down.pause().is_some(), "a slow success from before the outage does not end it");

    let mut never = limiter("pause_after: never, probe: {}");
    for key in 0..50 {
        never.observe(&costly(key, 0), 0);
    }
    assert_eq!(never.swap(1, 0, 8, 0), 8);
}

#[test]
fn one_costly_doubt_shuts_the_gate_until_the_probe_passes() {
    let mut limiter = limiter("probe: { path: /health }");
    limiter.observe(&costly(1, 0), 0);
    assert_eq!((limiter.swap(1, 0, 8, 0), limiter.admits(), limiter.probe_at_ms()), (0, false, Some(0)));
    limiter.probed(&call(0, Done, 1), 2);
    assert_eq!((limiter.swap(1, 0, 8, 2), limiter.probe_at_ms()), (8, None), "it was one lost reply");

    limiter.observe(&costly(2, 3), 3);
    limiter.probed(&call(0, Unknown, 4), 5);
    assert_eq!(limiter.probe_at_ms(), Some(505));
    limiter.probed(&call(0, Unknown, 505), 506);
    assert_eq!(
        (limiter.swap(1, 8, 8, 9000), limiter.probe_at_ms()),
        (0, Some(1506)),
        "no operation is risked"
    );
    limiter.probed(&call(0, Done, 9000), 9000);
    assert_eq!(limiter.swap(1, 0, 8, 9000), 4);
}

#[test]
fn a_probe_that_is_blind_to_the_outage_lets_only_one_operation_through() {
    for answer in [Done, Rejected] {
        let mut limiter = limiter("probe: { path: /health }");
        for key in 0..5 {
            limiter.observe(&call(key, NotExecuted, 0), 0);
        }
        limiter.probed(&call(0, answer, 500), 500);
        assert_eq!((limiter.swap(1, 0, 8, 500), limiter.probe_at_ms()), (1, None));
        limiter.observe(&call(6, NotExecuted, 500), 500);
        assert_eq!((limiter.swap(1, 1, 8, 1500), limiter.probe_at_ms()), (0, Some(0)));
    }
}

#[test]
fn a_lookup_begins_and_ends_no_pause() {
    let mut limiter = limiter("");
    for key in 0..9 {
        limiter.observe_lookup(&call(key, Unknown, 0), 0);
    }
    assert!(limiter.pause().is_none());
    for key in 0..5 {
        limiter.observe(&call(key, Unknown, 1), 1);
    }
    assert!(limiter.observe_lookup(&call(1, Done, 600), 600));
    assert!(limiter.pause().is_some());
}

#[test]
fn retry_after_slows_every_key() {
    let mut limiter = limiter("");
    limiter.observe(&Observation { retry_after_ms: Some(3000), ..call(1, NotExecuted, 0) }, 0);
    limiter.answered(1000, 0);
    assert_eq!((limiter.swap(2, 0, 8, 2999), limiter.opens_at_ms(false)), (0, Some(3000)));
    assert_eq!(limiter.swap(2, 0, 8, 3000), 8);
}

#[test]
fn a_newcomer_is_tried_at_once_and_adds_one_doubt_in_all() {
    let trials_in_an_hour = |has_newcomer: bool| {
        let (mut limiter, mut trials) = (limiter(""), Vec::new());
        for key in 0..5 {
            limiter.observe(&costly(key, 0), 0);
        }
        let mut out = 0;
        for now_ms in (1..3_600_000).step_by(50) {
            out = limiter.exchange(1, Exchange { returned: out, wanted: 8, has_newcomer, unused: 0 }, now_ms);
            if out > 0 {
                trials.push(now_ms);
                limiter.observe(&costly(now_ms, now_ms), now_ms);
            }
        }
        trials
    };
    let (usual, early) = (trials_in_an_hour(false), trials_in_an_hour(true));
    assert_eq!((usual[0], early[0], early.len()), (1001, 1, usual.len() + 1));
}

#[test]
fn a_pause_that_a_success_soon_ends_makes_the_next_take_more_failures() {
    let mut limiter = limiter("");
    for (now_ms, takes) in [(10, 5), (20, 10), (30, 20), (40, 40), (50, 80), (60, 80), (70_000, 5)] {
        let failures = (0..).take_while(|key| !limiter.observe(&call(*key, Unauthorised, now_ms), now_ms));
        assert_eq!(failures.count(), takes);
        assert_eq!(limiter.swap_for_newcomer(0, now_ms + 1), 1);
        limiter.observe(&call(1000, Done, now_ms + 1), now_ms + 1);
        limiter.swap(1, 1, 0, now_ms + 1);
    }
}

#[test]
fn the_rate_is_kept_and_nearly_reached() {
    for (rate, own, all, every_ms, in_a_minute) in [
        ("100/s", &[0][..], 1, 1, 6000),
        ("100/s", &[2], 4, 7, 1500),
        ("6/m", &[0], 1, 50, 6),
        ("6/m", &[0, 2], 4, 50, 2),
        ("6/m", &[1, 3], 4, 50, 4),
        ("1/s", &[0], 4, 50, 15),
        ("190/10s", &[0], 1, 9, 1140),
        ("5000/s", &[0], 1, 3, 300_000),
    ] {
        let mut limiter = limiter(&format!("rate: {rate}, concurrency: 1000"));
        limiter.share_rate(own, all);
        let (mut held, mut sent) = (0, 0);
        for now_ms in (3_600_000..3_660_000).step_by(every_ms) {
            held = limiter.swap(1, held, 1000, now_ms);
            for _ in 0..held {
                assert!(limiter.send(None, true, now_ms));
                limiter.observe(&call(0, Done, now_ms), now_ms);
            }
            sent += held;
        }
        assert!((in_a_minute - in_a_minute / 100..=in_a_minute).contains(&sent), "{rate}: {sent}");
    }
}
