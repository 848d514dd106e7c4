//! A user name with its password, which a URL may hold.

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::config::{Secret, error::Mistake, field::Section};

#[derive(Clone)]
pub struct UserLogin {
    pub username: Secret,
    pub password: Option<Secret>,
}

impl UserLogin {
    pub(super) fn read(section: &Section) -> Result<Self, Mistake> {
        Ok(Self {
            username: Secret::read(&section.required("username")?)?,
            password: section.optional("password", Secret::read)?,
        })
    }

    pub(super) fn is_in(url: &Url) -> bool {
        !url.username().is_empty() || url.password().is_some()
    }

    /// Leaves the URL without it. `setting` is the one that holds the URL.
    pub(super) fn take_from(url: &mut Url, setting: &str) -> Option<Self> {
        if !Self::is_in(url) {
            return None;
        }
        let secret = |text| Secret::text(setting, percent_decode_str(text).decode_utf8_lossy().into_owned());
        let login = Self { username: secret(url.username()), password: url.password().map(secret) };
        url.set_password(None).and(url.set_username("")).expect("a URL with a login has a host");
        Some(login)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        [&self.username].into_iter().chain(&self.password)
    }
}
