//! The real binary against real Kafka, Postgres and Debezium. Effects are counted at the receiver.

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod actions;
mod admin;
mod ai;
mod approvals;
mod audit;
#[cfg(feature = "aws")]
mod aws;
mod backfill;
mod bad_input;
mod billing;
mod brokers;
mod bulk;
mod cases;
mod check;
mod claiming_ahead;
mod config_tests;
mod connectors;
mod console;
mod cutover;
mod debezium;
mod drill;
mod email;
mod erase;
mod event_types;
mod example;
mod files;
mod flow;
#[cfg(feature = "guard")]
mod guard;
#[cfg(feature = "guard")]
mod guard_calls;
#[cfg(feature = "guard")]
mod guard_mcp;
mod harness;
mod http_auth;
mod identity;
mod import;
mod inbound;
mod install;
mod jobs;
mod journal;
mod late;
mod library;
mod lookups;
mod lost_member;
mod many_topics;
mod metrics;
mod migrate;
mod misread;
mod nginx;
mod notices;
mod onboarding;
mod open_files;
mod operator;
mod outages;
mod postgres;
mod presets;
mod privacy;
mod recipes;
mod recognition;
mod recover;
mod reference;
mod registry;
mod reload;
mod renames;
mod retention;
mod sagas;
mod schema;
mod secured;
mod shutdown;
mod source;
mod startup;
mod stops;
mod targets;
mod telemetry;
mod templates;
mod tracing;
mod upgrade;
mod verify;
mod webhooks;
mod workflows;
