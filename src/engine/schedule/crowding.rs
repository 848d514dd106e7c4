//! For how long a full window has kept records from being read, while little of it has finished.
//!
//! A full window is the normal state under a backlog, and parking it would only add work. So events are parked to
//! make room only when they are what the shard waits for.

/// Before this, nothing is parked for being slow.
pub const SLOW_MS: u64 = 250;

#[derive(Default)]
pub struct Crowding {
    /// When it began, and how many events had finished by then.
    since: Option<(u64, u64)>,
    /// A look that has found little to park is not repeated at every turn.
    next_look_ms: u64,
    is_look_put_off: bool,
}

impl Crowding {
    /// Nothing waits to be read.
    pub fn end(&mut self) {
        self.since = None;
    }

    /// Notes that a record waits for room. Returns how long it has been crowded, if it is time to look for
    /// events to park.
    pub fn note(&mut self, finished: u64, window_events: usize, now_ms: u64) -> Option<u64> {
        self.since.take_if(|(_, then)| finished - *then > window_events as u64 / 4);
        let (since_ms, _) = *self.since.get_or_insert((now_ms, finished));
        self.is_look_put_off = now_ms < self.next_look_ms;
        (!self.is_look_put_off).then_some(now_ms.saturating_sub(since_ms))
    }

    pub fn looked(&mut self, parked: usize, window_events: usize, now_ms: u64) {
        if parked <= window_events / 16 {
            self.next_look_ms = now_ms + SLOW_MS;
        }
    }

    /// When to look again, though nothing else happens.
    pub fn next_look_ms(&self, longest_ms: u64, now_ms: u64) -> Option<u64> {
        let (since_ms, _) = self.since?;
        let may_find_more = self.is_look_put_off || self.next_look_ms <= since_ms + longest_ms + SLOW_MS;
        Some(self.next_look_ms).filter(|at_ms| may_find_more && *at_ms > now_ms)
    }
}
