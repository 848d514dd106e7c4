//! The headers, signer and token request that an HTTP target's secrets give. They are built at the
//! start, and again when a secret's file changes.

use std::sync::Arc;

use arc_swap::ArcSwap;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName};

use super::sign::{SECRET_PREFIX, Signer};
use crate::{
    config::{Auth, FileStamp, Http, OAuth2, Secret, UserLogin},
    model::{
        Code, MIN_SECRET_BYTES, Problem,
        Secrecy::{self, Credential},
        Secrets,
    },
    net::{basic::Basic, oauth::TokenRequest, sensitive_header},
};

/// A value this long in the URL's query is taken for a token.
const MIN_QUERY_TOKEN_BYTES: usize = 16;

pub struct Credentials {
    http: Http,
    latest: ArcSwap<Revealed>,
}

#[derive(Default)]
pub struct Revealed {
    pub headers: HeaderMap,
    pub signer: Signer,
    /// Empty unless the target uses OAuth2.
    pub token_request: TokenRequest,
    pub secrets: Secrets,
    files: Vec<(Secret, FileStamp)>,
}

impl Credentials {
    pub fn new(http: &Http) -> Result<Self, Problem> {
        Ok(Self { latest: ArcSwap::from_pointee(Revealed::new(http)?), http: http.clone() })
    }

    /// Costs one `stat` for each secret in a file, so that no call goes out with a replaced secret.
    pub fn current(&self) -> Result<Arc<Revealed>, Problem> {
        let latest = self.latest.load_full();
        if latest.files.iter().all(|(secret, stamp)| secret.stamp() == Some(*stamp)) {
            return Ok(latest);
        }
        let revealed = Arc::new(Revealed::new(&self.http)?);
        self.latest.store(revealed.clone());
        Ok(revealed)
    }
}

impl Revealed {
    fn new(http: &Http) -> Result<Self, Problem> {
        let mut this = Self { secrets: http.variables.clone(), ..Self::default() };
        for header in &http.headers {
            let value = this.reveal(&header.value)?;
            if let Some(secrecy) = header.secrecy {
                this.note(secrecy, &value);
            }
            this.set(&header.name, &value, &header.value)?;
        }
        http.auth.iter().try_for_each(|auth| this.authenticate(auth))?;
        for secret in &http.signing_secrets {
            let text = this.reveal(secret)?;
            this.signer.add(&text, secret.setting())?;
            for key in text.split_whitespace() {
                this.note(Credential, key.trim_start_matches(SECRET_PREFIX));
            }
        }
        for (_, value) in http.url.query_pairs().filter(|(_, value)| value.len() >= MIN_QUERY_TOKEN_BYTES) {
            this.note(Secrecy::Secret, &value);
        }
        Ok(this)
    }

    fn note(&mut self, secrecy: Secrecy, secret: &str) {
        self.secrets.add(secrecy, secret);
        // In `Token abc123`, the last word alone is the secret.
        if let Some((_, last)) = secret.trim().rsplit_once(char::is_whitespace) {
            self.secrets.add(secrecy, last);
        }
    }

    fn authenticate(&mut self, auth: &Auth) -> Result<(), Problem> {
        let (scheme, token, secret) = match auth {
            Auth::Bearer(token) => ("Bearer ", self.reveal(token)?, token),
            Auth::Header { value, .. } => ("", self.reveal(value)?, value),
            Auth::Basic(login) => return self.set_basic(login),
            Auth::OAuth2(oauth2) => return self.prepare_token_request(oauth2),
            #[cfg(feature = "aws")]
            Auth::Aws { .. } => return Ok(()),
        };
        self.note(Credential, &token);
        self.set(auth.header(), &format!("{scheme}{}", token.trim()), secret)
    }

    fn prepare_token_request(&mut self, oauth2: &OAuth2) -> Result<(), Problem> {
        let (id, secret) = (self.reveal(&oauth2.client_id)?, self.reveal(&oauth2.client_secret)?);
        self.note(Credential, secret.trim());
        let request = TokenRequest::new(oauth2, &id, &secret);
        if let Some(credentials) = &request.basic_credentials {
            self.note(Credential, credentials.encoded());
        }
        self.token_request = request;
        Ok(())
    }

    fn reveal(&mut self, secret: &Secret) -> Result<String, Problem> {
        // Stamped before it is read, so that a change in between is seen next time.
        let stamp = secret.stamp();
        let value = secret.reveal()?;
        self.files.extend(stamp.or_else(|| secret.stamp()).map(|stamp| (secret.clone(), stamp)));
        Ok(value)
    }

    fn set_basic(&mut self, login: &UserLogin) -> Result<(), Problem> {
        let username = self.reveal(&login.username)?;
        let password = login.password.as_ref().map(|it| self.reveal(it)).transpose()?.unwrap_or_default();
        // Stripe and others put the key in the user name, with no password or a placeholder.
        if password.len() < MIN_SECRET_BYTES {
            self.note(Credential, &username);
        }
        self.note(Credential, &password);
        let basic = Basic::new(&username, &password);
        self.note(Credential, basic.encoded());
        self.headers.insert(AUTHORIZATION, basic.header());
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str, secret: &Secret) -> Result<(), Problem> {
        let (Ok(name), Some(value)) = (HeaderName::try_from(name), sensitive_header(value)) else {
            let message = format!(
                "{}: it holds a line break or control character, which a header cannot carry. Keep only the secret, on one line.",
                secret.setting()
            );
            return Err(Problem::new(Code::SecretInvalid, message));
        };
        self.headers.insert(name, value);
        Ok(())
    }
}
