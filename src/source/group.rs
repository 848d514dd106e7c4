//! Membership of the consumer group, which deals out the shards, and its offsets. Safety rests on
//! neither: the journal fences, and holds the position.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use super::{
    Commit,
    assignment_watch::{AssignmentWatch, Finding},
    commits::Commits,
};
use crate::{
    kafka::{Cluster, Kept, Need, Operation, Quiet, acls_missing, shards_of},
    model::{Code, Fault, Problem, ShardId},
};

const POLL: Duration = Duration::from_millis(100);
/// Every offset is committed again this often, since a commit fails during a rebalance.
const RECOMMIT: Duration = Duration::from_secs(3);
const ASK_IF_JOINED: Duration = Duration::from_secs(1);
/// A member's client ID is this and its address, so that instances find each other.
const MEMBER_PREFIX: &str = "oncebox@";

const CLASSIC_DEFAULTS: &[(&str, &str)] = &[
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];
const POLL_INTERVAL: &str = "max.poll.interval.ms";

pub fn member_address(client_id: &str) -> Option<&str> {
    client_id.strip_prefix(MEMBER_PREFIX)
}

/// Called on the group's own thread.
pub trait Assignee: Send + Sync {
    fn assigned(self: Arc<Self>, shards: Vec<ShardId>);
    /// Blocks until their calls in flight are recorded, or the deadline has passed.
    fn revoked(&self, shards: &[ShardId]);
}

pub struct Group {
    cluster: Arc<Cluster>,
    consumer: Kept<BaseConsumer<Member>>,
    member: Arc<Member>,
    client_id: String,
    /// Whether it uses the `consumer` protocol of KIP-848, and not the classic one.
    broker_assigns: bool,
    poll_interval: Duration,
    subscription: Mutex<BTreeSet<String>>,
    assignment_watch: Mutex<AssignmentWatch>,
    leaving: AtomicBool,
    left: AtomicBool,
}

struct Member {
    quiet: Quiet,
    assignee: Weak<dyn Assignee>,
    commits: Mutex<Commits>,
    /// An assignment, even an empty one, has come since the subscription last changed.
    has_joined: AtomicBool,
}

impl Group {
    pub fn join(
        cluster: &Arc<Cluster>,
        address: &str,
        drain: Duration,
        assignee: Weak<dyn Assignee>,
    ) -> Result<Arc<Self>, Problem> {
        let (clients, client_id) = (&cluster.clients, format!("{MEMBER_PREFIX}{address}"));
        let broker_assigns =
            clients.of_member.get("group.protocol").is_some_and(|protocol| protocol == "consumer");
        let mut config = clients.consumer_over(if broker_assigns { &[] } else { CLASSIC_DEFAULTS });
        config.extend(clients.of_member.clone());
        let poll_interval = settle_poll_interval(&mut config, drain);
        config
            .set("client.id", &client_id)
            .set("auto.offset.reset", "latest")
            .set("topic.metadata.refresh.interval.ms", "5000");
        let member = Member {
            quiet: clients.quiet.clone(),
            assignee,
            commits: Mutex::default(),
            has_joined: false.into(),
        };
        let consumer: Kept<BaseConsumer<Member>> = clients.create_with(&config, member)?;
        let member = consumer.get().map_err(Fault::into_problem)?.context().clone();
        let group = Arc::new(Self {
            cluster: cluster.clone(),
            consumer,
            member,
            client_id,
            broker_assigns,
            poll_interval,
            subscription: Mutex::default(),
            assignment_watch: Mutex::new(AssignmentWatch::new(Instant::now())),
            leaving: false.into(),
            left: false.into(),
        });
        let polling = group.clone();
        std::thread::Builder::new()
            .name("group".into())
            .spawn(move || polling.poll())
            .expect("a thread starts");
        Ok(group)
    }

    /// The group takes the shards away by itself after not much longer than this.
    pub fn longest_drain(&self) -> Duration {
        self.poll_interval - (self.poll_interval / 10).min(Duration::from_secs(10))
    }

    /// Patterns are resolved by the caller, so that one regex dialect decides what is a source.
    pub fn subscribe(&self, topics: BTreeSet<String>) -> Result<(), Fault> {
        self.change(&mut self.subscription.lock(), topics)
    }

    fn change(&self, subscription: &mut BTreeSet<String>, topics: BTreeSet<String>) -> Result<(), Fault> {
        if *subscription != topics && !self.leaving.load(Ordering::SeqCst) {
            self.member.has_joined.store(false, Ordering::SeqCst);
            match topics.iter().map(String::as_str).collect::<Vec<_>>() {
                none if none.is_empty() => self.consumer.get()?.unsubscribe(),
                names => self
                    .consumer
                    .get()?
                    .subscribe(&names)
                    .map_err(|error| Fault::outage("subscribe", error))?,
            }
            *subscription = topics;
        }
        Ok(())
    }

    /// Reports a rebalance that lasts, and joins again if the group has settled with some of the subscription's
    /// `partitions` dealt to nobody. Blocks.
    pub fn watch_assignment(&self, partitions: usize) -> Result<(), Fault> {
        if !self.assignment_watch.lock().begin_look(Instant::now()) {
            return Ok(());
        }
        let dealt = Some(self.partitions_held()).filter(|own| *own >= partitions).or_else(|| {
            let view = self.cluster.describe_group(&self.cluster.clients.group).ok()?;
            view.is_stable.then(|| view.members.iter().map(|(_, held)| held).sum())
        });
        let finding = self.assignment_watch.lock().look(dealt, partitions);
        match finding {
            Some(Finding::Stuck) => tracing::warn!(
                "the consumer group has not settled for half a minute, so shards may have no owner. Nothing is lost: \
                 records wait in Kafka. The broker's log names the members, and it drops one that has not joined \
                 again within `max.poll.interval.ms`."
            ),
            Some(Finding::Short) if !self.broker_assigns => {
                tracing::warn!(
                    "the consumer group has dealt {} of {partitions} partitions, so this instance joins it again. \
                     Nothing is lost: records wait in Kafka.",
                    dealt.unwrap_or(0)
                );
                self.join_again()?;
            }
            _ => {}
        }
        Ok(())
    }

    fn join_again(&self) -> Result<(), Fault> {
        // Under one lock, since an empty subscription would pass for having nothing to do.
        let mut subscription = self.subscription.lock();
        let topics = subscription.clone();
        self.change(&mut subscription, BTreeSet::new())?;
        self.change(&mut subscription, topics)
    }

    fn partitions_held(&self) -> usize {
        self.consumer
            .get()
            .ok()
            .and_then(|consumer| consumer.assignment().ok())
            .map_or(0, |list| list.count())
    }

    pub fn has_joined(&self) -> bool {
        self.member.has_joined.load(Ordering::SeqCst) || self.subscription.lock().is_empty()
    }

    /// Why the group has put this member out for good, if it has. The client cannot join again.
    pub fn expulsion(&self) -> Option<Problem> {
        let (code, _) = self.consumer.get().ok()?.client().fatal_error()?;
        let clients = &self.cluster.clients;
        let id = clients.of_member.get("group.instance.id").map_or("", String::as_str);
        let taken = |why: &str| {
            let message =
                format!("{why} Nothing is lost. Give each instance a `group.instance.id` of its own.");
            Problem::new(Code::InstanceIdTaken, message)
        };
        Some(match code {
            RDKafkaErrorCode::FencedInstanceId => taken(&format!(
                "another process has joined the group as `{id}`, and has taken this one's place."
            )),
            RDKafkaErrorCode::UnreleasedInstanceId => taken(&format!(
                "the group already has a member `{id}`: another process, or a killed one whose session has not run out."
            )),
            RDKafkaErrorCode::GroupAuthorizationFailed => {
                acls_missing(&[Need::group(Operation::Read, &clients.group, "`name`")])
            }
            other => Problem::new(
                Code::GroupRefused,
                format!(
                    "the group will not have this member: {other}. Nothing is lost. Check the `group.*` settings in \
                     `kafka.properties`; `group.protocol: consumer` needs Kafka 4.0."
                ),
            ),
        })
    }

    /// Sent within a poll.
    pub fn commit(&self, shard: &ShardId, commit: Commit) {
        self.member.commits.lock().set(shard, commit);
    }

    /// Whether the broker takes a commit from this member, which shows that it is still one. Blocks.
    pub fn confirm_membership(&self, shard: &ShardId) -> Result<(), Fault> {
        let list = self.member.commit_list(|other, _| other == shard);
        send(&*self.consumer.get()?, &list, CommitMode::Sync)
            .map_err(|error| Fault::outage("confirm its place in the group", error))
    }

    /// Commits, and closes the client, which leaves the group. A commit can hang without a broker, so this
    /// waits only so long.
    pub fn leave(&self, patience: Duration) {
        self.leaving.store(true, Ordering::SeqCst);
        let began = Instant::now();
        while !self.left.load(Ordering::SeqCst) && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn poll(&self) {
        let (member, mut recommitted) = (&self.member, Instant::now());
        let (mut last_error, mut asked) = (None, Instant::now());
        while !self.leaving.load(Ordering::SeqCst) {
            let Ok(consumer) = self.consumer.get() else { return };
            if let Some(Err(error)) = consumer.poll(POLL)
                && !self.cluster.is_reported_elsewhere(&error)
                && self.expulsion().is_none()
                && last_error.replace(error.to_string()) != Some(error.to_string())
            {
                tracing::warn!(%error, "the consumer group reports a fault");
            }
            if !self.broker_assigns || member.has_joined.load(Ordering::SeqCst) {
                asked = Instant::now();
            } else if asked.elapsed() >= ASK_IF_JOINED {
                member.has_joined.fetch_or(self.has_its_assignment(), Ordering::SeqCst);
                asked = Instant::now();
            }
            let all = recommitted.elapsed() >= RECOMMIT;
            if all {
                recommitted = Instant::now();
            }
            send(&consumer, &member.commit_list(|_, unsent| all || unsent), CommitMode::Async).ok();
        }
        if let Ok(consumer) = self.consumer.get() {
            send(&consumer, &member.commit_list(|_, _| true), CommitMode::Sync).ok();
        }
        self.consumer.close();
        self.left.store(true, Ordering::SeqCst);
    }

    /// Under KIP-848 the client says nothing of an assignment that is empty or unchanged.
    fn has_its_assignment(&self) -> bool {
        let own = (self.client_id.clone(), self.partitions_held());
        let view = self.cluster.describe_group(&self.cluster.clients.group);
        view.is_ok_and(|view| view.is_stable && view.members.contains(&own))
    }
}

/// A revoke blocks polling for as long as the drain may take. But a rebalance also waits this long for a member that
/// is gone, and a restarted broker can fail to end such a member's session. So it is no longer than it must be.
fn settle_poll_interval(config: &mut ClientConfig, drain: Duration) -> Duration {
    let duration = |text: &str| text.parse().map_or(Duration::ZERO, Duration::from_millis);
    if let Some(stated) = config.get(POLL_INTERVAL) {
        return duration(stated);
    }
    // The client refuses one that is shorter than the session.
    let session = config.get("session.timeout.ms").map_or(Duration::ZERO, duration);
    let needed = (drain + Duration::from_secs(30)).min(Duration::from_secs(86_400)).max(session);
    config.set(POLL_INTERVAL, needed.as_millis().to_string());
    needed
}

impl Member {
    fn commit_list(&self, wanted: impl Fn(&ShardId, bool) -> bool) -> TopicPartitionList {
        self.commits.lock().take(wanted)
    }
}

fn send(consumer: &BaseConsumer<Member>, list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()> {
    if list.count() == 0 { Ok(()) } else { consumer.commit(list, mode) }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.quiet.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.quiet.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else { return };
        let shards = shards_of(list);
        if let Some(assignee) = self.assignee.upgrade() {
            assignee.revoked(&shards);
        }
        if !consumer.assignment_lost() {
            send(consumer, &self.commit_list(|shard, _| shards.contains(shard)), CommitMode::Sync).ok();
        }
        self.commits.lock().revoke(&shards);
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(list) = rebalance else { return };
        consumer.pause(list).ok();
        self.commits.lock().assign(shards_of(list));
        if let Some(assignee) = self.assignee.upgrade() {
            assignee.assigned(shards_of(list));
        }
        self.has_joined.store(true, Ordering::SeqCst);
    }
}
