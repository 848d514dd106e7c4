//! `proxy`: which HTTP proxy, if any, leads to a URL.

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;

use super::UserLogin;
use crate::{
    config::{
        Secret,
        error::{Mistake, Position},
        field::{Field, Section},
        keys,
    },
    render::environment::Env,
};

const EXPECTED: &str = "an HTTP proxy, such as http://proxy.internal:3128";
/// The first of each list that is set counts.
const HTTPS_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const HTTP_VARIABLES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const BYPASS_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

#[derive(Clone)]
pub struct EgressProxy {
    /// Without userinfo, which becomes `login`.
    pub url: Url,
    pub login: Option<UserLogin>,
}

/// One `proxy` setting. The default leads nowhere through a proxy.
#[derive(Clone, Default)]
pub struct Proxies {
    https: Option<Named>,
    http: Option<Named>,
    /// Separated by commas.
    bypass: String,
}

/// A variable may name a SOCKS proxy for other programs. That is a mistake only once a URL would go through it.
type Named = Result<Arc<EgressProxy>, (Position, String)>;

impl Proxies {
    pub fn for_url(&self, url: &Url) -> Result<Option<Arc<EgressProxy>>, Mistake> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        let used = proxy.clone().filter(|_| !self.is_bypassed(url));
        used.transpose().map_err(|(at, message)| Mistake::new(at, message))
    }

    fn is_bypassed(&self, url: &Url) -> bool {
        // The matcher reads its bypass list only if it has some proxy.
        let matcher = Matcher::builder().all("http://proxy.invalid").no(self.bypass.as_str()).build();
        url.origin().ascii_serialization().parse().is_ok_and(|origin| matcher.intercept(&origin).is_none())
    }

    /// The section's own setting, or else the top level's.
    pub(in crate::config) fn of(section: &Section) -> Result<Self, Mistake> {
        section.get("proxy").map_or_else(|| Self::of_top_level(section.field()), |own| Self::read(&own))
    }

    /// `field` is any in the file.
    pub(in crate::config) fn of_top_level(field: &Field) -> Result<Self, Mistake> {
        Ok(field.top_level()?.optional("proxy", Self::read)?.unwrap_or_default())
    }

    fn read(field: &Field) -> Result<Self, Mistake> {
        let for_all = |proxy: EgressProxy, bypass| {
            let proxy = Some(Ok(Arc::new(proxy)));
            Self { https: proxy.clone(), http: proxy, bypass }
        };
        if !field.is_map() {
            return match field.text()?.as_str() {
                "none" => Ok(Self::default()),
                "env" => Ok(Self::from_environment(field)),
                _ => Ok(for_all(EgressProxy::read(field)?, String::new())),
            };
        }
        let section = field.section(&keys::EGRESS_PROXY)?;
        let mut proxy = EgressProxy::read(&section.required("url")?)?;
        let has_login = section.get("username").or(section.get("password")).is_some();
        if has_login && proxy.login.replace(UserLogin::read(&section)?).is_some() {
            return Err(field.mistake("its `url` holds credentials, and so does `username`. Keep one."));
        }
        let hosts = section.optional("bypass", Field::one_or_more)?.unwrap_or_default();
        Ok(for_all(proxy, hosts.iter().map(read_bypassed).collect::<Result<Vec<_>, _>>()?.join(",")))
    }

    fn from_environment(field: &Field) -> Self {
        let proxy = |variables: &[&'static str]| {
            let (name, value) = first_set(variables, field.env)?;
            // As curl reads them.
            let url = if value.contains("://") { value } else { format!("http://{value}") };
            let Mistake { at, message, .. } =
                field.mistake(format!("the environment variable {name} is not {EXPECTED}."));
            Some(EgressProxy::parse(&url, &field.path).map(Arc::new).ok_or((at, message)))
        };
        let bypass = first_set(&BYPASS_VARIABLES, field.env).map(|(_, hosts)| hosts).unwrap_or_default();
        Self { https: proxy(&HTTPS_VARIABLES), http: proxy(&HTTP_VARIABLES), bypass }
    }
}

impl EgressProxy {
    fn read(field: &Field) -> Result<Self, Mistake> {
        field.parsed(EXPECTED, |text| Self::parse(text, &field.path))
    }

    fn parse(text: &str, setting: &str) -> Option<Self> {
        let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        let mut url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && is_bare(url))?;
        let login = UserLogin::take_from(&mut url, setting);
        Some(Self { url, login })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.login.iter().flat_map(UserLogin::secrets)
    }
}

/// Anything else would match no host, and so send its calls through the proxy unnoticed.
fn read_bypassed(field: &Field) -> Result<String, Mistake> {
    field.parsed("a domain, an IP address or a network, with no scheme or port", |text| {
        let text = text.strip_prefix("*.").unwrap_or(text);
        let (address, bits) = text.split_once('/').unwrap_or((text, "0"));
        let is_address = address.parse::<std::net::IpAddr>().is_ok() && bits.parse::<u8>().is_ok();
        let is_domain = text.chars().all(|next| next.is_ascii_alphanumeric() || "-._".contains(next));
        (is_address || is_domain).then(|| text.to_owned())
    })
}

fn first_set(variables: &[&'static str], env: Env) -> Option<(&'static str, String)> {
    let value = |name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    variables.iter().find_map(|name| Some((*name, value(name)?)))
}

/// What to tell a person, if the environment names a proxy and the file says nothing of one.
pub(in crate::config) fn unused_proxy_note(top: &Section) -> Option<String> {
    fn has_proxy(field: &Field) -> bool {
        field.entries().iter().flatten().any(|entry| entry.key == "proxy" || has_proxy(&entry.value))
    }
    let is_stated = top.get("proxy").is_some()
        || ["targets", "registry", "notices"].iter().filter_map(|key| top.get(key)).any(|it| has_proxy(&it));
    let variables = [HTTPS_VARIABLES, HTTP_VARIABLES].concat();
    let (name, _) = first_set(&variables, top.field().env).filter(|_| !is_stated)?;
    Some(format!(
        "{name} is set, and is not used. To use it, add `proxy: env`. To silence this, add `proxy: none`."
    ))
}
