//! What only an SMTP target has.

use reqwest::Url;

use super::{Auth, Http, Tls, UserLogin, is_loopback, read_oauth2};
use crate::config::{
    Secret,
    error::Mistake,
    field::{Field, Section},
    keys,
};

#[derive(Clone)]
pub struct Smtp {
    /// In lower case. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub security: SmtpSecurity,
    pub auth: Option<Box<SmtpAuth>>,
    pub tls: Tls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SmtpSecurity {
    /// TLS from the first byte.
    Implicit,
    StartTls,
    StartTlsIfOffered,
    Plain,
}

#[derive(Clone)]
pub struct SmtpAuth {
    pub username: Secret,
    pub proof: SmtpProof,
}

#[derive(Clone)]
pub enum SmtpProof {
    Password(Secret),
    /// An access token from this endpoint.
    OAuth2(Box<Http>),
}

impl Smtp {
    pub(super) fn read(section: &Section) -> Result<Self, Mistake> {
        let field = section.required("url")?;
        let mut url = read_url(&field)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
        let is_implicit = url.scheme() == "smtps";
        let auth =
            match (take_login(&mut url, &field)?, section.optional("auth", |auth| read_auth(auth, section))?)
            {
                (Some(_), Some(_)) => {
                    return Err(field.mistake("holds credentials, and so does `auth`. Keep one."));
                }
                (in_url, stated) => in_url.or(stated).map(Box::new),
            };
        let security = match section.get("starttls") {
            Some(field) if is_implicit => {
                return Err(field.mistake("smtps:// is TLS from the start. Remove this, or use smtp://."));
            }
            Some(field) => field.choice(&[
                ("required", SmtpSecurity::StartTls),
                ("optional", SmtpSecurity::StartTlsIfOffered),
                ("never", SmtpSecurity::Plain),
            ])?,
            None if is_implicit => SmtpSecurity::Implicit,
            None if section.get("tls").is_some() || !is_loopback(&host) => SmtpSecurity::StartTls,
            // Many servers offer AUTH only over TLS.
            None if auth.is_some() => SmtpSecurity::StartTlsIfOffered,
            // A local relay often offers STARTTLS with a certificate that nobody can verify.
            None => SmtpSecurity::Plain,
        };
        if let Some(field) = section.get("tls").filter(|_| security == SmtpSecurity::Plain) {
            return Err(field.mistake("would not be used, since `starttls` is `never`. Remove one."));
        }
        let port = url.port().unwrap_or(if is_implicit { 465 } else { 25 });
        Ok(Self { host, port, security, auth, tls: Tls::read(section)? })
    }

    /// What decides where a call lands. Never a credential.
    pub(super) fn location(&self) -> String {
        format!("smtp://{}:{}", self.host, self.port)
    }
}

fn read_url(field: &Field) -> Result<Url, Mistake> {
    let expected =
        "smtp://HOST:PORT or smtps://HOST:PORT with nothing after it, and any password percent-encoded";
    field.parsed(expected, |text| {
        Url::parse(text).ok().filter(|url| {
            matches!(url.scheme(), "smtp" | "smtps")
                && url.host_str().is_some_and(|host| !host.is_empty() && !host.contains(['%', '{']))
                && matches!((url.path(), url.query(), url.fragment()), ("" | "/", None, None))
        })
    })
}

fn take_login(url: &mut Url, field: &Field) -> Result<Option<SmtpAuth>, Mistake> {
    let has_username = !url.username().is_empty();
    match UserLogin::take_from(url, &field.path) {
        None => Ok(None),
        Some(UserLogin { username, password: Some(password) }) if has_username => {
            Ok(Some(SmtpAuth { username, proof: SmtpProof::Password(password) }))
        }
        Some(_) => Err(field.mistake("needs both a user name and a password, or neither.")),
    }
}

fn read_auth(field: &Field, target: &Section) -> Result<SmtpAuth, Mistake> {
    let section = field.section(&keys::SMTP_AUTH)?;
    let proof = match section.at_most_one(&["password", "oauth2"])? {
        Some(("password", password)) => SmtpProof::Password(Secret::read(&password)?),
        Some((_, oauth2)) => {
            let oauth2 = read_oauth2(&oauth2)?.through_top_level(field)?;
            let url = oauth2.token_url.clone();
            SmtpProof::OAuth2(Http::at(url, Some(Auth::OAuth2(oauth2)), Tls::read(target)?).into())
        }
        None => return Err(field.mistake("needs `password` or `oauth2`.")),
    };
    Ok(SmtpAuth { username: Secret::read(&section.required("username")?)?, proof })
}
