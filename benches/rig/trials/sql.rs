//! Rows that are written with an idempotency key in their transaction. The table is the receiver.

use std::{process::Command, time::Instant};

use serde_json::{Value, json};

use super::Shared;
use crate::{
    Result, Site,
    database::Database,
    deployment::{Deployment, Setup},
    process::Process,
    results::{Figure, Figures},
    steady,
    tally::Counts,
    unique_name,
    workload::{Body, KEYS},
};

const CONNECTIONS: u32 = 16;

/// A table of rows and one of keys, which are dropped with it.
struct Tables {
    name: String,
    database: Database,
    made: Instant,
}

impl Tables {
    fn new(site: &Site) -> Result<Self> {
        let (name, database) = (unique_name(), Database::connect(site)?);
        database.execute(&format!(
            "create table {name} (id bigserial primary key, n bigint not null, reference text, total numeric); \
             create table {name}_keys (operation uuid primary key, response text not null, expires_at timestamptz not null); \
             create index on {name}_keys (expires_at)"
        ))?;
        Ok(Self { name, database, made: Instant::now() })
    }

    fn number(&self, expression: &str) -> Result<u64> {
        self.database.number(&format!("select coalesce({expression}, 0) from {}", self.name))
    }

    /// Counting the rows would slow the run, and the last ID is as good while nothing is rolled back.
    fn progress(&self) -> Result<Counts> {
        let rows = self.number("max(id)")?;
        Ok(Counts { seconds: self.made.elapsed().as_secs_f64(), distinct: rows, ..Counts::default() })
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        let _ = self.database.execute(&format!("drop table {0}, {0}_keys", self.name));
    }
}

pub fn drain(site: &'static Site, shared: &mut Shared, rows_at_once: u64) -> Result<Figures> {
    let events = site.options.events / if rows_at_once == 1 { 3 } else { 1 };
    let (topic, tables) = (shared.backlog(site, 4, KEYS, events, Body::Order)?, Tables::new(site)?);
    let edit = |config: &mut Value| {
        let idempotency = json!({ "table": format!("{}_keys", tables.name) });
        config["targets"]["receiver"] = json!({ "type": "postgres", "url": tables.database.url, "concurrency": CONNECTIONS, "idempotency": idempotency });
        let sql = json!({
            "statement": format!("insert into {} (n, reference, total) values ($1, $2, $3)", tables.name),
            "params": ["{{ event.payload.n }}", "{{ event.key }}", "{{ event.payload.total }}"],
        });
        let step = &mut config["workflows"]["paid"]["steps"][0];
        *step = json!({ "name": "record", "target": "receiver", "sql": sql });
        if rows_at_once > 1 {
            step["batch"] = json!({ "size": rows_at_once, "wait": "20ms" });
        }
    };
    let mut deployment = Deployment::new(site, &topic)?;
    let mut process = deployment.start_with("", Setup::plain(site), edit)?;
    let mut figures = steady::measure(&mut process, events, None, || tables.progress())?;
    process.terminate()?;
    figures.remove(&Figure::CallRate);
    match [tables.number("count(*)")?, tables.number("count(distinct n)")?] {
        counts if counts == [events; 2] => Ok(figures),
        [rows, distinct] => Err(format!("{rows} rows for {distinct} of {events} events").into()),
    }
}

/// With prepared statements. Where several rows share a transaction, they share its key too.
pub fn pgbench(site: &'static Site, rows_at_once: u64) -> Result<Figures> {
    let (tables, script) = (Tables::new(site)?, site.options.out.join("pgbench.sql"));
    let name = &tables.name;
    std::fs::write(
        &script,
        format!(
            "begin;\n\
             insert into {name}_keys values (gen_random_uuid(), '{{}}', now() + interval '30 days') on conflict do nothing;\n\
             insert into {name} (n, reference, total) select n, 'order-1', 10.50 from generate_series(1, {rows_at_once}) n;\n\
             commit;\n"
        ),
    )?;
    let mut command = Command::new("pgbench");
    command.args(["--no-vacuum", "--protocol=prepared", "--jobs=2", "--time=600"]);
    command.arg(format!("--client={CONNECTIONS}")).arg("--file").arg(script).arg(&tables.database.url);
    let (mut process, window) = (Process::spawn(&mut command)?, site.options.window as f64);
    let mut figures = steady::measure(&mut process, u64::MAX, Some(window), || tables.progress())?;
    figures.remove(&Figure::CallRate);
    Ok(figures)
}
