//! Records for a dry run: from a file, or from partitions that it assigns to itself.

use std::{
    cell::RefCell,
    io::BufRead,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    lines::{Kind, Line, Printer},
    receipt_cap::ReceiptCap,
    shard::{Shard, Shards, wall_ms},
};
use crate::{
    config::{Config, Kafka, Recognition, Start, is_topic_name},
    engine::{
        log::startup::{self, Arrival, Source},
        memory::{Forgetting, MemoryStore},
        rivals::board::Board,
    },
    kafka::Cluster,
    model::{Code, Fault, Origin, Problem, Record, ShardId},
    runtime::handled_until,
    tools::{
        Failure,
        drill::Casting,
        rehearsal::sample::{self, Entry},
        text::counted,
    },
};

const CONNECT: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_millis(200);
const NEW_TOPICS: Duration = Duration::from_secs(5);
/// Of one partition, before the others get their turn.
const STRETCH: i64 = 10_000;

pub struct Feed {
    config: Arc<Config>,
    casting: Casting,
    cap: Rc<RefCell<ReceiptCap>>,
    printer: Arc<Mutex<Printer>>,
    shards: Shards,
    /// With what the shards share, and no ledger of its own.
    store: MemoryStore,
    board: Option<Arc<Board>>,
}

impl Feed {
    pub fn new(config: Arc<Config>, casting: Casting, remember: usize, printer: Arc<Mutex<Printer>>) -> Self {
        let board = (config.recognition == Recognition::Deployment).then(Board::for_one_process);
        let (cap, shards, store) = (ReceiptCap::shared(remember), Shards::new(), MemoryStore::default());
        Self { config, casting, cap, printer, shards, store, board }
    }

    pub fn read_file(&mut self, file: impl BufRead) -> Result<(), Failure> {
        let config = self.config.clone();
        for (place, entry) in (0..).zip(sample::entries(file, &config, wall_ms())) {
            let (record, prefix) = match entry {
                Ok(Entry::Record(record)) => (record, String::new()),
                // It is no record that `decode` could read, so its shard is an inbound one.
                Ok(Entry::Plain(event)) => (sample::record(&event, place), config.inbound_topic() + "."),
                Err(error) if error.raw().is_none() => {
                    return Err(Problem::new(Code::FileUnreadable, error.to_string()).into());
                }
                Err(error) => {
                    let line = Line { topic: "file".to_owned(), offset: place, ..Line::default() };
                    let problem = Problem::new(error.code(), error.to_string());
                    self.printer.lock().print(&[line.because(Kind::Hold, Some(&problem))])?;
                    continue;
                }
            };
            let topic = if is_topic_name(&record.topic) { &record.topic } else { "file" };
            let id = ShardId::new(&(prefix + topic), 0);
            if !self.shards.contains_key(&id) {
                self.open(&id, &Source { partitions: 1, ..Source::default() }, None)?;
            }
            self.take(&id, &record)?;
        }
        self.flush()
    }

    pub fn follow_kafka(&mut self, start: Option<Start>, drain: bool) -> Result<(), Failure> {
        let config = self.config.clone();
        let kafka = config.kafka.as_ref().filter(|kafka| !kafka.topics.is_empty()).ok_or(Problem::new(
            Code::NoSource,
            "the config names no Kafka topic, so give the dry run its records with `--from FILE`.",
        ))?;
        let cluster = Cluster::connect(kafka, &config.name, CONNECT)?;
        let start = start.or(kafka.start.clone());
        self.find_shards(&cluster, kafka, Arrival::AtFirstStart, start.as_ref()).map_err(|fault| {
            let mut problem = fault.into_problem();
            if start.is_none() && problem.code == Code::StartUnstated {
                problem.message += " For this dry run only, pass `--start earliest|latest|group:NAME`.";
            }
            problem
        })?;
        eprintln!(
            "Dry run on {}. It reads no journal, so what Oncebox has done or imported shows as new.",
            counted(self.shards.len(), "partition")
        );
        let (mut searched, mut is_cut_off) = (Instant::now(), false);
        while !self.printer.lock().is_closed() {
            let mut found = Ok(());
            if searched.elapsed() > NEW_TOPICS {
                (found, searched) = (self.find_shards(&cluster, kafka, Arrival::New, None), Instant::now());
            }
            let read = found.map_err(Failure::from).and_then(|()| self.read_round(&cluster));
            let is_outage = |it: &Failure| matches!(it.downcast_ref(), Some(Fault::Outage(_)));
            let was_cut_off = std::mem::replace(&mut is_cut_off, read.as_ref().is_err_and(is_outage));
            match read {
                Ok(true) if drain => break,
                Ok(true) => std::thread::sleep(IDLE),
                Ok(false) => {}
                Err(failure) if drain || !is_cut_off => return Err(failure),
                Err(_) if was_cut_off => std::thread::sleep(IDLE),
                Err(outage) => {
                    let outage = crate::tools::text::printable(&outage.to_string());
                    eprintln!("warning: {outage}. The dry run goes on when Kafka is back.")
                }
            }
        }
        Ok(())
    }

    fn find_shards(
        &mut self,
        cluster: &Cluster,
        kafka: &Kafka,
        arrival: Arrival,
        start: Option<&Start>,
    ) -> Result<(), Fault> {
        for (topic, partitions) in cluster.topics()?.into_iter().filter(|(topic, _)| kafka.covers(topic)) {
            for id in (0..partitions as i32).map(|partition| ShardId::new(&topic, partition)) {
                let (first_offset, end_offset) = cluster.bounds(&topic, id.partition)?;
                let source = Source { cluster: Some(cluster.id()?), partitions, first_offset, end_offset };
                if !self.shards.contains_key(&id) {
                    let start = startup::stated_start(&id, arrival, start, &source)?;
                    self.open(&id, &source, handled_until(cluster, &id, &source, start)?)?;
                }
                let shard = &self.shards[&id];
                startup::check_binding(&id, &shard.state().meta.binding, &source)?;
                crate::engine::intake::renames::check(&self.config, &id, shard.state())?;
                if !shard.is_paused() {
                    startup::check_position(shard.state(), &source)?;
                }
            }
        }
        Ok(())
    }

    /// Says whether every partition has been read to where it ended when the round began.
    fn read_round(&mut self, cluster: &Cluster) -> Result<bool, Failure> {
        let open: Vec<_> =
            self.shards.iter().filter(|(_, it)| !it.is_paused()).map(|(id, _)| id.clone()).collect();
        let mut is_caught_up = true;
        for (id, end) in cluster.offsets_at(&open, None)? {
            let next = self.shards[&id].next_offset();
            let (until, mut failure) = (end.min(next + STRETCH), None);
            let read = cluster.read_records(&id, next..until, |record| {
                failure = self.take(&id, &record).err();
                failure.as_ref().map_or(Ok(()), |why| Err(Fault::outage("go on", why)))
            });
            failure.map_or(read.map_err(Failure::from), Err)?;
            with_others(&mut self.shards, &id, |shard, others| shard.pass(until, others))?;
            is_caught_up &= until == end;
        }
        self.flush()?;
        Ok(is_caught_up)
    }

    /// Sends the batches that no further record is at hand to fill.
    fn flush(&mut self) -> Result<(), Failure> {
        for id in self.shards.keys().cloned().collect::<Vec<_>>() {
            let lines =
                with_others(&mut self.shards, &id, |shard, others| shard.flush(&self.casting, others))?;
            if !lines.is_empty() {
                self.printer.lock().print_more(&lines)?;
            }
        }
        Ok(())
    }

    fn open(&mut self, id: &ShardId, source: &Source, handled_until: Option<i64>) -> Result<(), Fault> {
        let (binding, read) = startup::first_binding(source, Origin::default(), handled_until, wall_ms());
        let store = self.store.beside(id, Forgetting::OnRequest, self.board.as_ref());
        let shard = Shard::open(self.config.clone(), id.clone(), binding, read, store, self.cap.clone())?;
        self.shards.insert(id.clone(), Box::new(shard));
        Ok(())
    }

    fn take(&mut self, id: &ShardId, record: &Record) -> Result<(), Failure> {
        if !self.shards[id].is_paused() {
            let lines =
                with_others(&mut self.shards, id, |shard, others| shard.take(record, &self.casting, others))?;
            self.printer.lock().print(&lines)?;
        }
        Ok(())
    }
}

fn with_others<T>(shards: &mut Shards, id: &ShardId, work: impl FnOnce(&mut Shard, &Shards) -> T) -> T {
    let mut shard = shards.remove(id).expect("it is open");
    let result = work(&mut shard, shards);
    shards.insert(id.clone(), shard);
    result
}
