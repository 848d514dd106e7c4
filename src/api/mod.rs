//! The HTTP routes, and the client that the command line and other instances call them with.

mod access;
mod body;
mod client;
mod events;
mod group;
mod notices;
mod owner;
mod webhooks;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{
        DefaultBodyLimit, Path, Query, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub use client::Client;
pub use group::Desk;
use serde_json::json;

use crate::{
    model::Problem,
    runtime::{
        Node, blocking,
        desk::{
            self, Caller, Confirm, Erase, List, Question, Repair, Resolve, Resume, Show, StatusQuery, Submit,
            bad_request,
        },
    },
};

/// Marks a forwarded question, which is answered for the instance's own shards only.
const SCOPE_HEADER: &str = "oncebox-scope";
/// Room for one record of the default largest size, in base64.
const BACKFILL_BYTES: usize = 16 << 20;
/// Room for a webhook's largest batch, in base64 and with each item's labels.
const SUBMIT_BYTES: usize = 16 << 20;
const BODY_BYTES: usize = 64 << 10;
const RETRY_AFTER_SECONDS: &str = "5";

pub fn serve(node: Arc<Node>, main: TcpListener, for_webhooks: Option<TcpListener>) -> Result<(), Problem> {
    let desk = Arc::new(Desk::new(node)?);
    let mut routes = Router::new()
        .route("/v1/status", get(by_query::<StatusQuery>))
        .route("/v1/operations", get(by_query::<List>))
        .route("/v1/events", get(by_query::<Show>).post(events::post))
        .route("/v1/operations/{key}/resolve", post(resolve))
        .route("/v1/resume", post(by_body::<Resume>))
        .route("/v1/pause", post(by_body::<desk::Pause>))
        .route("/v1/queue", get(by_query::<desk::Queue>))
        .route("/v1/search", get(by_query::<desk::Search>))
        .route("/v1/audit", get(by_query::<desk::Audit>))
        .route("/v1/troubles", get(by_query::<desk::Troubles>))
        .route("/v1/bulk/preview", post(by_body::<desk::BulkPreview>))
        .route("/v1/bulk", post(by_body::<desk::BulkApply>))
        .route("/v1/erase", post(by_body::<Erase>))
        .route(
            "/v1/backfill",
            post(by_body::<desk::backfill::Backfill>).layer(DefaultBodyLimit::max(BACKFILL_BYTES)),
        )
        .route("/v1/repair", post(by_body::<Repair>))
        .route("/v1/confirm", post(forwarded::<Confirm>))
        .route("/v1/submit", post(forwarded::<Submit>).layer(DefaultBodyLimit::max(SUBMIT_BYTES)))
        .route_layer(middleware::from_fn_with_state(desk.clone(), access::guard))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .with_state(desk.clone())
        .merge(crate::console::routes());
    notices::start(desk.clone());
    match for_webhooks {
        Some(listener) => webhooks::serve_alone(desk, asynchronous(listener)?),
        None => routes = routes.merge(webhooks::routes(desk)),
    }
    let listener = asynchronous(main)?;
    tokio::spawn(async move {
        axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
    });
    Ok(())
}

fn asynchronous(listener: TcpListener) -> Result<tokio::net::TcpListener, Problem> {
    let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
    listener.map_err(|error| Problem::new("CANNOT_LISTEN", error.to_string()))
}

async fn by_query<Q: Question>(
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    query: Result<Query<Q>, QueryRejection>,
) -> Response {
    respond(
        &desk,
        &headers,
        query.map(|Query(question)| question).map_err(|why| bad_request(why.body_text())),
    )
    .await
}

async fn by_body<Q: Question>(
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    body: Result<Json<Q>, JsonRejection>,
) -> Response {
    respond(&desk, &headers, question_in(body)).await
}

async fn resolve(
    State(desk): State<Arc<Desk>>,
    Path(key): Path<String>,
    headers: HeaderMap,
    body: Result<Json<Resolve>, JsonRejection>,
) -> Response {
    match question_in(body).map(|question| Resolve { key, ..question }) {
        Ok(question) if !headers.contains_key(SCOPE_HEADER) => {
            reply(desk.resolve(question, &Caller::local()).await)
        }
        forwarded => respond(&desk, &headers, forwarded).await,
    }
}

/// Only for an instance that has checked the sender's request or the provider's signature.
async fn forwarded<Q: Question>(
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    body: Result<Json<Q>, JsonRejection>,
) -> Response {
    if !headers.contains_key(SCOPE_HEADER) {
        return refuse(&bad_request(
            "only instances use this route; a person confirms with `resolve`, and a sender uses /v1/events",
        ));
    }
    respond(&desk, &headers, question_in(body)).await
}

fn question_in<Q>(body: Result<Json<Q>, JsonRejection>) -> Result<Q, Problem> {
    body.map(|Json(question)| question).map_err(|why| bad_request(why.body_text()))
}

async fn respond<Q: Question>(desk: &Desk, headers: &HeaderMap, question: Result<Q, Problem>) -> Response {
    match (question, headers.get(SCOPE_HEADER)) {
        (Err(problem), _) => refuse(&problem),
        (Ok(question), None) => reply(desk.ask(question, &Caller::local()).await),
        (Ok(question), Some(name)) if name == desk.node.site.config.name.as_str() => {
            reply(question.answer(desk.node.clone(), Caller::local()).await)
        }
        (Ok(_), Some(_)) => refuse(&Problem::new(
            "WRONG_DEPLOYMENT",
            "another deployment answers at this address; check `advertise`",
        )),
    }
}

fn reply(answer: Result<impl serde::Serialize, Problem>) -> Response {
    answer.map_or_else(|problem| refuse(&problem), |answer| Json(answer).into_response())
}

fn refuse(problem: &Problem) -> Response {
    (status_of(problem), Json(json!({ "error": problem }))).into_response()
}

fn refuse_for_now(problem: &Problem) -> Response {
    ([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)], refuse(problem)).into_response()
}

fn status_of(problem: &Problem) -> StatusCode {
    match problem.code.as_str() {
        "BAD_REQUEST" | "WEBHOOK_TOO_DEEP" | "IDEMPOTENCY_KEY_MISSING" | "IDEMPOTENCY_KEY_INVALID" => {
            StatusCode::BAD_REQUEST
        }
        "TOKEN_REQUIRED" | "SIGNATURE_MISSING" | "SIGNATURE_INVALID" | "SIGNATURE_STALE" => {
            StatusCode::UNAUTHORIZED
        }
        "FORBIDDEN" | "INBOUND_OFF" | "SECOND_PERSON_REQUIRED" | "FIELD_NOT_CORRECTABLE" => {
            StatusCode::FORBIDDEN
        }
        "NOT_FOUND" => StatusCode::NOT_FOUND,
        "WEBHOOK_INCOMPLETE" | "EVENT_INCOMPLETE" => StatusCode::REQUEST_TIMEOUT,
        "WEBHOOK_TOO_LARGE" | "EVENT_TOO_LARGE" => StatusCode::PAYLOAD_TOO_LARGE,
        "WRONG_DEPLOYMENT" => StatusCode::MISDIRECTED_REQUEST,
        "EVENT_REFUSED" | "IDEMPOTENCY_KEY_REUSED" => StatusCode::UNPROCESSABLE_ENTITY,
        "INBOUND_FULL" => StatusCode::TOO_MANY_REQUESTS,
        "UNAVAILABLE" | "KAFKA_UNAVAILABLE" | "FENCED" | "LEDGER_DAMAGED" => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    }
}

/// Asks only whether the process answers: a restart mends no paused target or stopped shard.
async fn alive() -> &'static str {
    "ok\n"
}

async fn ready(State(desk): State<Arc<Desk>>) -> Response {
    match desk::readiness(&desk.node) {
        Ok(()) => "ready\n".into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}

async fn metrics(State(desk): State<Arc<Desk>>) -> Response {
    match blocking(move || Ok(desk::metrics_text(&desk.node))).await {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(fault) => refuse(&fault.into_problem()),
    }
}
