//! A deployment under a steady load, the faults to inject into it, and the judgement afterwards.

mod disk;
mod fault;
mod findings;
mod history;
mod jobs;
mod journal;
mod judge;
mod link;
mod load;
mod saga;
mod watch;

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

pub use disk::{Shortage, copy, corrupt};
pub use fault::{Damage, Fault, STEPS};
pub use findings::Findings;
pub use link::{Break, Link};
use parking_lot::Mutex;
pub use saga::Share;
use serde_json::{Value, json};

use self::{
    jobs::Jobs,
    load::{Load, Troubles},
    watch::Watch,
};
use crate::support::{checkers::Time, *};

const PARTITIONS: i32 = 6;
const RECEIPTS_THAT_SHOW_FLOW: u64 = 200;

#[derive(Clone)]
pub struct Plan {
    pub instances: usize,
    /// The brokers of a cluster of its own, or 0 for the shared one.
    pub brokers: u8,
    pub events_per_second: u64,
    /// Past this many the load thins out, or a slow machine would face ever longer replays and backlogs.
    pub enough_events: u64,
    pub sagas: Share,
    /// Whether lists, waits, batches and Kafka records run beside the rest.
    pub has_jobs: bool,
    /// Changes to every instance's config.
    pub config: Value,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            instances: 1,
            brokers: 0,
            events_per_second: 150,
            enough_events: 5_000,
            sagas: Share(11),
            has_jobs: false,
            config: json!({}),
        }
    }
}

/// Dropped in the order of its fields.
pub struct Rig {
    load: Load,
    jobs: Option<Jobs>,
    watch: Watch,
    /// Before the instances, whose folders cannot be deleted with a volume in them.
    volume: Option<disk::Volume>,
    pub instances: Vec<Instance>,
    /// Between the first instance and a lone broker of the rig's own.
    link: Option<Link>,
    pub scene: Arc<Scene>,
    cluster: Option<PrivateCluster>,
    random: fastrand::Rng,
    seed: u64,
    sagas: Share,
    troubles: Arc<Mutex<Troubles>>,
    clock: Clock,
    injected: Vec<(Fault, Range<Time>)>,
}

impl Rig {
    /// Returns once effects flow on every shard. `ONCEBOX_SEED` repeats a run's choices, though not
    /// its timing.
    pub fn start(label: &str, plan: Plan) -> Self {
        disk::ignore_file_size_signal();
        let seed = setting("ONCEBOX_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
        eprintln!("ONCEBOX_SEED={seed}");
        let cluster = (plan.brokers > 0).then(|| PrivateCluster::start(plan.brokers));
        let stack = cluster.as_deref().unwrap_or_else(|| Stack::shared());
        let troubles = Arc::<Mutex<Troubles>>::default();
        let scene = Arc::new(Scene::on(stack, label, PARTITIONS, load::receiver(troubles.clone())));
        let mut instances: Vec<_> = (0..plan.instances).map(|_| instance(&scene, &plan)).collect();
        let jobs = plan.has_jobs.then(|| Jobs::start(scene.clone()));
        jobs.iter()
            .for_each(|jobs| instances.iter_mut().for_each(|instance| instance.configure(jobs.config())));
        let link = (plan.brokers == 1).then(|| {
            instances[0].configure(json!({ "kafka": { "brokers": stack.setting("link_front") } }));
            Link::start(stack.setting("link_front"), stack.setting("link_back"))
        });
        instances.iter_mut().for_each(Instance::start);
        let clock = Clock { instant: Instant::now(), wall: SystemTime::now() };
        let local_journal = (plan.config["journal"] == "local").then(|| instances[0].path("data/journal"));
        let mut rig = Self {
            watch: Watch::start(scene.clone(), clock, local_journal),
            load: Load::start(scene.clone(), &plan, troubles.clone(), seed),
            jobs,
            troubles,
            volume: None,
            instances,
            link,
            scene,
            cluster,
            random: fastrand::Rng::with_seed(seed),
            seed,
            sagas: plan.sagas,
            clock,
            injected: Vec::new(),
        };
        rig.wait_for_flow();
        rig
    }

    pub fn events(&self) -> u64 {
        self.load.events()
    }

    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }

    /// Until every instance has a share of the shards, and each shard has moved on since.
    #[track_caller]
    pub fn wait_for_flow(&mut self) {
        self.wait_for_flow_among(&(0..self.instances.len()).collect::<Vec<_>>());
    }

    /// The same, with these instances owning everything.
    #[track_caller]
    fn wait_for_flow_among(&mut self, owners: &[usize]) {
        let mut addresses: Vec<_> = owners.iter().map(|it| self.instances[*it].url()).collect();
        addresses.sort();
        let mut first: Option<Vec<(u64, u64)>> = None;
        wait_until("effects to flow on every shard", || {
            owners.iter().for_each(|owner| self.supervise(*owner));
            let shards: Vec<Value> = owners.iter().flat_map(|it| self.own_shards(*it)).collect();
            let mut found: Vec<_> = shards.iter().filter_map(|shard| shard["owner"].as_str()).collect();
            found.sort();
            found.dedup();
            let running = shards.iter().all(|shard| shard["state"] == "running");
            if !running || shards.len() != PARTITIONS as usize || found != addresses {
                first = None;
                return false;
            }
            let now =
                Vec::from_iter(shards.iter().map(|it| (count(it, "/position"), count(it, "/receipts"))));
            // Under a backlog keys take turns, so one key's queue can pin the position while the others flow.
            let moved = |((position, receipts), now): (&(u64, u64), &(u64, u64))| {
                now.0 > *position || now.1 >= receipts + RECEIPTS_THAT_SHOW_FLOW
            };
            first.get_or_insert_with(|| now.clone()).iter().zip(&now).all(moved)
        });
    }

    /// An instance may end by itself only when it says that sled hangs.
    fn supervise(&mut self, instance: usize) {
        let oncebox = &mut self.instances[instance];
        let Some(status) = oncebox.exit_status() else { return };
        let has_hung = oncebox.log().lines().rev().take(20).any(|line| line.contains("sled hangs"));
        assert!(has_hung, "Oncebox ended by itself with {status}");
        report("sled hung in a damaged ledger, so the instance is started again");
        oncebox.spawn(&[], std::process::Stdio::null());
    }

    /// Asks as another instance would, so that a frozen peer does not delay the answer.
    fn own_shards(&self, instance: usize) -> Vec<Value> {
        let status = self.instances[instance].own_status(&self.scene.name);
        let mut shards = status.and_then(|status| status["shards"].as_array().cloned()).unwrap_or_default();
        shards.retain(|shard| shard["topic"] == self.scene.topic);
        shards
    }
}

/// Events go to a target that honours a key or to one that does not, by their type. A saga goes to both.
fn instance(scene: &Scene, plan: &Plan) -> Instance {
    let usual = config_without_kafka(&scene.name, &scene.receiver);
    let mut keyed = usual["targets"]["api"].clone();
    // One instance alone can carry the load, and catch up after a fault.
    merge(&mut keyed, json!({ "timeout": "4s", "concurrency": (plan.events_per_second / 15).max(16) }));
    let mut keyless = keyed.clone();
    merge(&mut keyless, json!({ "idempotency": null }));
    merge(&mut keyed, json!({ "fair_by": load::TENANT }));
    let workflow = |name: &str| {
        let step =
            json!({ "name": "send", "target": name, "request": { "method": "POST", "path": "/effects" } });
        json!({ "match": { "type": name }, "steps": [step] })
    };
    let mut instance = scene.instance(json!({
        "kafka": { "properties": { "heartbeat.interval.ms": 150 } },
        "targets": { "api": null, "keyed": keyed, "keyless": keyless },
        "workflows": {
            "deliver": null,
            "keyed": workflow("keyed"),
            "keyless": workflow("keyless"),
            "keyed-saga": saga::workflow("keyed-saga", true),
            "keyless-saga": saga::workflow("keyless-saga", false),
        },
    }));
    instance.configure(plan.config.clone());
    instance
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is a whole number")))
}

/// Puts the receiver's times and the journal's on one scale.
#[derive(Clone, Copy)]
struct Clock {
    instant: Instant,
    wall: SystemTime,
}

impl Clock {
    fn now(self) -> Time {
        self.instant.elapsed()
    }

    fn of_instant(self, instant: Instant) -> Time {
        instant - self.instant
    }

    fn of_wall_ms(self, wall_ms: u64) -> Time {
        (SystemTime::UNIX_EPOCH + Duration::from_millis(wall_ms))
            .duration_since(self.wall)
            .unwrap_or_default()
    }
}
