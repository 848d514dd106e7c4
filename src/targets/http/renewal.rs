//! When a target's short-lived credential is fetched and renewed. All of the target's calls share one credential,
//! and one fetch at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout_at};

use crate::model::Reply;

/// The least time between two fetches, and the first wait after a failure.
const SPACING: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// An error becomes the reply of each call that needed the credential. That reply has no response, so none
/// of the target's response rules applies to it.
pub type Fetched<T> = Result<T, Box<Reply>>;

/// `T` is the credential, and `R` what it is asked for with.
pub struct Renewer<T, R>(Arc<Mutex<State<T, R>>>);

struct State<T, R> {
    current: Option<Arc<Expiring<T>>>,
    fetch: Option<Shared<Fetch<T>>>,
    last_fetch: Option<Instant>,
    failure: Option<Failure<R>>,
}

type Fetch<T> = BoxFuture<'static, Fetched<Arc<Expiring<T>>>>;

struct Failure<R> {
    reply: Box<Reply>,
    /// The backoff holds only for this request, so a replaced secret is tried at once.
    request: R,
    backoff: Duration,
    until: Instant,
}

pub struct Expiring<T> {
    value: T,
    pub renew_at: Instant,
    pub use_until: Instant,
    has_worked: AtomicBool,
    is_refused: AtomicBool,
}

/// The credential that one call uses.
pub struct Lease<T> {
    credential: Arc<Expiring<T>>,
    /// It was fetched while this call waited.
    is_fresh: bool,
}

impl<T, R> Default for Renewer<T, R> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { current: None, fetch: None, last_fetch: None, failure: None })))
    }
}

impl<T: Send + Sync + 'static, R: Clone + PartialEq + Send + 'static> Renewer<T, R> {
    /// Waits only if there is no usable credential. `None` if there is still none at `by`.
    pub async fn lease<F>(
        &self,
        request: &R,
        by: Instant,
        fetch: impl FnOnce() -> F,
    ) -> Option<Fetched<Lease<T>>>
    where
        F: Future<Output = Fetched<Expiring<T>>> + Send + 'static,
    {
        let fetch = {
            let (mut state, now) = (self.0.lock(), Instant::now());
            let current =
                state.current.clone().filter(|it| now < it.use_until && !it.is_refused.load(Relaxed));
            let failure =
                state.failure.as_ref().filter(|failure| now < failure.until && failure.request == *request);
            let failure = failure.map(|failure| failure.reply_at(now));
            let is_due = current.as_ref().is_none_or(|current| now >= current.renew_at);
            if is_due && failure.is_none() && state.fetch.is_none() {
                let start = state.last_fetch.map_or(now, |last| now.max(last + SPACING));
                let (shared, request, fetch) = (self.0.clone(), request.clone(), fetch());
                let renewal = async move {
                    sleep_until(start.into()).await;
                    let fetched = fetch.await;
                    shared.lock().settle(request, fetched)
                };
                let renewal = renewal.boxed().shared();
                // A task of its own, so that a slow endpoint's answer serves later calls.
                tokio::spawn(renewal.clone());
                (state.fetch, state.last_fetch) = (Some(renewal), Some(start));
            }
            match (current, state.fetch.clone()) {
                (Some(credential), _) => return Some(Ok(Lease { credential, is_fresh: false })),
                (None, Some(fetch)) => fetch,
                (None, None) => {
                    return Some(Err(failure.expect("only a failure keeps a fetch from starting")));
                }
            }
        };
        let fetched = timeout_at(by.into(), fetch).await.ok()?;
        Some(fetched.map(|credential| Lease { credential, is_fresh: true }))
    }
}

impl<T, R> State<T, R> {
    fn settle(&mut self, request: R, fetched: Fetched<Expiring<T>>) -> Fetched<Arc<Expiring<T>>> {
        self.fetch = None;
        let (earlier, now) = (self.failure.take(), Instant::now());
        match fetched {
            Ok(credential) => Ok(self.current.insert(credential.into()).clone()),
            Err(reply) => {
                let backoff = earlier.map_or(SPACING, |earlier| MAX_BACKOFF.min(earlier.backoff * 2));
                let asked = Duration::from_millis(reply.retry_after_ms.unwrap_or(0)).min(MAX_RETRY_AFTER);
                let failure = Failure { reply, request, backoff, until: now + backoff.max(asked) };
                Err(self.failure.insert(failure).reply_at(now))
            }
        }
    }
}

impl<R> Failure<R> {
    /// Says when the next fetch may be, so that calls do not spend their attempts before it.
    fn reply_at(&self, now: Instant) -> Box<Reply> {
        let retry_after_ms = Some((self.until - now).as_millis() as u64 + 1);
        Reply { retry_after_ms, ..*self.reply.clone() }.into()
    }
}

impl<T> Expiring<T> {
    pub fn new(value: T, since: Instant, lifetime: Duration) -> Self {
        let before_expiry =
            |part: u32, most_s| since + lifetime - (lifetime / part).min(Duration::from_secs(most_s));
        Self {
            value,
            renew_at: before_expiry(2, 300),
            use_until: before_expiry(10, 10),
            has_worked: false.into(),
            is_refused: false.into(),
        }
    }
}

impl<T> Lease<T> {
    pub fn value(&self) -> &T {
        &self.credential.value
    }

    /// Notes the target's answer. True if the target refused this credential and a new one may be accepted.
    /// The refusal is marked on this one, so that a late 401 cannot discard a newer one.
    pub fn turned_out_stale(&self, status: u16) -> bool {
        match status {
            200..300 => self.credential.has_worked.store(true, Relaxed),
            401 => self.credential.is_refused.store(true, Relaxed),
            _ => {}
        }
        status == 401 && (!self.is_fresh || self.credential.has_worked.load(Relaxed))
    }
}
