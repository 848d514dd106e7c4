//! `kafka.tls` and `kafka.sasl`, and the librdkafka properties that say the same.

use super::{
    ClientAuth, OAuth2, Secret, Tls,
    error::Mistake,
    field::{Field, Section},
    keys,
    target::{read_oauth2, read_pem, read_token_url},
};

const OAUTHBEARER: &str = "OAUTHBEARER";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTHBEARER];
/// Each `security.protocol`, with whether it uses TLS and whether it uses SASL.
const PROTOCOLS: [(&str, (bool, bool)); 4] = [
    ("plaintext", (false, false)),
    ("ssl", (true, false)),
    ("sasl_plaintext", (false, true)),
    ("sasl_ssl", (true, true)),
];
/// Under `sasl.oauthbearer.`. The rest are for other grants.
const OIDC_PROPERTIES: [&str; 11] = [
    "method",
    "grant.type",
    "token.endpoint.url",
    "client.id",
    "client.secret",
    "client.credentials.client.id",
    "client.credentials.client.secret",
    "scope",
    "extensions",
    "config",
    "sub.claim.name",
];

#[derive(Clone)]
pub struct Security {
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// Only `kafka.properties` has it, so errors name those.
    pub is_in_properties: bool,
}

#[derive(Clone)]
pub struct Sasl {
    pub mechanism: &'static str,
    pub login: Login,
    /// Sent with a token.
    pub extensions: Vec<(String, String)>,
}

#[derive(Clone)]
pub enum Login {
    Password {
        username: Secret,
        password: Secret,
    },
    Token(Secret),
    /// `ca` is for the token endpoint.
    OAuth2 {
        grant: Box<OAuth2>,
        ca: Option<Secret>,
    },
    #[cfg(feature = "aws")]
    Aws(super::Aws),
}

impl Login {
    pub(super) fn may_use_proxy(&self) -> bool {
        !matches!(self, Self::Password { .. } | Self::Token(_))
    }
}

impl Security {
    /// As `security.protocol`.
    pub fn protocol(&self) -> &'static str {
        let own = (self.tls.is_some(), self.sasl.is_some());
        PROTOCOLS.iter().find(|(_, has)| *has == own).expect("all four are listed").0
    }

    pub fn secrets(&self) -> Vec<&Secret> {
        let identity = self.tls.iter().flat_map(|tls| &tls.identity).flat_map(|(chain, key)| [chain, key]);
        let login = match self.sasl.as_ref().map(|sasl| &sasl.login) {
            None => Vec::new(),
            #[cfg(feature = "aws")]
            Some(Login::Aws(_)) => Vec::new(),
            Some(Login::Password { username, password }) => vec![username, password],
            Some(Login::Token(token)) => vec![token],
            Some(Login::OAuth2 { grant, ca }) => {
                [&grant.client_id, &grant.client_secret].into_iter().chain(ca).collect()
            }
        };
        self.tls.iter().flat_map(|tls| &tls.ca).chain(identity).chain(login).collect()
    }

    pub(super) fn read(kafka: &Section) -> Result<Self, Mistake> {
        let properties = Properties::of(kafka)?;
        let stated_tls = kafka.optional("tls", |tls| match tls.is_map() {
            true => Tls::read(kafka).map(Some),
            false => tls.boolean().map(|on| on.then(Tls::default)),
        })?;
        let stated_sasl = kafka.optional("sasl", read_sasl)?;
        let is_in_properties = stated_tls.is_none() && stated_sasl.is_none();
        let (has_tls, has_sasl) = match properties.get("security.protocol") {
            Some(protocol) => {
                let (tls, sasl) = protocol.choice(&PROTOCOLS)?;
                if stated_tls.as_ref().is_some_and(|stated| stated.is_some() != tls)
                    || stated_sasl.is_some() && !sasl
                {
                    return Err(protocol.mistake("contradicts `kafka.tls` or `kafka.sasl`. Remove it."));
                }
                (tls, sasl)
            }
            // A password goes in the clear only where the config says so.
            None => (
                stated_tls.as_ref().map_or(stated_sasl.is_some(), Option::is_some),
                stated_sasl.is_some() || stated_tls.is_some() && properties.mechanism().is_some(),
            ),
        };
        let tls = has_tls.then(|| stated_tls.flatten().unwrap_or_default());
        let has = |part: fn(&Tls) -> bool| tls.as_ref().is_some_and(part);
        for (is_stated, setting, prefixes) in [
            (has(|tls| tls.ca.is_some()), "tls.ca", &["ssl.ca."][..]),
            (
                has(|tls| tls.identity.is_some()),
                "tls.cert",
                &["ssl.certificate.", "ssl.key.location", "ssl.key.pem"],
            ),
            (stated_sasl.is_some(), "sasl", &["sasl.", "https.ca."]),
        ] {
            let mut twice = properties
                .all
                .iter()
                .filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
            if let Some((_, field)) = twice.next().filter(|_| is_stated) {
                return Err(
                    field.mistake(format!("cannot be used together with `kafka.{setting}`. Keep one."))
                );
            }
        }
        let sasl = match stated_sasl {
            None if has_sasl => Some(properties.sasl(&kafka.required("properties")?)?),
            stated => stated,
        };
        Ok(Self { tls, sasl, is_in_properties: is_in_properties && (has_tls || has_sasl) })
    }
}

fn read_mechanism(field: &Field) -> Result<&'static str, Mistake> {
    field.choice(&MECHANISMS.map(|name| (name, name)))
}

fn read_sasl(field: &Field) -> Result<Sasl, Mistake> {
    let sasl = field.section(&keys::SASL)?;
    let login = match sasl.at_most_one(&["password", "oauth2", "token", "aws"])? {
        Some(("password", password)) => Login::Password {
            username: Secret::read(&sasl.required("username")?)?,
            password: Secret::read(&password)?,
        },
        Some(("oauth2", grant)) => Login::OAuth2 {
            grant: read_oauth2(&grant)?.through_top_level(field)?,
            ca: sasl.optional("oauth2_ca", read_pem)?,
        },
        #[cfg(feature = "aws")]
        Some(("aws", aws)) => Login::Aws(super::Aws::read(&aws.section(&keys::AWS_LOGIN)?)?),
        #[cfg(not(feature = "aws"))]
        Some(("aws", aws)) => return Err(aws.needs_aws_feature()),
        Some((_, token)) => Login::Token(Secret::read(&token)?),
        None => {
            return Err(field.mistake("expected `username` and `password`, or `oauth2`, `token` or `aws`."));
        }
    };
    let (stated, unused) = match login {
        Login::Password { .. } => (Some(sasl.required("mechanism")?), ["extensions", "oauth2_ca"].as_slice()),
        Login::Token(_) => (sasl.get("mechanism"), ["username", "oauth2_ca"].as_slice()),
        Login::OAuth2 { .. } => (sasl.get("mechanism"), ["username"].as_slice()),
        #[cfg(feature = "aws")]
        Login::Aws(_) => (sasl.get("mechanism"), ["username", "oauth2_ca", "extensions"].as_slice()),
    };
    let mechanism = stated.as_ref().map_or(Ok(OAUTHBEARER), read_mechanism)?;
    if (mechanism == OAUTHBEARER) == matches!(login, Login::Password { .. }) {
        return Err(field.mistake(
            "OAUTHBEARER takes `oauth2`, `token` or `aws`, and the other mechanisms a `password`.",
        ));
    }
    if let Some(unused) = unused.iter().find_map(|key| sasl.get(key)) {
        return Err(unused.mistake("has no use with this kind of login. Remove it."));
    }
    let mut extensions = Vec::new();
    for entry in sasl.optional("extensions", Field::entries)?.unwrap_or_default() {
        extensions.push(extension(entry.key, &entry.value.text()?, &entry.value)?);
    }
    Ok(Sasl { mechanism, login, extensions })
}

/// As RFC 7628 has them.
fn extension(name: &str, value: &str, field: &Field) -> Result<(String, String), Mistake> {
    let is_name = !["", "auth"].contains(&name) && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    match is_name && !value.is_empty() && value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        true => Ok((name.to_owned(), value.to_owned())),
        false => {
            Err(field.mistake("an extension has a name of letters only, and a value of printable ASCII."))
        }
    }
}

struct Properties<'a> {
    all: Vec<(&'a str, Field<'a>)>,
}

impl<'a> Properties<'a> {
    fn of(kafka: &Section<'a>) -> Result<Self, Mistake> {
        let entries = kafka.optional("properties", Field::entries)?.unwrap_or_default();
        Ok(Self { all: entries.into_iter().map(|entry| (entry.key, entry.value)).collect() })
    }

    fn get(&self, name: &str) -> Option<&Field<'a>> {
        self.all.iter().find(|(key, _)| *key == name).map(|(_, field)| field)
    }

    fn mechanism(&self) -> Option<&Field<'a>> {
        self.get("sasl.mechanism").or(self.get("sasl.mechanisms"))
    }

    fn sasl(&self, whole: &Field) -> Result<Sasl, Mistake> {
        let missing = |name: &str| whole.mistake(format!("`{name}` is missing."));
        let required = |name: &str| self.get(name).ok_or_else(|| missing(name));
        let mechanism = read_mechanism(self.mechanism().ok_or_else(|| missing("sasl.mechanism"))?)?;
        if mechanism != OAUTHBEARER {
            let (username, password) = (required("sasl.username")?, required("sasl.password")?);
            let login =
                Login::Password { username: Secret::read(username)?, password: Secret::read(password)? };
            return Ok(Sasl { mechanism, login, extensions: Vec::new() });
        }
        let oidc = |name: &str| self.get(&format!("sasl.oauthbearer.{name}"));
        let is_for_another_grant = |key: &str| {
            key.strip_prefix("sasl.oauthbearer.").is_some_and(|name| !OIDC_PROPERTIES.contains(&name))
        };
        if let Some((_, field)) = self.all.iter().find(|(key, _)| is_for_another_grant(key)) {
            return Err(
                field.mistake("is not supported. Use the client credentials grant, or `kafka.sasl.token`.")
            );
        }
        required("sasl.oauthbearer.method")?.choice(&[("oidc", ())])?;
        oidc("grant.type").map(|grant| grant.choice(&[("client_credentials", ())])).transpose()?;
        let client = |part: &str| match oidc(&format!("client.credentials.client.{part}")) {
            Some(field) => Secret::read(field),
            None => Secret::read(required(&format!("sasl.oauthbearer.client.{part}"))?),
        };
        let mut form = vec![("grant_type".to_owned(), "client_credentials".to_owned())];
        form.extend(oidc("scope").map(Field::text).transpose()?.map(|scope| ("scope".to_owned(), scope)));
        let endpoint = required("sasl.oauthbearer.token.endpoint.url")?;
        let grant = OAuth2 {
            token_url: read_token_url(endpoint)?,
            proxy: None,
            client_id: client("id")?,
            client_secret: client("secret")?,
            form,
            client_auth: ClientAuth::Basic,
        };
        let mut extensions = Vec::new();
        if let Some(field) = oidc("extensions") {
            for pair in field.text()?.split(',') {
                let (name, value) = pair.split_once('=').unwrap_or_default();
                extensions.push(extension(name.trim(), value.trim(), field)?);
            }
        }
        let ca =
            self.get("https.ca.location").filter(|field| field.source().is_ok_and(|path| path != "probe"));
        let ca = ca.or(self.get("https.ca.pem")).map(read_pem).transpose()?;
        Ok(Sasl {
            mechanism,
            login: Login::OAuth2 { grant: grant.through_top_level(endpoint)?, ca },
            extensions,
        })
    }
}
