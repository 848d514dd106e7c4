//! The config, the rows of one run, and what they should come to.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::json;

use super::shop::{Effect, Manner};
use crate::{config::Config, model::Record};

pub const TIMEOUT_MS: u64 = 500;
pub const LAG_MS: u64 = 1_000;
const WAIT_MS: u64 = 3_000;

pub fn config(manner: Manner) -> Arc<Config> {
    static PARSED: LazyLock<[Arc<Config>; 4]> = LazyLock::new(|| [0, 1, 2, 3].map(parse));
    PARSED[usize::from(manner.is_keyed) + 2 * usize::from(manner.has_results)].clone()
}

fn parse(bits: u8) -> Arc<Config> {
    let contract = if bits & 1 == 1 { "{ header: Idempotency-Key, window: 24h }" } else { "none" };
    let results = "results: response.json, rules: [{ when: result == 'bad', verdict: rejected }, \
                   { when: result == 'later', verdict: not_executed }]";
    let results = if bits & 2 == 2 { results } else { "" };
    let text = r#"
name: jobs
retention: { window: 20s }
targets:
  shop:
    { type: http, url: "http://shop.invalid", timeout: TIMEOUTms, idempotency: CONTRACT, concurrency: 3,
      retry: { attempts: 30, initial: 100ms, max: 1s } }
  bus: { type: kafka, brokers: bus.invalid, timeout: TIMEOUTms, lag: LAGms, retry: { attempts: 30, max: 1s } }
workflows:
  order:
    match: { type: Order }
    steps:
      - name: reserve
        for_each: event.payload.items
        when: item != 'none'
        target: shop
        request: { path: /reserve, json: { row: "{{ event.payload.row }}", what: "{{ item }}" } }
        outputs: { id: response.json.id }
        on_reject: fail
        compensate: { request: { path: /release, json: { row: "{{ event.payload.row }}", what: "{{ steps.reserve.id }}" } } }
      - name: ship
        target: shop
        request: { path: /ship, json: { row: "{{ event.payload.row }}", what: "{{ steps.reserve.id | join(' ') }}" } }
    on_failure:
      - name: report
        target: bus
        message: { topic: failed, json: { row: "{{ event.payload.row }}", what: "{{ failure.step }} {{ failure.index }}" } }
  remind:
    match: { type: Remind }
    steps:
      - { name: later, wait: WAITms, unless: { type: Paid } }
      - { name: send, target: shop, request: { path: /remind, json: { row: "{{ event.payload.row }}", what: "" } } }
  track:
    match: { type: Track }
    steps:
      - name: track
        target: shop
        request: { path: /track, json: { row: "{{ event.payload.row }}", what: "{{ event.payload.what }}" } }
        on_reject: fail
        batch: { size: 5, wait: 150ms, RESULTS }
"#;
    let numbers = [("TIMEOUT", TIMEOUT_MS), ("LAG", LAG_MS), ("WAIT", WAIT_MS)];
    let text = numbers.iter().fold(text.to_owned(), |text, (name, ms)| text.replace(name, &ms.to_string()));
    let text = text.replace("CONTRACT", contract).replace("RESULTS", results);
    Arc::new(Config::parse(&text, "jobs.yaml".as_ref(), &|_| None).unwrap())
}

pub struct Row {
    pub number: u64,
    pub at_ms: u64,
    key: u32,
    kind: &'static str,
    /// An order's items, or the one thing that is tracked.
    items: Vec<String>,
}

pub fn draw(random: &mut Rng) -> Vec<Row> {
    let (keys, mut at_ms) = (random.u32(1..14), 0);
    let kinds: &[&str] =
        [&["Track"][..], &["Remind", "Paid"], &["Order", "Remind", "Paid", "Track", "Track"]]
            [random.usize(..4).min(2)];
    let row = |number| {
        at_ms += if random.u8(..5) == 0 { random.u64(..WAIT_MS) } else { random.u64(..20) };
        let kind = kinds[random.usize(..kinds.len())];
        let count = if kind == "Order" { random.usize(..5) } else { 1 };
        let item =
            |index| ["bad", "none"].get(random.usize(..9)).map_or(format!("i{index}"), |it| (*it).to_owned());
        Row { number, at_ms, items: (0..count).map(item).collect(), key: random.u32(..keys), kind }
    };
    (0..16).map(row).collect()
}

impl Row {
    pub fn record(&self, offset: i64) -> Record {
        let payload = json!({ "row": self.number, "items": self.items, "what": self.items.first() });
        let headers =
            [("id", format!("00000000-0000-4000-8000-{:012}", self.number)), ("eventType", self.kind.into())];
        Record {
            topic: "orders".into(),
            partition: 0,
            offset,
            timestamp_ms: None,
            key: Some(format!("key-{}", self.key).into()),
            headers: headers.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect(),
            value: Some(payload.to_string().into()),
        }
    }

    /// Its effects, in order. A reminder's may yet be cancelled.
    fn expected(&self) -> Vec<String> {
        let bad = self.items.iter().position(|item| item == "bad");
        let good = self.items[..bad.unwrap_or(self.items.len())].iter().filter(|item| *item != "none");
        let (reserved, ids) =
            (good.clone().map(|item| format!("reserved {item}")), good.map(|item| format!("id-{item}")));
        match (self.kind, bad) {
            ("Order", None) => {
                reserved.chain([format!("shipped {}", ids.collect::<Vec<_>>().join(" "))]).collect()
            }
            ("Order", Some(bad)) => {
                let released = ids.rev().map(|id| format!("released {id}"));
                reserved.chain(released).chain([format!("reported reserve {bad}")]).collect()
            }
            ("Track", None) => vec![format!("tracked {}", self.items[0])],
            ("Remind", _) => vec!["reminded ".to_owned()],
            _ => Vec::new(),
        }
    }
}

/// Adds what it has seen, and returns the first violation.
pub fn judge(rows: &[Row], effects: &[Effect], seen: &mut impl Extend<&'static str>) -> Result<(), String> {
    for row in rows {
        let own: Vec<&Effect> = effects.iter().filter(|effect| effect.row == row.number).collect();
        let (actual, expected): (Vec<_>, _) =
            (own.iter().map(|effect| effect.what.clone()).collect(), row.expected());
        let mut later = rows[row.number as usize + 1..].iter().filter(|later| later.key == row.key);
        let paid = later.clone().find(|later| row.kind == "Remind" && later.kind == "Paid");
        if let Some(paid) = paid {
            if actual.is_empty() {
                seen.extend(["reminder cancelled"]);
                continue;
            }
            if paid.at_ms < row.at_ms + WAIT_MS {
                return Err(format!("row {} was cancelled by row {}, and was sent", row.number, paid.number));
            }
        }
        if actual != expected {
            return Err(format!("row {} came to {actual:?}, not {expected:?}", row.number));
        }
        if row.kind == "Remind" {
            seen.extend(["reminder sent"]);
            if own[0].at_ms < row.at_ms + WAIT_MS {
                return Err(format!("row {} was reminded early", row.number));
            }
        } else if let Some(last) = effects.iter().rposition(|effect| effect.row == row.number)
            && let Some(next) =
                later.find(|later| effects[..last].iter().any(|effect| effect.row == later.number))
        {
            return Err(format!("row {} overtook row {} of its key", next.number, row.number));
        }
        seen.extend(actual.iter().any(|what| what.starts_with("released")).then_some("compensated list"));
    }
    Ok(())
}
