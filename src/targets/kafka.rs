//! The Kafka target. A record carries its operation key, so a lookup can find it on the topic.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{task::spawn_blocking, time::timeout_at};

use super::Sending;
use crate::{
    config::{ID_HEADER, Kafka, KafkaTarget, RECORD_KEY, Target},
    kafka::{Cluster, Finder, Outgoing, Publisher, Sought},
    model::{Code, Problem, Reply, Request, Response, Verdict},
};

const PATIENCE: Duration = Duration::from_secs(2);
const BUG: &str = "Oncebox hit a bug in its Kafka client. Please report it, with the log";

pub struct KafkaClient {
    name: String,
    settings: Arc<Kafka>,
    timeout: Duration,
    /// Made by the first call, and again after it has failed.
    link: Mutex<Option<Connecting>>,
}

type Connecting = Shared<BoxFuture<'static, Result<Arc<Link>, Arc<Reply>>>>;

struct Link {
    publisher: Publisher,
    finder: Finder,
}

impl KafkaClient {
    pub fn new(target: &Target, own: &KafkaTarget) -> Self {
        Self {
            name: target.name.clone(),
            settings: own.cluster.clone(),
            timeout: target.timeout,
            link: None.into(),
        }
    }

    pub async fn send(&self, sending: &Sending<'_>) -> Option<Reply> {
        let Sending { request, send_by, first_ms, .. } = *sending;
        if Instant::now() >= send_by {
            return None;
        }
        let link = match self.link(send_by).await {
            Ok(link) => link,
            Err(reply) => return Some(Reply::clone(&reply)),
        };
        let named = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let (key, headers): (Vec<_>, Vec<_>) = named.partition(|(name, _)| *name == RECORD_KEY);
        let record = Outgoing {
            topic: &request.path,
            key: key.first().map(|(_, key)| *key),
            headers: [(ID_HEADER, request.key.as_str())].into_iter().chain(headers).collect(),
            value: Some(&request.body[..]).filter(|body| !body.is_empty()),
            // A lookup starts at the first claim, whose host may have had another clock.
            timestamp_ms: jiff::Timestamp::now().as_millisecond().max(first_ms),
        };
        let now = Instant::now();
        if now >= send_by {
            return None;
        }
        Some(match timeout_at((now + self.timeout).into(), link.publisher.publish(record)).await {
            Ok(Ok(place)) => stored_at(place),
            Ok(Err((verdict, cause))) => Reply::unanswered(verdict, cause),
            Err(_) => Reply::unanswered(Verdict::Unknown, format!("no reply within {:?}", self.timeout)),
        })
    }

    pub async fn ask(&self, request: &Request, since_ms: i64) -> Reply {
        let deadline = Instant::now() + self.timeout;
        let (link, Ok(key)) = (self.link(deadline).await, request.key.parse()) else {
            return Reply::unanswered(Verdict::Rejected, "its key is no operation key");
        };
        let link = match link {
            Ok(link) => link,
            Err(reply) => return Reply::clone(&reply),
        };
        let topic = request.path.clone();
        // The reading goes on past the deadline, and the next lookup has what it found.
        let reading = spawn_blocking(move || link.finder.find(&topic, key, since_ms));
        let unsure = |why: String| Reply::unanswered(Verdict::NotExecuted, why);
        match timeout_at(deadline.into(), reading).await {
            Ok(Ok(Ok(Sought::At(place)))) => stored_at(place),
            Ok(Ok(Ok(Sought::Absent))) => {
                Reply::answered(Verdict::Rejected, Response { status: 404, ..Response::default() })
            }
            Ok(Ok(Ok(Sought::MayBeGone))) => Reply::unanswered(
                Verdict::Rejected,
                "it is not there, but retention or compaction may have removed it",
            ),
            Ok(Ok(Err(fault))) => unsure(fault.to_string()),
            Ok(Err(_)) => unsure(BUG.to_owned()),
            Err(_) => unsure("the topic is still being read".to_owned()),
        }
    }

    async fn link(&self, deadline: Instant) -> Result<Arc<Link>, Arc<Reply>> {
        let connecting = {
            let mut link = self.link.lock();
            link.take_if(|it| {
                it.peek().is_some_and(|made| !made.as_ref().is_ok_and(|it| it.publisher.is_sound()))
            });
            link.get_or_insert_with(|| self.connect()).clone()
        };
        let unreached = |_| Arc::new(Reply::unanswered(Verdict::NotExecuted, "no broker has answered yet"));
        timeout_at(deadline.into(), connecting).await.map_err(unreached)?
    }

    fn connect(&self) -> Connecting {
        let (settings, name, timeout) = (self.settings.clone(), self.name.clone(), self.timeout);
        let made = spawn_blocking(move || {
            let cluster = Cluster::connect(&settings, &name, PATIENCE)?;
            Ok(Arc::new(Link { publisher: Publisher::new(&cluster, timeout)?, finder: Finder::new(cluster) }))
        });
        let refused = |problem: Problem| {
            let verdict = if problem.code == Code::KafkaLoginRefused {
                Verdict::Unauthorised
            } else {
                Verdict::NotExecuted
            };
            Arc::new(Reply::unanswered(verdict, problem.to_string()))
        };
        let bug = |_| Arc::new(Reply::unanswered(Verdict::NotExecuted, BUG));
        made.map(move |made| made.map_err(bug)?.map_err(refused)).boxed().shared()
    }
}

/// Its `id` becomes the receipt's provider ID.
fn stored_at((partition, offset): (i32, i64)) -> Reply {
    let body = json!({ "id": format!("{partition}@{offset}"), "partition": partition, "offset": offset });
    Reply::answered(
        Verdict::Done,
        Response { status: 200, body: body.to_string().into(), ..Response::default() },
    )
}
