//! Who may use `/v1`: whoever has `api.token`, or with none set, programs on this host.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, header, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::{Desk, refuse};
use crate::model::Problem;

pub async fn guard(
    State(desk): State<Arc<Desk>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let token = desk.node.site.config.api.token.as_ref().map(|token| token.reveal());
    let unreadable = |_| Problem::new("UNAVAILABLE", "the instance cannot read its `api.token`");
    match token
        .transpose()
        .map_err(unreadable)
        .and_then(|token| check(token.as_deref(), peer.ip(), request.headers()))
    {
        Ok(()) => next.run(request).await,
        Err(problem) => refuse(&problem),
    }
}

fn check(token: Option<&str>, peer: IpAddr, headers: &HeaderMap) -> Result<(), Problem> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(token) = token {
        // Hashes compare in constant time.
        let given = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let right =
            given.is_some_and(|given| blake3::hash(given.as_bytes()) == blake3::hash(token.as_bytes()));
        return right.then_some(()).ok_or_else(|| {
            Problem::new("TOKEN_REQUIRED", "send `api.token` as a bearer token. Nothing was changed.")
        });
    }
    // A web page can reach loopback through the operator's browser: directly, or by a name of its own.
    let host = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let by_address = host.is_some_and(|host| {
        host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    });
    let local = peer.to_canonical().is_loopback() && by_address && !headers.contains_key(header::ORIGIN);
    local.then_some(()).ok_or_else(|| {
        Problem::new("FORBIDDEN", "without `api.token`, only programs on the instance's own host may ask. Set the same token on every instance.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_or_a_local_program_gets_in() {
        let (local, remote) = ("127.0.0.1", "192.0.2.1");
        for (story, token, peer, headers, refusal) in [
            ("local program", None, local, vec![("host", "127.0.0.1:8686")], None),
            ("local, by IPv6", None, "::1", vec![("host", "[::1]:8686")], None),
            ("another host", None, remote, vec![("host", "127.0.0.1:8686")], Some("FORBIDDEN")),
            (
                "a page",
                None,
                local,
                vec![("host", "localhost:8686"), ("origin", "https://example.com")],
                Some("FORBIDDEN"),
            ),
            ("a page's own name", None, local, vec![("host", "example.com:8686")], Some("FORBIDDEN")),
            ("the token", Some("t"), remote, vec![("authorization", "Bearer t")], None),
            ("another token", Some("t"), local, vec![("authorization", "Bearer u")], Some("TOKEN_REQUIRED")),
            ("no token, though local", Some("t"), local, vec![("host", "localhost")], Some("TOKEN_REQUIRED")),
        ] {
            let headers = headers
                .into_iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let code = check(token, peer.parse().unwrap(), &headers).err().map(|problem| problem.code);
            assert_eq!(code.as_deref(), refusal, "{story}");
        }
    }
}
