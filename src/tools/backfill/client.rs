//! Takes batches to a shard's owner: at the rate, and waiting while the shard is full or moving.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Failure,
    tally::{Row, Tally},
};
use crate::{
    admin::backfill::{BATCH_RECORDS, Backfill, Report, Word},
    engine::Backfill as Fate,
    model::{Code, Problem, ShardId},
    tools::{connection::Connection, text::printable},
};

/// In encoded bytes. It leaves room for the rest of the request within the API's limit.
pub const LARGEST_RECORD: usize = 15 << 20;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_A_SECOND: f64 = 10.0;
const ASK_AGAIN: Duration = Duration::from_millis(250);
/// How long to wait for a shard to find an owner. This outlasts Kafka's default session timeout.
const OWNER_TIMEOUT: Duration = Duration::from_secs(120);
const FULL: &str =
    "it is paused, or parked events fill half of what `limits.parked_total` or `limits.parked` allows it";

pub struct Parcel {
    pub id: String,
    pub record: String,
}

pub struct BackfillClient {
    connection: Connection,
    question: Backfill,
    /// Runs a second. `None` where nothing is called: in a preview, and with no instance running.
    rate: Option<f64>,
    due: Instant,
    /// Once a record is left out, so is all that follows it on its shard, which keeps the order.
    left_out: BTreeMap<ShardId, String>,
}

impl BackfillClient {
    pub fn new(connection: Connection, mut question: Backfill, rate: f64) -> Self {
        let rate = Some(rate).filter(|_| question.apply && matches!(connection, Connection::Instance(..)));
        question.most_runs = rate.map_or(BATCH_RECORDS, |rate| (rate / BATCHES_A_SECOND).ceil() as usize);
        Self { connection, question, rate, due: Instant::now(), left_out: BTreeMap::new() }
    }

    pub fn is_offline(&self) -> bool {
        matches!(self.connection, Connection::Offline(..))
    }

    pub fn failures(&self) -> Vec<String> {
        self.left_out.iter().map(|(shard, why)| format!("{shard}: {why}")).collect()
    }

    /// How to count the events of a shard that has given no report.
    pub fn why_silent(&self, shard: &ShardId) -> Row {
        if self.left_out.contains_key(shard) { Row::LeftOut } else { Row::NeverRead }
    }

    pub async fn survey(&mut self, shard: &ShardId) -> Result<Option<Report>, Failure> {
        self.ask(shard, Vec::new(), &[]).await
    }

    /// Whether the shard knows each ID. One that is left out counts as knowing all, since it might.
    pub async fn knows(&mut self, shard: &ShardId, ids: Vec<String>) -> Result<Vec<bool>, Failure> {
        let (count, report) = (ids.len(), self.ask(shard, ids, &[]).await?);
        Ok(report.map_or_else(|| vec![self.left_out.contains_key(shard); count], |report| report.known))
    }

    pub async fn deliver(
        &mut self,
        shard: &ShardId,
        mut rest: &[Parcel],
        tally: &mut Tally,
    ) -> Result<(), Failure> {
        let (mut span, mut was_full) = (BATCH_RECORDS, false);
        while !rest.is_empty() {
            sleep_until(self.due).await;
            let asked = Instant::now();
            let Some(Report { fates, is_full, .. }) = self.ask(shard, Vec::new(), batch(rest, span)).await?
            else {
                for parcel in rest {
                    tally.count(self.why_silent(shard), &parcel.id);
                }
                break;
            };
            // Only new runs use up the rate, so a repeated backfill passes quickly over what has run.
            let runs = fates.iter().filter(|fate| **fate == Fate::Runs).count();
            self.due =
                asked + self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(runs as f64 / rate));
            for (fate, parcel) in fates.iter().zip(rest) {
                tally.count_fate(fate, &parcel.id);
            }
            (rest, span) = (&rest[fates.len()..], (2 * fates.len()).clamp(1, BATCH_RECORDS));
            if is_full && self.is_offline() {
                self.left_out
                    .insert(shard.clone(), format!("{FULL}, which only a running instance can change"));
            } else if is_full {
                if !std::mem::replace(&mut was_full, true) {
                    eprintln!("waiting for {shard}: {FULL}");
                }
                sleep(ASK_AGAIN).await;
            }
        }
        Ok(())
    }

    /// Asking twice is harmless, so a question whose answer was lost is asked again.
    async fn ask(
        &mut self,
        shard: &ShardId,
        ids: Vec<String>,
        parcels: &[Parcel],
    ) -> Result<Option<Report>, Failure> {
        let question = Backfill {
            topic: shard.topic.to_string(),
            partition: shard.partition,
            ids,
            records: parcels.iter().map(|parcel| parcel.record.clone()).collect(),
            ..self.question.clone()
        };
        let mut waiting_since = None;
        while !self.left_out.contains_key(shard) {
            let why = match self
                .connection
                .ask(question.clone())
                .await
                .map(|answer| (answer.word, answer.unreachable))
            {
                Ok((Some(Word::Report(report)), _)) => return Ok(Some(report)),
                Ok((Some(Word::NeverRead), _)) => break,
                Ok((Some(Word::Stopped(problem)), _)) => {
                    self.left_out.insert(shard.clone(), problem.to_string());
                    break;
                }
                Ok((None, unreachable)) => {
                    unreachable.into_iter().next().unwrap_or("it is opening or moving".into())
                }
                Err(problem) if !self.is_offline() && problem.code.is_unavailable() => problem.message,
                Err(problem) => return Err(problem.into()),
            };
            let since = waiting_since.get_or_insert_with(|| {
                eprintln!("waiting for {shard}: {}", printable(&why));
                Instant::now()
            });
            if since.elapsed() > OWNER_TIMEOUT {
                return Err(Problem::new(
                    Code::Unavailable,
                    format!("nobody has served {shard} for {OWNER_TIMEOUT:?}: {}", printable(&why)),
                )
                .into());
            }
            sleep(ASK_AGAIN).await;
        }
        Ok(None)
    }
}

/// The first records that fit in one request, and always at least one.
fn batch(parcels: &[Parcel], most: usize) -> &[Parcel] {
    let mut bytes = 0;
    let fitting = parcels.iter().take(most).take_while(|parcel| {
        bytes += parcel.record.len();
        bytes <= BATCH_BYTES
    });
    &parcels[..fitting.count().max(1)]
}
