//! The latest rows of all shards, in order of time, for people.

use std::io::{self, BufWriter, Write};

use crate::{
    admin::audit::{AuditKind, AuditRow},
    tools::text::{or_dash, table},
};

const TABLE_ROWS: usize = 200;
const DETAIL_CHARS: usize = 200;

pub struct Latest {
    rows: Vec<AuditRow>,
    pub most: usize,
    has_earlier: bool,
}

impl Latest {
    pub fn new(most: Option<usize>) -> Self {
        Self { rows: Vec::new(), most: most.unwrap_or(TABLE_ROWS), has_earlier: false }
    }

    pub fn add(&mut self, rows: Vec<AuditRow>) {
        self.rows.extend(rows);
        // Stable, so that a shard's rows of one millisecond keep their order.
        self.rows.sort_by(|a, b| a.at.cmp(&b.at));
        self.has_earlier |= self.rows.drain(..self.rows.len().saturating_sub(self.most)).count() > 0;
    }

    pub fn print(self) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout());
        table(
            &mut out,
            ["TIME", "KIND", "KEY", "STEP", "STATE", "ACTOR", "WHAT"],
            self.rows.into_iter().map(cells),
        )?;
        out.flush()?;
        if self.has_earlier {
            eprintln!("The earlier rows are not shown. Use a filter, raise --limit, or export with --json.");
        }
        Ok(())
    }
}

fn cells(row: AuditRow) -> [String; 7] {
    #[cfg(feature = "guard")]
    let row = with_guard_words(row);
    let state = match (row.from, row.to) {
        (Some(from), Some(to)) if from != to => Some(format!("{from} -> {to}")),
        (from, to) => to.or(from),
    };
    let named = |name: &str, value: Option<String>| value.map(|value| format!("{name} {value}"));
    let words = [
        row.what,
        named(
            "number",
            row.attempt.filter(|_| row.kind == AuditKind::Attempt).map(|number| number.to_string()),
        ),
        named("event", row.event_id.clone().filter(|_| row.kind == AuditKind::Read && row.key.is_some())),
        row.count.map(|count| format!("{count} records")),
        named("status", row.status.map(|status| status.to_string())),
        row.took_ms.map(|ms| format!("{ms} ms")),
        named("provider ID", row.provider_id),
        named("corrects", row.corrects),
        named("corrected by", row.corrected_by),
        named("seconded by", row.second_person),
        row.accepted_risk.filter(|accepted| *accepted).map(|_| "risk accepted".to_owned()),
        row.reason.map(|reason| format!("\"{reason}\"")),
        row.code.map(|code| code.to_string()).or(row.detail),
    ];
    let mut what = Vec::from_iter(words.into_iter().flatten()).join(", ");
    if let Some((end, _)) = what.char_indices().nth(DETAIL_CHARS) {
        what.replace_range(end.., "...");
    }
    [
        row.at,
        serde_json::to_value(row.kind)
            .ok()
            .and_then(|kind| kind.as_str().map(str::to_owned))
            .unwrap_or_default(),
        row.key.or(row.event_id).unwrap_or_else(|| format!("{}-{}", row.topic, row.partition)),
        or_dash(row.workflow.map(|name| row.step.iter().fold(name, |name, step| format!("{name}/{step}")))),
        or_dash(state),
        or_dash(row.actor),
        what,
    ]
}

/// The table has no column for a tool, and shows a detail only where there is no code.
#[cfg(feature = "guard")]
fn with_guard_words(mut row: AuditRow) -> AuditRow {
    if row.kind == AuditKind::Guard {
        let words = [row.what.take(), row.outcome.take(), row.event_type.take(), row.detail.take()];
        row.what = Some(Vec::from_iter(words.into_iter().flatten()).join(", "));
    }
    row
}
