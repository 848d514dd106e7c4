//! A target's AWS credentials.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::{Request, Url};

use super::renewal::{Expiring, Fetched, Lease, Renewer};
use crate::{
    config::Aws,
    model::{Code, Problem, Reply, Secrets, Verdict},
    net::aws::Session,
};

/// Keys that do not expire may still be replaced in their file.
const REREAD_EVERY: Duration = Duration::from_secs(60);
/// How long such keys stay in use while they cannot be read again.
const UNSTATED_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Signers {
    scope: Arc<Scope>,
    renewer: Renewer<Signer, ()>,
}

struct Scope {
    target: String,
    aws: Aws,
    service: String,
    origin: String,
}

pub struct Signer {
    scope: Arc<Scope>,
    session: Session,
}

impl Signers {
    pub fn new(target: &str, aws: &Aws, service: &str, url: &Url) -> Self {
        let origin = url.origin().ascii_serialization();
        let scope =
            Scope { target: target.to_owned(), aws: aws.clone(), service: service.to_owned(), origin };
        Self { scope: scope.into(), renewer: Renewer::default() }
    }

    /// Waits only if there are no usable credentials, and not past `by`.
    pub async fn lease(&self, by: Instant) -> Fetched<Lease<Signer>> {
        let late =
            || Problem::new(Code::AwsCredentialsUnavailable, "AWS's credential chain has not answered yet.");
        let lease = self.renewer.lease(&(), by, || fetch(self.scope.clone())).await;
        lease.unwrap_or_else(|| Err(not_executed(late())))
    }
}

impl Signer {
    pub fn sign(&self, request: &mut Request) -> Result<(), &'static str> {
        self.session.sign(&self.scope.service, &self.scope.origin, request)
    }

    pub fn secrets(&self) -> &Secrets {
        &self.session.secrets
    }
}

async fn fetch(scope: Arc<Scope>) -> Fetched<Expiring<Signer>> {
    let session = Session::fetch(&scope.aws).await.map_err(|problem| {
        tracing::warn!(target = scope.target, "{problem} No call is sent without credentials.");
        not_executed(problem)
    })?;
    let (time_left, now) = (session.time_left(), Instant::now());
    let mut signer = Expiring::new(Signer { scope, session }, now, time_left.unwrap_or(UNSTATED_LIFETIME));
    if time_left.is_none() {
        signer.renew_at = now + REREAD_EVERY;
    }
    Ok(signer)
}

fn not_executed(problem: Problem) -> Box<Reply> {
    Reply::unanswered(Verdict::NotExecuted, problem.to_string()).into()
}
