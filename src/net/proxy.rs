//! Reaching a server through an HTTP proxy. It is always by a CONNECT tunnel, so the proxy cannot resend a request,
//! and a refusal comes before anything is sent.
//!
//! reqwest tunnels only HTTPS. A plain request is therefore addressed to the proxy, with the server's `Host`, and each
//! new connection is made a tunnel before the client gets it.

use std::{error::Error, future::ready, io};

use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use reqwest::{
    ClientBuilder, Url,
    header::{HOST, HeaderMap, HeaderValue},
};
use tower::{BoxError, ServiceExt, layer::layer_fn, service_fn};

use super::basic::Basic;
use crate::{
    config::{EgressProxy, Secret, UserLogin},
    model::{Code, Problem},
};

/// Makes a client that is only for the server of `url`. Its requests must go to [`address`]. It reads the proxy's
/// credentials now.
pub fn through(
    proxy: Option<&EgressProxy>,
    url: &Url,
    builder: ClientBuilder,
) -> Result<ClientBuilder, Problem> {
    let builder = builder.no_proxy();
    let Some(proxy) = proxy else { return Ok(builder) };
    let login = proxy.login.as_ref().map(authorization).transpose()?;
    if url.scheme() == "https" {
        let all = reqwest::Proxy::all(proxy.url.clone()).expect("it is an HTTP URL");
        return Ok(builder.proxy(login.into_iter().fold(all, reqwest::Proxy::custom_http_auth)));
    }
    let origin = url.origin().ascii_serialization();
    let server: Uri = origin.parse().map_err(|_| {
        let why = "has a character that HTTP does not allow in a host. Nothing was sent. Correct the URL";
        Problem::new(Code::TargetUnusable, format!("{origin} {why}."))
    })?;
    let host = server.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    let tunnels = layer_fn(move |connector| {
        let (server, login) = (server.clone(), login.clone());
        service_fn(move |proxy| {
            let (connecting, server, login) =
                (ServiceExt::oneshot(Clone::clone(&connector), proxy), server.clone(), login.clone());
            async move { tunnel(connecting.await?, server, login).await }
        })
    });
    Ok(builder.default_headers(HeaderMap::from_iter(host.map(|host| (HOST, host)))).connector_layer(tunnels))
}

/// Where a client that [`through`] has made must send a request for `url`.
pub fn address(proxy: Option<&EgressProxy>, url: &Url) -> Url {
    let Some(proxy) = proxy.filter(|_| url.scheme() == "http") else { return url.clone() };
    let mut address = proxy.url.clone();
    address.set_path(url.path());
    address.set_query(url.query());
    address
}

/// In words fit for the journal, if this cause of a failure to connect is the proxy's answer. hyper does not export
/// the type.
pub fn refusal(cause: &(dyn Error + 'static)) -> Option<&'static str> {
    match cause.to_string().strip_prefix("tunnel error: ")? {
        "proxy authorization required" => Some("the proxy wants other credentials"),
        "failed to create underlying connection" => None,
        _ => Some("the proxy refused the tunnel"),
    }
}

async fn tunnel<C>(connection: C, server: Uri, login: Option<HeaderValue>) -> Result<C, BoxError>
where
    C: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
{
    let mut connection = Some(connection);
    let connected =
        service_fn(move |_| ready(connection.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
    let tunnel = login.into_iter().fold(Tunnel::new(Uri::default(), connected), Tunnel::with_auth);
    Ok(tunnel.oneshot(server).await?)
}

fn authorization(login: &UserLogin) -> Result<HeaderValue, Problem> {
    let password = login.password.as_ref().map(Secret::reveal).transpose()?.unwrap_or_default();
    Ok(Basic::new(login.username.reveal()?, password).header())
}
