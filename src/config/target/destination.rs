//! HTTP services that are no step's target: a channel for notices, whose URL is itself a secret, and a
//! schema registry.

use std::time::Duration;

use reqwest::Url;

use super::{
    Auth, Http, Proxies, Retry, Service, Target, Tls, UserLogin,
    http::{read_auth, read_sign},
};
use crate::{
    config::{Secret, error::Mistake, field::Section},
    model::{Code, Problem},
};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Destination {
    url: Secret,
    auth: Option<Auth>,
    signing_secrets: Vec<Secret>,
    tls: Tls,
    proxies: Proxies,
}

impl Destination {
    pub(in crate::config) fn read(section: &Section) -> Result<Self, Mistake> {
        Ok(Self {
            url: Secret::read(&section.required("url")?)?,
            auth: section.optional("auth", read_auth)?,
            signing_secrets: section.optional("sign", read_sign)?.unwrap_or_default(),
            tls: Tls::read(section)?,
            proxies: Proxies::of(section)?,
        })
    }

    /// For the HTTP client. The URL is read anew each time.
    pub fn as_target(&self, name: &str) -> Result<Target, Problem> {
        let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && !UserLogin::is_in(url);
        let url = Url::parse(self.url.reveal()?.trim()).ok().filter(is_usable).ok_or_else(|| {
            let expected =
                "expected an http:// or https:// URL, with any user name and password under `auth`";
            Problem::new(Code::SecretInvalid, format!("{}: {expected}.", self.url.setting()))
        })?;
        let http = Http::at(url, self.auth.clone(), self.tls.clone()).through(&self.proxies);
        let http = http.map_err(|mistake| Problem::new(mistake.code, mistake.message))?;
        Ok(Target::of_no_step(name, TIMEOUT, Http { signing_secrets: self.signing_secrets.clone(), ..http }))
    }
}

impl Target {
    /// A server that is only read from, such as a schema registry, with a target's `auth` and `tls`.
    pub(in crate::config) fn for_reading(
        name: &str,
        section: &Section,
        timeout: Duration,
    ) -> Result<Self, Mistake> {
        Ok(Self::of_no_step(name, timeout, Http::read(section, &Default::default())?))
    }

    fn of_no_step(name: &str, timeout: Duration, http: Http) -> Self {
        Self {
            name: name.to_owned(),
            timeout,
            concurrency: 1,
            rate: None,
            fair_by: None,
            pause_after: None,
            contract: Default::default(),
            rules: Default::default(),
            provider_id: None,
            retry: Retry { attempts: 1, initial: timeout, max: timeout, deadline: timeout },
            service: Service::Http(http),
            steward: Default::default(),
            propagates_trace: false,
            secrets: Default::default(),
            account: None,
        }
    }
}
