//! Each fault, from its injection until effects flow again.

use std::{
    collections::HashSet, fs, os::unix::process::ExitStatusExt, process::Stdio, thread::sleep, time::Duration,
};

use super::{
    Break, Rig, Shortage,
    disk::{self, Volume},
};
use crate::support::{checkers::Time, *};

/// The protocol steps that any load reaches. `before_cut` needs a short `retention.window` too.
pub const STEPS: [&str; 6] =
    ["opened", "before_write", "bodies_stored", "claimed", "replied", "ledger_stored"];
const BUSY_EVENTS: u64 = 2_200;
const CRASH_AT: &str = "ONCEBOX_CRASH_AT";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// SIGKILL, and a start at once.
    Kill,
    /// SIGKILL, and no start until the others have taken over.
    KillForLong,
    /// SIGKILL, and again while it starts, joins or replays.
    KillTwice,
    KillAll,
    /// SIGKILL at a protocol step.
    Crash(&'static str),
    /// SIGSTOP until the others have taken over, or else until its session has ended.
    Freeze,
    /// SIGKILL, and harm to the data directory before the next start.
    Data(Damage),
    DiskFull(Shortage),
    /// SIGKILL for a lone broker, and a start.
    BrokerRestart,
    /// SIGKILL for the one of three brokers that leads a journal partition. It stays down until
    /// effects flow and shards have changed hands.
    JournalLeaderKill,
    /// The first instance loses the broker until the others have taken over.
    Link(Break),
    /// The receiver serves half the calls that it gets, and answers 503 to the rest.
    Overload,
    /// One tenant gets 429 until it is paused, and the others have gone on.
    RefusedTenant,
    /// One key gets more events in a row than a shard reads ahead.
    BusyKey,
}

impl Fault {
    /// Whether it can keep Oncebox from recording a reply. The others explain no hold.
    pub fn can_lose_replies(self) -> bool {
        !matches!(self, Self::Overload | Self::RefusedTenant | Self::BusyKey)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Wiped,
    Stale,
    Corrupted,
}

impl Rig {
    pub fn inject(&mut self, fault: Fault) {
        let victim =
            if matches!(fault, Fault::Link(_)) { 0 } else { self.random.usize(..self.instances.len()) };
        self.prepare(fault, victim);
        if !matches!(fault, Fault::Crash(_)) {
            self.let_some_flow();
        }
        let began = self.clock.now();
        eprintln!(
            "{began:.1?}: {fault:?}, instance {victim} at {}",
            self.instances[victim].path("").display()
        );
        let span = match fault {
            Fault::Kill => began..self.kill_and(victim, |_| {}),
            Fault::KillForLong => began..self.kill_and(victim, |rig| rig.wait_for_takeover(victim)),
            Fault::KillTwice => {
                self.kill_and(victim, |_| {});
                sleep(Duration::from_millis(self.random.u64(..1 << 12) >> self.random.u8(..6)));
                began..self.kill_and(victim, |_| {})
            }
            Fault::KillAll => {
                self.instances.iter_mut().for_each(Instance::kill);
                let dead = self.clock.now();
                self.instances.iter_mut().for_each(|instance| instance.spawn(&[], Stdio::null()));
                began..dead
            }
            Fault::Crash(step) => self.crash(victim, step),
            Fault::Freeze => {
                self.instances[victim].freeze();
                self.wait_for_takeover(victim);
                let thawed = self.clock.now();
                self.instances[victim].thaw();
                began..thawed
            }
            Fault::Data(damage) => began..self.kill_and(victim, |rig| rig.damage(victim, damage)),
            Fault::DiskFull(_) => began..self.fill_disk(victim),
            Fault::BrokerRestart => {
                self.cluster().kill("kafka");
                self.cluster().up("kafka");
                self.wait_for_flow();
                began..self.clock.now()
            }
            Fault::JournalLeaderKill => {
                let leaders = self.scene.kafka.leaders(&self.scene.journal_topic());
                let broker = format!("kafka-{}", leaders[self.random.usize(..leaders.len())]);
                self.cluster().kill(&broker);
                self.wait_for_flow();
                // The others must open shards with clients that knew the dead broker.
                self.instances[victim].terminate();
                self.wait_for_takeover(victim);
                self.cluster().up(&broker);
                self.instances[victim].start();
                self.wait_for_flow();
                began..self.clock.now()
            }
            Fault::Link(how) => {
                self.link.as_ref().expect("a lone broker of its own").set(Some(how));
                self.wait_for_takeover(victim);
                self.link.as_ref().unwrap().set(None);
                began..self.clock.now()
            }
            Fault::Overload => {
                let serving = || {
                    self.scene.receiver.with_log(|log| {
                        log.iter().rev().take(1_000).filter(|call| call.answered_at.is_none()).count()
                    })
                };
                let first = self.scene.receiver.requests();
                self.troubles.lock().capacity = Some((serving() / 2).max(2));
                let is_refused = |log: &[Call]| log[first..].iter().any(|call| call.status == Some(503));
                wait_until("a 503", || self.scene.receiver.with_log(is_refused));
                self.let_others_flow();
                self.troubles.lock().capacity = None;
                began..self.clock.now()
            }
            Fault::RefusedTenant => {
                self.troubles.lock().refuses_tenant = true;
                self.instances[victim].wait_for_status("the tenant's pause", |status| {
                    status["targets"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .any(|target| count(target, "/paused_tenants") > 0)
                });
                self.let_others_flow();
                self.troubles.lock().refuses_tenant = false;
                began..self.clock.now()
            }
            Fault::BusyKey => {
                let end = {
                    let (mut troubles, first) = (self.troubles.lock(), self.events());
                    troubles.busy.push(first..first + BUSY_EVENTS);
                    first + BUSY_EVENTS
                };
                wait_until("the busy key's events", || self.events() >= end);
                began..self.clock.now()
            }
        };
        self.injected.push((fault, span));
        self.wait_for_flow();
    }

    /// What must be in place beforehand. An orderly restart is no fault, and excuses no hold.
    fn prepare(&mut self, fault: Fault, victim: usize) {
        let instance = &mut self.instances[victim];
        match fault {
            Fault::Data(Damage::Stale) if !instance.path("stale").exists() => {
                disk::copy(&instance.path("data"), &instance.path("stale"));
                let then = self.scene.receiver.effects() as u64;
                self.scene.wait_for_effects(then + 200);
            }
            Fault::DiskFull(Shortage::Volume) => {
                instance.terminate();
                let (data, aside) = (instance.path("data"), instance.path("aside"));
                disk::copy(&data, &aside);
                self.volume = Volume::mount(data.clone());
                if self.volume.is_none() {
                    report("no tmpfs can be mounted here, so a file-size limit stands in for the full disk");
                }
                disk::copy(&aside, &data);
                instance.start();
                self.wait_for_flow();
            }
            _ => {}
        }
    }

    /// Returns at a random moment with calls in flight.
    fn let_some_flow(&mut self) {
        let requests = self.scene.receiver.requests() + self.random.usize(5..50);
        wait_until("more requests", || self.scene.receiver.requests() >= requests);
    }

    fn let_others_flow(&self) {
        self.scene.wait_for_effects(self.scene.receiver.effects() as u64 + 200);
    }

    /// Returns when it was dead.
    fn kill_and(&mut self, victim: usize, meanwhile: impl FnOnce(&mut Self)) -> Time {
        self.instances[victim].kill();
        let dead = self.clock.now();
        meanwhile(self);
        self.instances[victim].spawn(&[], Stdio::null());
        dead
    }

    fn crash(&mut self, victim: usize, step: &str) -> std::ops::Range<Time> {
        let most = match step {
            "opened" | "before_cut" => 2,
            "bodies_stored" => 3,
            "ledger_stored" => 8,
            _ => 40,
        };
        let instance = &mut self.instances[victim];
        instance.terminate();
        instance.set_env(CRASH_AT, &format!("{step}:{}", self.random.u32(1..=most)));
        instance.spawn(&[], Stdio::null());
        instance.unset_env(CRASH_AT);
        let mut alive = self.clock.now();
        let status = wait_for(&format!("the crash at {step}"), || {
            let now = self.clock.now();
            let status = instance.exit_status();
            alive = if status.is_none() { now } else { alive };
            status
        });
        // Nothing but the crash point sends it this signal.
        assert_eq!(status.signal(), Some(libc::SIGKILL), "the step {step} did not fire");
        let dead = self.clock.now();
        instance.spawn(&[], Stdio::null());
        alive..dead
    }

    fn damage(&mut self, victim: usize, damage: Damage) {
        let [data, stale, aside] = ["data", "stale", "aside"].map(|name| self.instances[victim].path(name));
        match damage {
            Damage::Wiped => fs::remove_dir_all(data).unwrap(),
            // What it has now is the old copy of the next time.
            Damage::Stale => [(&data, &aside), (&stale, &data), (&aside, &stale)]
                .iter()
                .for_each(|(from, to)| fs::rename(from, to).unwrap()),
            Damage::Corrupted => disk::corrupt(&data, &mut self.random),
        }
    }

    /// Returns when there was room again. The process is not restarted.
    fn fill_disk(&mut self, victim: usize) -> Time {
        if self.volume.is_none() {
            disk::limit_file_size(&self.instances[victim], 0);
        }
        let mut have_said = HashSet::new();
        wait_until("each of its shards to say DISK_FULL", || {
            self.instances[victim].assert_running();
            self.volume.as_ref().inspect(|volume| volume.fill());
            let shards = self.own_shards(victim);
            let full =
                shards.iter().filter(|it| it["state"] == "stopped" && it["problem"]["code"] == "DISK_FULL");
            have_said.extend(full.map(|shard| count(shard, "/partition")));
            !shards.is_empty() && have_said.len() >= shards.len()
        });
        assert_eq!(self.instances[victim].get("/healthz").unwrap().status, 200);
        match &self.volume {
            Some(volume) => volume.empty(),
            None => disk::limit_file_size(&self.instances[victim], libc::RLIM_INFINITY),
        }
        self.clock.now()
    }

    fn wait_for_takeover(&mut self, victim: usize) {
        let others: Vec<_> = (0..self.instances.len()).filter(|other| *other != victim).collect();
        if others.is_empty() {
            wait_until("its session to end", || self.scene.kafka.member_ids(&self.scene.name).is_empty());
        } else {
            self.wait_for_flow_among(&others);
        }
    }

    fn cluster(&self) -> &PrivateCluster {
        self.cluster.as_ref().expect("a cluster of its own")
    }
}
