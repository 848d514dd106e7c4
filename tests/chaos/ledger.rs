//! Many kinds of damage to one ledger. It needs no broker, so it can try far more than a chaos run.

use std::{fs, process::Stdio};

use crate::{
    rig::{copy, corrupt, setting},
    support::*,
};

/// Enough for a run of the index on disk.
const EVENTS: u64 = 2_200;

#[test]
#[ignore = "slow: tests/run full"]
fn no_damage_to_the_ledger_repeats_an_effect_or_stops_a_run() {
    let receiver = Receiver::start(Mode::Keyless);
    let mut oncebox = Instance::new(config_without_kafka("damage", &receiver));
    let [file, ledger, data, whole] = ["records", "data/ledger", "data", "whole"].map(|it| oncebox.path(it));
    fs::write(&file, events(0..EVENTS, 200).map(|record| record.line("orders")).collect::<String>()).unwrap();
    let mut run = || {
        oncebox.spawn(&["--from", file.to_str().unwrap()], Stdio::null());
        oncebox.wait_for_success();
        assert_eq!(receiver.requests() as u64, EVENTS);
    };
    run();
    copy(&data, &whole);
    for seed in setting("ONCEBOX_SEED").map_or(0..150, |seed| seed..seed + 1) {
        eprintln!("ONCEBOX_SEED={seed}");
        fs::remove_dir_all(&data).unwrap();
        copy(&whole, &data);
        corrupt(&ledger, &mut fastrand::Rng::with_seed(seed));
        run();
    }
}
