//! The kinds of `auth` whose credential is fetched while the target runs, and added to each copy of a request.

use std::time::Instant;

use reqwest::{Client, Request, header::AUTHORIZATION};

#[cfg(feature = "aws")]
use super::aws;
use super::{oauth, renewal::Fetched};
use crate::{
    config::{Auth, Http, Target},
    model::Secrets,
    net::oauth::TokenRequest,
};

pub enum Issuer {
    OAuth2(oauth::Tokens),
    #[cfg(feature = "aws")]
    Aws(aws::Signers),
}

pub enum Issued {
    Token(oauth::Lease),
    #[cfg(feature = "aws")]
    Signer(super::renewal::Lease<aws::Signer>),
}

impl Issuer {
    pub fn of(target: &Target, http: &Http) -> Option<Self> {
        match http.auth.as_ref()? {
            Auth::OAuth2(oauth2) => Some(Self::OAuth2(oauth::Tokens::new(target, oauth2, target.timeout))),
            #[cfg(feature = "aws")]
            Auth::Aws { aws, service } => {
                Some(Self::Aws(aws::Signers::new(&target.name, aws, service, &http.url)))
            }
            Auth::Bearer(_) | Auth::Basic(_) | Auth::Header { .. } => None,
        }
    }

    /// `client` and `request` are for OAuth2's token endpoint.
    pub async fn lease(&self, client: &Client, request: &TokenRequest, by: Instant) -> Fetched<Issued> {
        match self {
            Self::OAuth2(tokens) => tokens.lease(client, request, by).await.map(Issued::Token),
            #[cfg(feature = "aws")]
            Self::Aws(signers) => signers.lease(by).await.map(Issued::Signer),
        }
    }
}

impl Issued {
    /// The request must be complete, since a signature covers all of it.
    pub fn authorise(&self, request: &mut Request) -> Result<(), &'static str> {
        match self {
            Self::Token(token) => drop(request.headers_mut().insert(AUTHORIZATION, token.header())),
            #[cfg(feature = "aws")]
            Self::Signer(signer) => signer.value().sign(request)?,
        }
        Ok(())
    }

    pub fn secrets(&self) -> &Secrets {
        match self {
            Self::Token(token) => token.secrets(),
            #[cfg(feature = "aws")]
            Self::Signer(signer) => signer.value().secrets(),
        }
    }

    /// Notes the target's answer. True if it refused a token that a new one may replace.
    pub fn turned_out_stale(&self, status: u16) -> bool {
        matches!(self, Self::Token(token) if token.turned_out_stale(status))
    }
}
