//! What only an HTTP target has.

use std::sync::Arc;

use reqwest::Url;

use super::{EgressProxy, Proxies, Tls, UserLogin};
#[cfg(feature = "aws")]
use crate::config::aws::{Aws, read_aws_name};
use crate::{
    config::{
        Secret,
        error::Mistake,
        field::{Field, Section},
        headers, keys,
    },
    model::{Contract, Request, Secrecy, Secrets},
    render::environment,
};

/// The ID, the time and the signatures of Standard Webhooks.
pub const SIGNATURE_HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];

#[derive(Clone)]
pub struct Http {
    /// Without userinfo, which becomes `auth`. Its path or query may still be a secret.
    pub url: Url,
    pub headers: Vec<Header>,
    pub auth: Option<Auth>,
    /// Empty unless its calls are signed.
    pub signing_secrets: Vec<Secret>,
    pub tls: Tls,
    pub proxy: Option<Arc<EgressProxy>>,
    /// A harmless request whose 2xx shows that the target is back.
    pub probe: Option<Request>,
    /// The values from the environment in its URL and headers.
    pub variables: Secrets,
    /// Whether it has the `slack` preset, under which values in a step's body are escaped for Slack.
    pub is_slack: bool,
}

#[derive(Clone)]
pub struct Header {
    /// In lower case.
    pub name: String,
    pub value: Secret,
    /// `None` for a value that is written in the file under an ordinary name.
    pub secrecy: Option<Secrecy>,
}

#[derive(Clone)]
pub enum Auth {
    Bearer(Secret),
    Basic(UserLogin),
    Header {
        name: String,
        value: Secret,
    },
    OAuth2(Box<OAuth2>),
    #[cfg(feature = "aws")]
    Aws {
        aws: Box<Aws>,
        service: String,
    },
}

/// The client credentials grant.
#[derive(Clone)]
pub struct OAuth2 {
    pub token_url: Url,
    pub proxy: Option<Arc<EgressProxy>>,
    pub client_id: Secret,
    pub client_secret: Secret,
    /// The form's fields, but for the client's own.
    pub form: Vec<(String, String)>,
    pub client_auth: ClientAuth,
}

#[derive(Clone, Copy)]
pub enum ClientAuth {
    Basic,
    Body,
}

impl Http {
    pub(super) fn read(section: &Section, contract: &Contract) -> Result<Self, Mistake> {
        let (url, auth) = read_url_and_auth(section)?;
        let probe = section.optional("probe", read_probe)?;
        let signing_secrets = section.optional("sign", read_sign)?.unwrap_or_default();
        let mut http = Self {
            url,
            headers: Vec::new(),
            auth,
            signing_secrets,
            tls: Tls::read(section)?,
            proxy: None,
            probe,
            variables: read_variables(section)?,
            is_slack: false,
        };
        if let Some(tls) = section.get("tls").filter(|_| !http.uses_tls()) {
            return Err(
                tls.mistake("would go unused, since the `url` is plain HTTP. Use https://, or remove it.")
            );
        }
        if http.auth.as_ref().is_some_and(|auth| http.signs(auth.header())) {
            return Err(section
                .required("auth")?
                .mistake("its header is one that `sign` sets. Name another."));
        }
        if let Some(field) = section.get("headers") {
            for (name, value) in headers::entries(&field, |name| http.owner_of_header(name, contract))? {
                if !value.is_map() && !headers::is_valid_value(&value.text()?) {
                    return Err(
                        value.mistake("a header's value cannot hold a line break or control character.")
                    );
                }
                if !value.is_map() && value.source()?.contains("{{") {
                    return Err(value.mistake(
                        "a target's headers are not templates. Move it to the step's `request.headers`.",
                    ));
                }
                let (is_referenced, value) = (value.is_map(), Secret::read(&value)?);
                let is_named = [Some(name.as_str()), value.variable()]
                    .into_iter()
                    .flatten()
                    .any(headers::names_a_credential);
                let secrecy = match headers::is_credential(&name) || is_referenced && is_named {
                    true => Some(Secrecy::Credential),
                    false => is_referenced.then_some(Secrecy::Secret),
                };
                http.headers.push(Header { name, value, secrecy });
            }
        }
        http.through(&Proxies::of(section)?)
    }

    /// For its own URL, and for where its credentials come from.
    pub(super) fn through(mut self, proxies: &Proxies) -> Result<Self, Mistake> {
        match &mut self.auth {
            Some(Auth::OAuth2(oauth2)) => oauth2.proxy = proxies.for_url(&oauth2.token_url)?,
            #[cfg(feature = "aws")]
            Some(Auth::Aws { aws, .. }) => aws.proxies = proxies.clone(),
            _ => {}
        }
        Ok(Self { proxy: proxies.for_url(&self.url)?, ..self })
    }

    /// A server that needs no more than these.
    pub(super) fn at(url: Url, auth: Option<Auth>, tls: Tls) -> Self {
        let (headers, signing_secrets, probe, variables) = Default::default();
        Self { url, headers, auth, signing_secrets, tls, proxy: None, probe, variables, is_slack: false }
    }

    pub fn oauth2(&self) -> Option<&OAuth2> {
        if let Some(Auth::OAuth2(oauth2)) = &self.auth { Some(oauth2) } else { None }
    }

    pub fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
            || self.oauth2().is_some_and(|oauth2| oauth2.token_url.scheme() == "https")
    }

    fn signs(&self, header: &str) -> bool {
        !self.signing_secrets.is_empty() && SIGNATURE_HEADERS.contains(&header)
    }

    /// Why the target, or one of its steps, cannot have this contract.
    pub(super) fn objection(&self, contract: &Contract) -> Option<&'static str> {
        let header = contract.key_header().map(str::to_ascii_lowercase);
        if matches!(contract, Contract::Transactional { .. }) {
            Some("`transactional` is for a Postgres target.")
        } else if self.auth.as_ref().is_some_and(|auth| Some(auth.header()) == header.as_deref()) {
            Some("its header is the one that `auth` sets. Name another.")
        } else if header.is_some_and(|header| {
            self.signs(&header)
                && (header != SIGNATURE_HEADERS[0] || !matches!(contract, Contract::Key { .. }))
        }) {
            Some("of the headers that `sign` sets, only `webhook-id` holds the key, and not quoted.")
        } else {
            None
        }
    }

    /// The setting that sends this header, so that nothing else may.
    pub(in crate::config) fn owner_of_header(&self, name: &str, contract: &Contract) -> Option<&'static str> {
        if contract.key_header().is_some_and(|header| header.eq_ignore_ascii_case(name)) {
            Some("the target's `idempotency`, and a step's `key` changes its value")
        } else if self.auth.as_ref().is_some_and(|auth| auth.header() == name) {
            Some("the target's `auth`")
        } else if self.signs(name) {
            Some("the target's `sign`")
        } else {
            let is_secret = self.headers.iter().any(|header| header.secrecy.is_some() && header.name == name);
            is_secret.then_some("the target's `headers`")
        }
    }
}

impl OAuth2 {
    /// For a grant that is not an HTTP server's `auth`. `field` is any in the file.
    pub(in crate::config) fn through_top_level(self, field: &Field) -> Result<Box<Self>, Mistake> {
        Ok(Self { proxy: Proxies::of_top_level(field)?.for_url(&self.token_url)?, ..self }.into())
    }
}

impl Auth {
    /// The header that carries it, in lower case.
    pub fn header(&self) -> &str {
        match self {
            Self::Header { name, .. } => name,
            _ => "authorization",
        }
    }
}

pub(in crate::config) fn read_url(field: &Field) -> Result<Url, Mistake> {
    if field.source()?.contains("{{") {
        return Err(field.mistake("a URL is not a template. Put what varies in the step's `request.path`."));
    }
    field.parsed("a URL that starts with http:// or https:// and has no `#`", |text| {
        Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none())
    })
}

fn read_variables(section: &Section) -> Result<Secrets, Mistake> {
    let url = section.required("url")?;
    let mut sources = vec![url.source()?];
    for header in section.optional("headers", Field::entries)?.unwrap_or_default() {
        sources.extend(header.value.source().ok());
    }
    Ok(environment::secrets_in(&sources, url.env))
}

fn read_url_and_auth(section: &Section) -> Result<(Url, Option<Auth>), Mistake> {
    let field = section.required("url")?;
    let mut url = read_url(&field)?;
    let auth = section.optional("auth", read_auth)?;
    match (UserLogin::take_from(&mut url, &field.path), auth) {
        (Some(_), Some(_)) => Err(field.mistake("holds credentials, and so does `auth`. Keep one.")),
        (in_url, stated) => Ok((url, in_url.map(Auth::Basic).or(stated))),
    }
}

pub(super) fn read_auth(field: &Field) -> Result<Auth, Mistake> {
    match field.section(&keys::HTTP_AUTH)?.at_most_one(&keys::HTTP_AUTH.names())? {
        Some(("bearer", token)) => Ok(Auth::Bearer(Secret::read(&token)?)),
        Some(("basic", basic)) => Ok(Auth::Basic(UserLogin::read(&basic.section(&keys::BASIC_AUTH)?)?)),
        Some(("oauth2", oauth2)) => Ok(Auth::OAuth2(read_oauth2(&oauth2)?.into())),
        #[cfg(feature = "aws")]
        Some(("aws", aws)) => {
            let aws = aws.section(&keys::AWS_AUTH)?;
            let service =
                read_aws_name(&aws.required("service")?, "a service's signing name, such as execute-api")?;
            Ok(Auth::Aws { aws: Aws::read(&aws)?.into(), service })
        }
        #[cfg(not(feature = "aws"))]
        Some(("aws", aws)) => Err(aws.needs_aws_feature()),
        Some((_, header)) => {
            let header = header.section(&keys::HEADER_AUTH)?;
            let name = header.required("name")?;
            Ok(Auth::Header {
                name: headers::name(&name.text()?, name.node.at, &name)?,
                value: Secret::read(&header.required("value")?)?,
            })
        }
        None => Err(field.mistake("expected one of: bearer, basic, header, oauth2, aws.")),
    }
}

pub(in crate::config) fn read_token_url(field: &Field) -> Result<Url, Mistake> {
    let url = read_url(field)?;
    if UserLogin::is_in(&url) {
        return Err(field.mistake("holds credentials. Move them to `client_id` and `client_secret`."));
    }
    Ok(url)
}

pub(in crate::config) fn read_oauth2(field: &Field) -> Result<OAuth2, Mistake> {
    let section = field.section(&keys::OAUTH2)?;
    let token_url = read_token_url(&section.required("token_url")?)?;
    let mut form = vec![("grant_type".to_owned(), "client_credentials".to_owned())];
    if let Some(scope) = section.get("scope") {
        let scopes = scope.one_or_more()?.iter().map(Field::text).collect::<Result<Vec<_>, _>>()?;
        form.push(("scope".to_owned(), scopes.join(" ")));
    }
    for param in section.optional("params", Field::entries)?.unwrap_or_default() {
        if ["grant_type", "client_id", "client_secret", "scope"].contains(&param.key) {
            return Err(param.value.mistake_at(param.at, "`oauth2` sets this field itself. Remove it here."));
        }
        form.push((param.key.to_owned(), param.value.text()?));
    }
    let ways = [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];
    Ok(OAuth2 {
        proxy: None,
        token_url,
        client_id: Secret::read(&section.required("client_id")?)?,
        client_secret: Secret::read(&section.required("client_secret")?)?,
        form,
        client_auth: section.value("client_auth", |field| field.choice(&ways))?,
    })
}

pub(super) fn read_sign(field: &Field) -> Result<Vec<Secret>, Mistake> {
    field.section(&keys::SIGN)?.required("secrets")?.one_or_more()?.iter().map(Secret::read).collect()
}

fn read_probe(field: &Field) -> Result<Request, Mistake> {
    let section = field.section(&keys::PROBE)?;
    let methods = ["GET", "HEAD", "OPTIONS"].map(|method| (method, method));
    let path = |field: &Field| {
        field.parsed("a path that starts with `/` and is not a template", |path| {
            (path.starts_with('/') && !path.contains("{{") && !path.contains('#')).then(|| path.to_owned())
        })
    };
    Ok(Request {
        key: String::new(),
        method: section.value("method", |field| field.choice(&methods))?.to_owned(),
        path: section.optional("path", path)?.unwrap_or_default(),
        headers: Vec::new(),
        body: Default::default(),
    })
}
