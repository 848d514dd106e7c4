//! The HTTP routes, and the client that the command line and other instances call them with.

mod access;
mod body;
mod client;
mod events;
mod handlers;
mod identity;
mod listener;
mod openapi;
mod peers;
mod routes;
mod service;
mod signing;
mod webhooks;

use std::{net::TcpListener, sync::Arc};

use axum::{
    Json, Router,
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
};
pub use client::Client;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use service::AdminService;

use crate::{
    admin::{Caller, Troubles, keep_advising},
    model::{Code, Problem},
    notify::Notifier,
    runtime::Instance,
};

const BODY_BYTES: usize = 64 << 10;
/// Room for one record of the default largest size, or a webhook's largest batch, in base64.
const RECORDS_BYTES: usize = 16 << 20;
const RETRY_AFTER_SECONDS: &str = "5";

/// Why a request was refused. Nothing was changed, unless the message says otherwise.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Refusal {
    error: Problem,
}

/// Starts the listeners, the notices and the advice. Flush the notifier before an orderly exit.
pub fn serve(
    instance: Arc<Instance>,
    main: TcpListener,
    for_webhooks: Option<TcpListener>,
) -> Result<Arc<Notifier>, Problem> {
    let admin = Arc::new(AdminService::new(instance)?);
    let mut table = routes::table(&admin);
    if let Some(listener) = for_webhooks {
        table.retain(|route| route.path != webhooks::PATH);
        webhooks::serve_alone(admin.clone(), into_tokio(listener)?);
    }
    let routes = table.into_iter().fold(Router::new(), |routes, route| route.add_to(routes, &admin));
    let routes = with_refusals(routes.with_state(admin.clone()).merge(crate::console::routes()));
    let routes = routes.layer(middleware::from_fn(access::shield));
    tokio::spawn(listener::serve(into_tokio(main)?, routes, listener::Reuse::KeepAlive));
    let notifier = admin.deployment.local.notifier.clone();
    tokio::spawn(keep_advising(admin.instance.clone()));
    let handing = admin.clone();
    tokio::spawn(async move { handing.deployment.keep_handing_over_replies().await });
    tokio::spawn(async move {
        let survey_all = || async { admin.deployment.ask(Troubles {}, &Caller::local()).await.ok() };
        admin.deployment.local.notifier.run(survey_all).await
    });
    Ok(notifier)
}

fn into_tokio(listener: TcpListener) -> Result<tokio::net::TcpListener, Problem> {
    let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
    listener.map_err(|error| Problem::new(Code::CannotListen, error.to_string()))
}

/// Answers an unknown path or method with the same JSON as any other refusal.
fn with_refusals(routes: Router) -> Router {
    let no_route = "nothing is served at this path. Nothing was changed. /v1/openapi.json lists the routes.";
    let no_method = "this path takes only the methods in the `Allow` header. Nothing was changed.";
    routes
        .fallback(move || async move { refuse(&Problem::new(Code::NoSuchRoute, no_route)) })
        .method_not_allowed_fallback(move || async move {
            refuse(&Problem::new(Code::MethodNotAllowed, no_method))
        })
}

fn refuse(problem: &Problem) -> Response {
    (status_of(problem), Json(Refusal { error: problem.clone() })).into_response()
}

fn refuse_for_now(problem: &Problem) -> Response {
    ([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)], refuse(problem)).into_response()
}

fn status_of(problem: &Problem) -> StatusCode {
    StatusCode::from_u16(problem.code.http_status()).expect("a valid status")
}
