//! Every route, once: the router, the access rules and the OpenAPI document are all made from this table.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware,
    routing::{MethodRouter, get, post},
};

use super::{
    AdminService, BODY_BYTES, RECORDS_BYTES,
    access::{self, Rule},
    events, handlers,
    openapi::{self, Describe},
    webhooks,
};
use crate::{
    admin::{
        AdminRequest, Audit, BulkApply, BulkPreview, Confirm, Erase, LateReceipts, List, Pause, Queue,
        Repair, Resolve, Resume, Search, Show, StatusQuery, Submit, Troubles, backfill::Backfill,
        receipts::Receipts,
    },
    config::Role,
};

const HANDLES_BYTES: usize = 1 << 20;

pub struct Route {
    /// The operation's ID, from which generated clients take their names.
    pub name: &'static str,
    pub is_post: bool,
    pub path: &'static str,
    pub summary: &'static str,
    /// `None` needs no token.
    pub rule: Option<Rule>,
    pub describe: Describe,
    handler: MethodRouter<Arc<AdminService>>,
    body_bytes: usize,
}

#[rustfmt::skip]
pub fn table(admin: &Arc<AdminService>) -> Vec<Route> {
    let (any_role, submitter) = (None, Some(Role::Submitter));
    vec![
        admin_route::<StatusQuery>("status", "/v1/status", "Counts, shards, targets and pauses"),
        admin_route::<List>("list", "/v1/operations", "A page of operations"),
        admin_route::<Queue>("queue", "/v1/queue", "Held operations, by owner, cause and age"),
        admin_route::<Search>("search", "/v1/search", "Find by event ID, operation key or Kafka key"),
        admin_route::<Show>("show", "/v1/events", "All that is known of an operation or event"),
        admin_route::<Audit>("audit", "/v1/audit", "A page of the audit trail"),
        admin_route::<Troubles>("troubles", "/v1/troubles", "The holds and failed runs that notices tell of"),
        Route {
            handler: post(handlers::resolve),
            describe: openapi::resolve,
            ..admin_route::<Resolve>("resolve", "/v1/operations/{key}/resolve", "Decide about an operation")
        },
        admin_route::<BulkPreview>("previewBulk", "/v1/bulk/preview", "Preview an action on many operations").with_body_limit(HANDLES_BYTES),
        admin_route::<BulkApply>("applyBulk", "/v1/bulk", "Carry out a previewed action").with_body_limit(HANDLES_BYTES),
        admin_route::<Pause>("pause", "/v1/pause", "Pause a target, workflow or shard"),
        admin_route::<Resume>("resume", "/v1/resume", "Resume what is paused"),
        admin_route::<Erase>("erase", "/v1/erase", "Delete a key's or an event's stored bytes"),
        admin_route::<Repair>("repair", "/v1/repair", "Get a stopped shard going again"),
        admin_route::<Backfill>("backfill", "/v1/backfill", "Run a new workflow on past records").with_body_limit(RECORDS_BYTES),
        admin_route::<Receipts>("receipts", "/v1/receipts", "A page of one shard's events, for `oncebox verify`"),
        posted("submitEvent", "/v1/events", "Submit an inbound event", post(events::post), openapi::event).needing(submitter),
        read("me", "/v1/me", "The caller's name, role and workflows", get(handlers::me), openapi::me).needing(any_role),
        read("openapi", "/v1/openapi.json", "This document", get(handlers::description), openapi::itself).needing(any_role),
        admin_route::<Confirm>("forwardReports", "/v1/confirm", "Pass on a webhook's reports").for_instances(),
        admin_route::<Submit>("forwardEvents", "/v1/submit", "Pass on inbound events").for_instances().with_body_limit(RECORDS_BYTES),
        admin_route::<LateReceipts>("forwardReceipts", "/v1/late-receipts", "Pass on replies for a shard that has moved").for_instances().with_body_limit(RECORDS_BYTES),
        posted("webhook", webhooks::PATH, "Deliver a provider's signed webhook", webhooks::handler(admin.clone()), openapi::webhook),
        read("health", "/healthz", "Whether the process answers", get(handlers::alive), openapi::text),
        read("readiness", "/readyz", "Whether Kafka and the shards here are up", get(handlers::ready), openapi::readiness),
        read("metrics", "/metrics", "Metrics, for Prometheus", get(handlers::metrics), openapi::text),
    ]
}

fn admin_route<Q: AdminRequest>(name: &'static str, path: &'static str, summary: &'static str) -> Route {
    let rule = Rule { needs: Some(Q::NEEDS), honours_workflows: Q::HONOURS_WORKFLOWS, instances_only: false };
    let route = match Q::CHANGES {
        true => posted(name, path, summary, post(handlers::by_body::<Q>), openapi::admin_request::<Q>),
        false => read(name, path, summary, get(handlers::by_query::<Q>), openapi::admin_request::<Q>),
    };
    Route { rule: Some(rule), ..route }
}

fn read(
    name: &'static str,
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<AdminService>>,
    describe: Describe,
) -> Route {
    Route { name, is_post: false, path, summary, rule: None, describe, handler, body_bytes: BODY_BYTES }
}

fn posted(
    name: &'static str,
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<AdminService>>,
    describe: Describe,
) -> Route {
    Route { is_post: true, ..read(name, path, summary, handler, describe) }
}

impl Route {
    fn needing(self, needs: Option<Role>) -> Self {
        Self { rule: Some(Rule { needs, honours_workflows: true, instances_only: false }), ..self }
    }

    fn for_instances(self) -> Self {
        let rule = self.rule.map(|rule| Rule { instances_only: true, ..rule });
        Self { rule, describe: openapi::internal, ..self }
    }

    fn with_body_limit(self, body_bytes: usize) -> Self {
        Self { body_bytes, ..self }
    }

    pub fn add_to(
        self,
        routes: Router<Arc<AdminService>>,
        admin: &Arc<AdminService>,
    ) -> Router<Arc<AdminService>> {
        let mut handler = self.handler.route_layer(DefaultBodyLimit::max(self.body_bytes));
        if let Some(rule) = self.rule {
            handler =
                handler.route_layer(middleware::from_fn_with_state((admin.clone(), rule), access::guard));
        }
        routes.route(self.path, handler)
    }
}
