//! A target's connection pools, built again when a file of its TLS or proxy settings changes.

use std::{cell::Cell, error::Error, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use reqwest::{Client, Url};

use crate::{
    config::{EgressProxy, FileStamp, Http, Secret, Target, Tls},
    model::{Code, Problem},
    net::{
        proxy,
        tls::{https_config, install_tls},
    },
};

/// Short, because a server that closes an idle connection looks exactly like a lost reply, and a call
/// without an idempotency key is then held.
const KEYLESS_IDLE: Duration = Duration::from_millis(900);
/// Under the 5 s after which Node.js and Apache close an idle connection.
const IDLE: Duration = Duration::from_secs(4);
const MAX_CONNECT: Duration = Duration::from_secs(5);
/// Each core has pools of its own, unless the target takes so few calls that more connections could hurt it.
const CALLS_PER_CORE: usize = 8;

thread_local! {
    static CORE: Cell<usize> = const { Cell::new(0) };
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// This thread's calls will use that core's connections.
pub fn call_from_core(core: usize) {
    CORE.set(core);
}

pub struct Clients {
    settings: Settings,
    latest: ArcSwap<Built>,
    building: Mutex<()>,
}

struct Built {
    stamps: Vec<FileStamp>,
    by_core: Vec<Arc<Pools>>,
}

pub struct Pools {
    pub keyless: Client,
    /// For calls that may be made again if their reply is lost.
    pub repeatable: Client,
    /// For the OAuth2 endpoint, which another proxy may lead to.
    pub tokens: Client,
}

struct Settings {
    target: String,
    /// `None` if all its URLs are plain HTTP.
    tls: Option<Tls>,
    server: (Url, Option<Arc<EgressProxy>>),
    token_endpoint: Option<(Url, Option<Arc<EgressProxy>>)>,
    connect_timeout: Duration,
    cores: usize,
}

impl Clients {
    pub fn new(target: &Target, http: &Http) -> Result<Self, Problem> {
        let settings = Settings {
            target: target.name.clone(),
            tls: http.uses_tls().then(|| http.tls.clone()),
            server: (http.url.clone(), http.proxy.clone()),
            token_endpoint: http.oauth2().map(|oauth2| (oauth2.token_url.clone(), oauth2.proxy.clone())),
            // Shorter than the total, or a stalled connect could not be told from a lost reply.
            connect_timeout: MAX_CONNECT.min(target.timeout / 2),
            cores: (target.concurrency / CALLS_PER_CORE).clamp(1, cores()),
        };
        let latest = ArcSwap::from_pointee(Built { stamps: settings.stamps(), by_core: settings.build()? });
        Ok(Self { settings, latest, building: Mutex::default() })
    }

    pub fn current(&self) -> Arc<Pools> {
        if self.settings.stamps() != self.latest.load().stamps {
            self.build_again();
        }
        self.latest.load().by_core[CORE.get() % self.settings.cores].clone()
    }

    /// Keeps the old pools while the files are unusable, as they are between the replacement of a
    /// certificate and that of its key.
    fn build_again(&self) {
        let _alone = self.building.lock();
        let (stamps, old) = (self.settings.stamps(), self.latest.load());
        if stamps == old.stamps {
            return;
        }
        let by_core = self.settings.build().unwrap_or_else(|problem| {
            tracing::warn!(
                target = self.settings.target,
                %problem,
                "{}: its TLS or proxy files changed and cannot be used. Calls go on with the earlier ones.",
                Code::TlsNotReloaded
            );
            old.by_core.clone()
        });
        self.latest.store(Arc::new(Built { stamps, by_core }));
    }
}

impl Settings {
    fn stamps(&self) -> Vec<FileStamp> {
        let proxies = self.token_endpoint.iter().chain([&self.server]).flat_map(|(_, proxy)| proxy);
        let logins = proxies.flat_map(|proxy| proxy.secrets()).map(Secret::stamp);
        self.tls.iter().flat_map(Tls::stamps).chain(logins).flatten().collect()
    }

    fn build(&self) -> Result<Vec<Arc<Pools>>, Problem> {
        install_tls();
        let tls = self.tls.as_ref().map(https_config).transpose();
        let tls = tls.map_err(|error| error.for_target(&self.target))?;
        let client = |idle, (url, proxy): &(Url, Option<Arc<EgressProxy>>)| {
            let builder = Client::builder()
                .user_agent("oncebox")
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(self.connect_timeout)
                .pool_idle_timeout(idle);
            let builder = match &tls {
                Some(tls) => builder.tls_backend_preconfigured(tls.clone()),
                // Plain HTTP must work on a host that has no CA certificates.
                None => builder.tls_certs_only([]),
            };
            proxy::through(proxy.as_deref(), url, builder)?.build().map_err(|error| {
                let (target, cause) = (&self.target, error.source().unwrap_or(&error));
                Problem::new(
                    Code::TargetUnusable,
                    format!("targets.{target}: cannot set up its HTTP client: {cause}."),
                )
            })
        };
        let pools = |_| {
            let (keyless, repeatable) = (client(KEYLESS_IDLE, &self.server)?, client(IDLE, &self.server)?);
            let tokens =
                self.token_endpoint.as_ref().map_or(Ok(repeatable.clone()), |it| client(IDLE, it))?;
            Ok(Arc::new(Pools { keyless, repeatable, tokens }))
        };
        (0..self.cores).map(pools).collect()
    }
}
