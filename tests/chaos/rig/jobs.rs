//! Lists, waits, batches and Kafka records, on a topic of their own, through the same faults as the rest.

use std::{
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{jobs::*, *};

const ROUND: Duration = Duration::from_millis(500);
const VIEWS_PER_ROUND: u64 = 20;
const ROUNDS_PER_OUTAGE: u64 = 100;
const ROUNDS_OF_OUTAGE: u64 = 4;

pub struct Jobs {
    shop: Shop,
    /// The way to the shop, which has outages of its own.
    proxy: Arc<Mutex<Tinyproxy>>,
    scene: Arc<Scene>,
    stop: mpsc::Sender<()>,
    load: JoinHandle<Expected>,
}

#[derive(Default)]
struct Expected {
    effects: Vec<(u64, Vec<String>)>,
    failed_orders: Vec<u64>,
}

fn topics(scene: &Scene) -> [String; 2] {
    ["jobs", "failures"].map(|part| format!("{}.{part}", scene.name))
}

impl Jobs {
    pub fn start(scene: Arc<Scene>) -> Self {
        topics(&scene).iter().for_each(|topic| scene.kafka.create_topic(topic, 1));
        let ((stop, stopped), own) = (mpsc::channel(), scene.clone());
        let proxy = Arc::new(Mutex::new(Tinyproxy::with("")));
        let own_proxy = proxy.clone();
        let load = thread::spawn(move || {
            let (producer, mut expected) = (own.kafka.producer(&[]), Expected::default());
            // Far from the numbers of the other load, since an ID is known on every topic.
            let mut numbers = 1 << 36..;
            for round in 1.. {
                if stopped.recv_timeout(ROUND) != Err(mpsc::RecvTimeoutError::Timeout) {
                    break;
                }
                if round % ROUNDS_PER_OUTAGE == 0 {
                    own_proxy.lock().kill();
                } else if round % ROUNDS_PER_OUTAGE == ROUNDS_OF_OUTAGE {
                    own_proxy.lock().restart();
                }
                let first = numbers.by_ref().take(VIEWS_PER_ROUND as usize + 4).min().unwrap();
                producer.queue(&topics(&own)[0], expected.round(first));
            }
            own_proxy.lock().restart();
            producer.flush();
            expected
        });
        Self { shop: Shop::losing(2), proxy, scene, stop, load }
    }

    pub fn config(&self) -> Value {
        let [jobs, failures] = topics(&self.scene);
        let mut config = self.shop.config(&failures);
        config["kafka"] = json!({ "topics": [self.scene.topic, jobs] });
        config["targets"]["shop"]["proxy"] = self.proxy.lock().setting();
        config["targets"]["bus"]["lag"] = json!("10s");
        config["workflows"]["track"]["steps"][0]["on_reject"] = json!("fail");
        config
    }

    /// Waits until all is done, and says how much that was.
    pub fn finish(self, oncebox: &Instance) -> String {
        drop(self.stop);
        let Expected { effects, failed_orders } = self.load.join().unwrap();
        let (total, failures) = (effects.iter().map(|(_, own)| own.len()).sum(), &topics(&self.scene)[1]);
        let (stored, mut retried) = (|| self.scene.kafka.end_offsets(failures)[0], 0);
        self.scene.wait_for_commit_of_everything();
        wait_until("the jobs' effects and records", || {
            retried += retry_doubted_refusals(oncebox, &topics(&self.scene)[0]);
            self.shop.books().count >= total && stored() >= failed_orders.len() as i64
        });
        self.shop.books().assert_are(effects);
        let number = |stored: &Stored| count(&serde_json::from_slice(&stored.record.value).unwrap(), "/n");
        let mut reported: Vec<u64> = self.scene.kafka.read(failures).iter().map(number).collect();
        reported.sort_unstable();
        assert_eq!(reported, failed_orders);
        format!(
            "{total} effects of lists, waits and batches, and {} records on Kafka, each once; {retried} lost refusals held",
            reported.len()
        )
    }
}

impl Expected {
    /// An order that fails every other time, a reminder, a cancelled one, and some views.
    fn round(&mut self, first: u64) -> Vec<Record> {
        let (key, fails) = (|number: u64| format!("job-{number}"), self.effects.len().is_multiple_of(2));
        let (order, effects) = order(first, &key(first), 4, fails.then_some(2));
        self.failed_orders.extend(fails.then_some(first));
        self.effects.extend([
            (first, effects),
            (first + 1, vec!["reminded".to_owned()]),
            (first + 2, Vec::new()),
        ]);
        // The settlement may reach Kafka late, after a restart of the broker.
        let cancelled = invoice(first + 2, &key(first + 2), now_ms() + 60_000);
        let mut records = vec![order, invoice(first + 1, &key(first + 1), now_ms() + 5_000), cancelled];
        records.push(settlement(first + 3, &key(first + 2)));
        for number in first + 4..first + 4 + VIEWS_PER_ROUND {
            let (record, effects) = view(number, &key(number % 50), number.is_multiple_of(97));
            self.effects.push((number, effects));
            records.push(record);
        }
        records
    }
}
