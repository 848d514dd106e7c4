//! Makes the credential chain's requests, with this program's TLS and proxies.

use std::{error::Error, fmt, sync::Arc, time::Duration};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Client, Url};
use tower::BoxError;

use crate::{
    config::{Proxies, Tls},
    net::{
        proxy,
        tls::{https_config, install_tls},
    },
};

/// For where the chain asks for none of its own.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Transport {
    proxies: Proxies,
    last_failure: Arc<Mutex<Option<String>>>,
    connect_timeout: Duration,
    read_timeout: Duration,
}

impl Transport {
    pub fn new(proxies: Proxies) -> Self {
        Self { proxies, last_failure: Arc::default(), connect_timeout: TIMEOUT, read_timeout: TIMEOUT }
    }

    pub fn client(&self) -> SharedHttpClient {
        let transport = self.clone();
        http_client_fn(move |settings, _| {
            SharedHttpConnector::new(Self {
                connect_timeout: settings.connect_timeout().unwrap_or(TIMEOUT),
                read_timeout: settings.read_timeout().unwrap_or(TIMEOUT),
                ..transport.clone()
            })
        })
    }

    /// How the latest request failed, if it did, in words fit for the journal.
    pub fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().clone()
    }

    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let url = Url::parse(request.uri())?;
        let answer = self.send(&url, &request).await;
        let failure = match &answer {
            Ok(response) => refusal(response),
            Err(error) => Some(format!("cannot be reached ({})", cause(error.as_ref()))),
        };
        *self.last_failure.lock() =
            failure.map(|why| format!("{} {why}", url.origin().ascii_serialization()));
        answer
    }

    async fn send(&self, url: &Url, request: &HttpRequest) -> Result<HttpResponse, BoxError> {
        let mut outgoing = self.client_for(url)?.request(request.method().parse()?, url.clone());
        for (name, value) in request.headers() {
            outgoing = outgoing.header(name, value);
        }
        let body = Bytes::copy_from_slice(request.body().bytes().unwrap_or_default());
        if request.method() != "GET" {
            outgoing = outgoing.body(body);
        }
        let incoming = outgoing.send().await.map_err(reqwest::Error::without_url)?;
        let (status, headers) = (incoming.status().into(), incoming.headers().clone().try_into()?);
        let body = incoming.bytes().await.map_err(reqwest::Error::without_url)?;
        let mut response = HttpResponse::new(status, body.into());
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn client_for(&self, url: &Url) -> Result<Client, BoxError> {
        install_tls();
        let builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.connect_timeout)
            .read_timeout(self.read_timeout);
        // Plain HTTP is for a container's or an instance's own endpoint, where a proxy would get its own host's role.
        if url.scheme() == "http" {
            return Ok(builder.no_proxy().tls_certs_only([]).build()?);
        }
        let proxy = self.proxies.for_url(url).map_err(|mistake| mistake.message)?;
        let builder = builder.tls_backend_preconfigured(https_config(&Tls::default())?);
        Ok(proxy::through(proxy.as_deref(), url, builder)?.build()?)
    }
}

impl HttpConnector for Transport {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = self.clone().exchange(request);
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Transport")
    }
}

/// The status, and STS's code, such as `AccessDenied`. The rest of a body may echo the request.
fn refusal(response: &HttpResponse) -> Option<String> {
    if response.status().is_success() {
        return None;
    }
    let body = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
    let code = code.filter(|(code, _)| code.len() <= 64 && code.bytes().all(|it| it.is_ascii_alphabetic()));
    let code = code.map(|(code, _)| format!(" {code}")).unwrap_or_default();
    Some(format!("answered {}{code}", response.status().as_u16()))
}

fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
