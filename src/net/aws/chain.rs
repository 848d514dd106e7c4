//! Credentials and a region, from AWS's standard chain.

use std::time::{Duration, SystemTime};

use aws_config::{
    BehaviorVersion, Region, profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig,
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError},
};
use aws_smithy_runtime_api::client::identity::Identity;
use tracing::{Dispatch, instrument::WithSubscriber};

use super::transport::Transport;
use crate::{
    config::{Aws, is_aws_name},
    model::{Code, Problem, Secrecy, Secrets},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const SEE_MORE: &str = "`aws sts get-caller-identity` in the same environment may say more.";

pub struct Session {
    pub(super) identity: Identity,
    pub(super) region: String,
    pub secrets: Secrets,
}

impl Session {
    /// Reads AWS's files anew each time, so that changed keys are seen.
    pub async fn fetch(aws: &Aws) -> Result<Self, Problem> {
        let transport = Transport::new(aws.proxies.clone());
        let asking = Box::pin(ask_chain(aws, &transport).with_subscriber(Dispatch::none()));
        let answer = tokio::time::timeout(TIMEOUT, asking).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("no source answered within {TIMEOUT:?}.")));
        answer.and_then(|(credentials, region)| Self::new(credentials, region)).map_err(|why| {
            let request = transport.last_failure().map(|it| format!(" Its last request failed: {it}."));
            let message = format!("AWS's credential chain failed: {why}{}", request.unwrap_or_default());
            Problem::new(Code::AwsCredentialsUnavailable, message)
        })
    }

    /// `None` for credentials that do not expire.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.identity.expiration()?.duration_since(SystemTime::now()).unwrap_or_default())
    }

    fn new(credentials: Credentials, region: String) -> Result<Self, String> {
        let sent = [credentials.access_key_id(), credentials.session_token().unwrap_or_default()];
        if !sent.concat().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the key's ID or the session token is not one word of ASCII. Correct it.".to_owned());
        }
        let mut secrets = Secrets::default();
        for secret in [credentials.secret_access_key()].into_iter().chain(credentials.session_token()) {
            secrets.add(Secrecy::Credential, secret);
        }
        let session = Self { identity: credentials.into(), region, secrets };
        if session.time_left().is_some_and(|left| left.is_zero()) {
            return Err("the credentials have expired, by this host's clock. Renew them.".to_owned());
        }
        Ok(session)
    }
}

async fn ask_chain(aws: &Aws, transport: &Transport) -> Result<(Credentials, String), String> {
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(transport.client());
    if let Some(region) = &aws.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(profile) = &aws.profile {
        loader = loader.profile_name(profile);
    }
    let settings = loader.load().await;
    let region = settings.region().filter(|region| is_aws_name(region.as_ref()));
    let region = region.ok_or("it names no valid region. Set `region` under `aws`, or AWS_REGION.")?;
    let credentials = match &aws.profile {
        // The whole chain would prefer the variables' keys to this profile, and the host's role to a mistyped one.
        Some(profile) => {
            let config = ProviderConfig::without_region().with_region(Some(region.clone()));
            let config = config.with_http_client(transport.client());
            let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile);
            provider.build().provide_credentials().await
        }
        None => {
            settings.credentials_provider().expect("the chain is the default").provide_credentials().await
        }
    };
    Ok((credentials.map_err(|error| explain(&error, aws))?, region.to_string()))
}

/// Worded here, since the error's own text can hold a token or a credential process's output.
fn explain(error: &CredentialsError, aws: &Aws) -> String {
    match (error, &aws.profile) {
        (CredentialsError::CredentialsNotLoaded(_), Some(_)) => {
            "the `profile` does not exist or has no credentials. Check it against AWS's files.".to_owned()
        }
        (CredentialsError::CredentialsNotLoaded(_), None) => {
            "no source has credentials. Give the process a role, a profile or the AWS_* variables.".to_owned()
        }
        (CredentialsError::InvalidConfiguration(_), _) => {
            format!("a profile or an AWS_* variable is invalid, or asks for SSO. {SEE_MORE}")
        }
        _ => format!("a credential process, a token's file or an endpoint gave no credentials. {SEE_MORE}"),
    }
}
