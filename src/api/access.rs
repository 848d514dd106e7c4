//! Lets a request through to its route, with its caller; or refuses it before its body is read.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, HeaderValue, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    Desk,
    identity::{Identity, identify, text, token_required},
    peers::{self, CALLER_HEADER, INSTANCE_HEADER, SCOPE_HEADER},
    refuse,
};
use crate::{
    config::Role,
    model::Problem,
    runtime::desk::{Caller, bad_request},
};

/// Whom a route is for.
#[derive(Clone, Copy)]
pub struct Rule {
    /// `None` is any role.
    pub needs: Option<Role>,
    /// It keeps a caller to its workflows. Otherwise a caller that is limited to some is refused.
    pub honours_workflows: bool,
    /// The instance that calls it has checked a sender's request or a provider's signature.
    pub instances_only: bool,
}

#[derive(Clone)]
pub struct Admitted {
    pub caller: Caller,
    /// Another instance asks, about this one's own shards.
    pub is_forwarded: bool,
}

pub async fn guard(
    State((desk, rule)): State<(Arc<Desk>, Rule)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    match admit(&desk, rule, peer.ip(), request.headers()).await {
        Ok(admitted) => {
            request.extensions_mut().insert(admitted);
            next.run(request).await
        }
        Err(problem) if problem.code == "TOKEN_REQUIRED" => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], refuse(&problem)).into_response()
        }
        Err(problem) => refuse(&problem),
    }
}

async fn admit(desk: &Desk, rule: Rule, peer: IpAddr, headers: &HeaderMap) -> Result<Admitted, Problem> {
    let config = desk.node.site.current_config();
    let (api, is_forwarded) = (&config.api, headers.contains_key(SCOPE_HEADER));
    // Instances that have an `api.token` know each other by it.
    let by_membership = is_forwarded && api.is_guarded() && api.token.is_none();
    let identity = match text(headers, INSTANCE_HEADER).filter(|_| by_membership) {
        Some(secret) if desk.is_member(secret).await? => Identity::Unnamed,
        Some(_) => return Err(token_required()),
        None => identify(api, peer, headers)?,
    };
    let scope = text(headers, SCOPE_HEADER).map(peers::deployment_in);
    if is_forwarded && scope != Some(config.name.as_str()) {
        let why = "another deployment answers at this address; check `advertise`";
        return Err(Problem::new("WRONG_DEPLOYMENT", why));
    }
    let caller = match identity {
        Identity::Unnamed if is_forwarded => peers::caller_in(headers)?,
        Identity::Unnamed if rule.instances_only => {
            return Err(bad_request(
                "only instances use this route; a person confirms with `resolve`, and a sender uses /v1/events",
            ));
        }
        Identity::Named { .. }
            if is_forwarded || rule.instances_only || headers.contains_key(CALLER_HEADER) =>
        {
            let why = "only instances use this route, or the `oncebox-` headers. Nothing was changed.";
            return Err(Problem::new("INSTANCES_ONLY", why));
        }
        identity => identity.caller(rule.needs)?,
    };
    if caller.workflows.is_some() && !rule.honours_workflows {
        let why = "this reaches every workflow, and your role is limited to some. Nothing was changed.";
        return Err(Problem::new("FORBIDDEN", why));
    }
    Ok(Admitted { caller, is_forwarded })
}

/// Keeps every answer out of other sites' pages, and data out of caches.
pub async fn shield(request: Request, next: Next) -> Response {
    let holds_data = request.uri().path().starts_with("/v1");
    let mut response = next.run(request).await;
    let always = [("x-content-type-options", "nosniff"), ("x-frame-options", "DENY")];
    let for_data = [("cache-control", "no-store"), ("cross-origin-resource-policy", "same-origin")];
    for (name, value) in always.into_iter().chain(for_data.into_iter().filter(|_| holds_data)) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
