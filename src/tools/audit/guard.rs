//! `oncebox audit --guard`: the decisions about agents, which are in the guard's state and in no journal.

use std::path::PathBuf;

use super::Query;
use crate::{
    admin::{
        audit::{AuditKind, AuditRow, MAX_ROWS, Trail},
        selector::moment,
    },
    guard::{
        Store,
        audit::{Cursor, Reader},
    },
    model::{Code, Problem},
    tools::{Failure, text::warn_of},
};

pub struct GuardQuery {
    /// Either of the other fields implies it.
    pub is_asked_for: bool,
    pub state_dir: Option<PathBuf>,
    /// Only this conversation.
    pub session: Option<String>,
}

impl Query {
    /// The guard's store, if its rows are asked for or there is no deployment to ask.
    pub(super) fn guard_store(&self) -> Result<Option<Store>, Failure> {
        let GuardQuery { is_asked_for, state_dir, session } = &self.guard;
        let (store, kinds) =
            (Store::at(state_dir.as_deref()), self.filter.kind.as_deref().unwrap_or_default());
        if !(*is_asked_for
            || state_dir.is_some()
            || session.is_some()
            || kinds.split(',').any(|kind| kind.trim() == "guard"))
        {
            return Ok(store
                .ok()
                .filter(|store| kinds.is_empty() && self.locator.is_nowhere() && store.dir.exists()));
        }
        let store = store?;
        if !matches!(kinds.trim(), "" | "guard") {
            return Err(Problem::new(
                Code::BadRequest,
                "the guard's rows are all of the kind `guard`, and are read apart from others.",
            )
            .into());
        }
        if !store.dir.exists() {
            eprintln!("warning: there is no {}. Give the hook's --state-dir.", store.dir.display());
        }
        Ok(Some(store))
    }

    pub(super) fn guard_pages(
        &self,
        store: &Store,
        cursor: Option<&str>,
        mut left: usize,
        mut each: impl FnMut(Trail) -> Result<(), Failure>,
    ) -> Result<Vec<String>, Failure> {
        let time = |text: &Option<String>| text.as_deref().map(|fixed| moment(fixed, 0)).transpose();
        let (since_ms, until_ms) = (
            time(&self.filter.period.since)?.unwrap_or(i64::MIN),
            time(&self.filter.period.until)?.unwrap_or(i64::MAX),
        );
        if since_ms > until_ms {
            return Err(Problem::new(Code::BadRequest, "`since` is later than `until`").into());
        }
        let among = |wanted: &Option<String>, columns: &[&Option<String>]| {
            wanted.is_none() || columns.contains(&wanted)
        };
        let wanted = |at_ms: i64, row: &AuditRow| {
            at_ms >= since_ms
                && among(&self.guard.session, &[&row.event_id])
                && among(&self.filter.key, &[&row.key, &row.event_id])
                && among(&self.filter.actor, &[&row.actor])
                && among(&self.filter.workflow, &[&row.workflow])
        };
        let mut reader = Reader::new(store, Cursor::parse(cursor.unwrap_or_default())?, until_ms)?;
        loop {
            let mut page = Trail::default();
            page.rows = reader.page(left.min(MAX_ROWS), wanted);
            page.cursor = reader.cursor.text();
            let gaps = page.rows.iter().filter(|row| row.kind == AuditKind::Gap);
            warn_of(&Vec::from_iter(gaps.filter_map(|row| row.detail.clone())));
            let count = page.rows.len();
            left -= count;
            each(page)?;
            if count < MAX_ROWS || left == 0 {
                return Ok(reader.unreachable);
            }
        }
    }
}
