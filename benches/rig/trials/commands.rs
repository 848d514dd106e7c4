//! The commands that go through many events. Each is timed from its launch to its end, and its result is checked.

use std::time::Instant;

use serde_json::{Value, json};

use super::loaded_topic;
use crate::{
    Result, Site,
    database::Database,
    deployment::{Deployment, Setup},
    kafka::Topic,
    receiver::{Behaviour, Receiver},
    results::{Figure, Figures},
    steady::wait_for_count,
    unique_name,
    workload::{Body, event_id},
};

const CONSENT: [&str; 3] = ["--yes", "--reason", "benchmark"];

/// Each figure is in events a second.
pub fn time(site: &'static Site, events: u64) -> Result<Figures> {
    let topic = loaded_topic(site, 4, events)?;
    let mut stage = Stage { site, deployment: Deployment::new(site, &topic)?, topic, events };
    let seconds = [stage.after_a_run()?.as_slice(), &[stage.decode()?, stage.import()?]].concat();
    let mut figures =
        Figures::from_iter(seconds.into_iter().map(|(figure, took)| (figure, events as f64 / took)));
    figures.insert(Figure::ReplayRate, preview_a_replay(site, events / 20)?);
    Ok(figures)
}

struct Stage {
    site: &'static Site,
    deployment: Deployment,
    topic: Topic,
    events: u64,
}

impl Stage {
    fn after_a_run(&mut self) -> Result<[(Figure, f64); 3]> {
        let (mut receiver, setup) = (Receiver::start(Behaviour::INSTANT)?, Setup::plain(self.site));
        let mut process = self.deployment.start(&receiver.url, setup)?;
        receiver.wait_for(self.events, &mut process)?;
        wait_for_count("receipts", self.events, || Ok(self.deployment.receipts()))?;
        let audit = self.deployment.time("audit", &["--format", "csv"], 3 * self.events)?;
        let verify = self.verify()?;
        process.terminate()?;

        let mut receiver = Receiver::start(Behaviour::INSTANT)?;
        let add_workflow = |config: &mut Value| {
            let mut workflow = config["workflows"]["paid"].clone();
            workflow["steps"][0]["name"] = json!("late");
            config["workflows"]["late"] = workflow;
        };
        let mut process = self.deployment.start_with(&receiver.url, setup, add_workflow)?;
        self.deployment.wait_for_shards(&mut process)?;
        let began = Instant::now();
        self.deployment.time(
            "backfill",
            &[&["--workflow", "late", "--rate", "1000000/s"][..], &CONSENT].concat(),
            1,
        )?;
        receiver.wait_for(self.events, &mut process)?;
        let backfill = began.elapsed().as_secs_f64();
        process.terminate()?;
        receiver.counts()?.check(false)?;
        Ok([(Figure::AuditRate, audit), (Figure::VerifyRate, verify), (Figure::BackfillRate, backfill)])
    }

    /// It fails unless the table and the receipts agree.
    fn verify(&self) -> Result<f64> {
        let (database, table) = (Database::connect(self.site)?, unique_name());
        database.execute(&format!(
            "create table {table} (id uuid primary key, aggregatetype text, aggregateid text, type text, \
             payload jsonb, created_at timestamptz); create index on {table} (created_at)"
        ))?;
        let route = self.topic.name.trim_start_matches("outbox.event.");
        let row = |number: &u64| {
            let event = self.topic.event(*number, Body::Order);
            let (id, key, payload, time) =
                (event_id(*number), event.key(), event.payload(), event.created_at);
            format!("('{id}', '{route}', '{key}', 'OrderPaid', '{payload}', '{time}')")
        };
        for numbers in Vec::from_iter(0..self.events).chunks(5000) {
            let rows = Vec::from_iter(numbers.iter().map(row)).join(",");
            database.execute(&format!("insert into {table} values {rows}"))?;
        }
        let took = self.deployment.time(
            "verify",
            &["--outbox", &database.url, "--table", &table, "--since", "2h"],
            1,
        );
        database.execute(&format!("drop table {table}")).and(took)
    }

    fn decode(&self) -> Result<(Figure, f64)> {
        let line = |number| {
            let event = self.topic.event(number, Body::Order);
            let headers = json!({ "id": event_id(number), "eventType": "OrderPaid" });
            format!(
                "{}\n",
                json!({ "topic": self.topic.name, "key": event.key(), "headers": headers, "value": event.payload() })
            )
        };
        self.deployment.save("records.jsonl", &String::from_iter((0..self.events).map(line)))?;
        Ok((Figure::DecodeRate, self.deployment.time("decode", &["records.jsonl", "--json"], self.events)?))
    }

    /// It reports a line for each partition.
    fn import(&self) -> Result<(Figure, f64)> {
        let ids = (self.events..2 * self.events).map(|number| event_id(number) + "\n");
        self.deployment.save("done.csv", &String::from_iter(ids))?;
        Ok((Figure::ImportRate, self.deployment.time("import", &[&["done.csv"][..], &CONSENT].concat(), 4)?))
    }
}

/// The replay itself goes at its `--rate`, which is at most 1,000 a second. Each event needs a key of its own, or it
/// would wait behind a hold.
fn preview_a_replay(site: &'static Site, events: u64) -> Result<f64> {
    let topic = site.kafka.topic(4)?;
    let mut deployment = Deployment::new(site, &topic)?;
    topic.load(0..events, Body::Order)?;
    let receiver = Receiver::start(Behaviour { ailing: Some((events, 400, 0)), ..Behaviour::INSTANT })?;
    let never_pause = |config: &mut Value| config["workflows"]["paid"]["pause_after"] = json!("never");
    let mut process = deployment.start_with(&receiver.url, Setup::plain(site), never_pause)?;
    wait_for_count("holds", events, || Ok(deployment.metrics([r#"oncebox_operations{state="held"}"#])[0]))?;
    let took = deployment.time("replay", &["--code", "REJECTED", "--json"], events)?;
    process.terminate().map(|()| events as f64 / took)
}
