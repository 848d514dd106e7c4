//! A call's place in its event's trace. Attributes name the operation and never quote a request or a response.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use opentelemetry::{
    Context, KeyValue,
    trace::{Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceId},
};
use opentelemetry_sdk::trace::Span;
use parking_lot::Mutex;

use super::{
    context::{self, TRACEPARENT, TRACESTATE},
    export,
};
use crate::{
    config::{Service, Target},
    engine::Call,
    model::{OperationKey, Record, Reply, Request, Verdict},
};

/// In each of the two generations of [`RECENT`].
const REMEMBERED: usize = 8_192;

/// The traces of the latest calls, for the log lines that follow once their outcomes are durable.
static RECENT: Mutex<[BTreeMap<[u8; 16], TraceId>; 2]> = Mutex::new([BTreeMap::new(), BTreeMap::new()]);

pub(super) fn trace_of(key: OperationKey) -> Option<String> {
    RECENT.lock().iter().find_map(|traces| traces.get(&key.0)).map(ToString::to_string)
}

/// What tracing needs to know of one target.
pub struct Tracing {
    propagates: bool,
    is_http: bool,
    attributes: Vec<KeyValue>,
}

/// A call that is out.
pub struct Traced {
    /// The span's, or with no exporter the record's.
    context: SpanContext,
    span: Option<Span>,
}

impl Tracing {
    pub fn new(target: &Target) -> Self {
        let mut attributes = vec![KeyValue::new("oncebox.target", target.name.clone())];
        let mut propagates = target.propagates_trace;
        match &target.service {
            Service::Http(http) => {
                propagates &= http.headers.iter().all(|header| header.name != TRACEPARENT);
                attributes
                    .extend(http.url.host_str().map(|host| KeyValue::new("server.address", host.to_owned())));
                let port = http.url.port_or_known_default();
                attributes.extend(port.map(|port| KeyValue::new("server.port", i64::from(port))));
            }
            Service::Postgres(_) => attributes.push(KeyValue::new("db.system.name", "postgresql")),
            Service::Smtp(_) => attributes.push(KeyValue::new("network.protocol.name", "smtp")),
            Service::Kafka(_) => attributes.push(KeyValue::new("messaging.system", "kafka")),
            Service::Effect => {}
        }
        Self { propagates, is_http: matches!(target.service, Service::Http(_)), attributes }
    }

    /// `None` if the record has no trace and nothing is exported. Takes the call's record, which may be large.
    pub fn begin(&self, call: &mut Call) -> Option<Box<Traced>> {
        let record = call.record.take();
        let parent = record.as_deref().and_then(context::of_record);
        let Some(tracer) = export::tracer() else {
            return parent.map(|context| Box::new(Traced { context, span: None }));
        };
        let parent =
            parent.map_or_else(Context::new, |remote| Context::new().with_remote_span_context(remote));
        let name = format!("{} {}.{}", kind_of(call), call.route.definition.name, call.route.step.name);
        let mut span =
            SpanBuilder::from_name(name).with_kind(SpanKind::Client).start_with_context(tracer, &parent);
        if span.is_recording() {
            span.set_attributes(self.describe(call, record.as_deref()));
        }
        Some(Box::new(Traced { context: span.span_context().clone(), span: Some(span) }))
    }

    /// What goes on the wire. The call's own request, whose digest is journaled, stays as it is.
    pub fn request(&self, call: &Call, traced: Option<&Traced>) -> Arc<Request> {
        let has = |wanted: &str| call.request.headers.iter().any(|(name, _)| name == wanted);
        let Some(traced) = traced.filter(|_| self.propagates && !has(TRACEPARENT)) else {
            return call.request.clone();
        };
        let mut request = Request::clone(&call.request);
        let headers = context::headers(&traced.context);
        request.headers.extend(headers.filter(|(name, _)| name != TRACESTATE || !has(TRACESTATE)));
        Arc::new(request)
    }

    /// `reply` is `None` if the call was not sent after all.
    pub fn end(&self, call: &Call, traced: Traced, reply: Option<&Reply>) {
        let verdict = reply.map_or(Verdict::NotExecuted, |reply| reply.verdict);
        // A plain success is logged only at that level.
        if verdict != Verdict::Done || call.is_lookup() || tracing::enabled!(tracing::Level::DEBUG) {
            remember(call.key, traced.context.trace_id());
        }
        let Some(mut span) = traced.span.filter(|span| span.is_recording()) else { return };
        span.set_attribute(KeyValue::new("oncebox.verdict", verdict.name()));
        let status = reply.and_then(Reply::status).filter(|_| self.is_http);
        span.set_attributes(
            status.map(|status| KeyValue::new("http.response.status_code", i64::from(status))),
        );
        // A lookup's 404 is an answer.
        if verdict != Verdict::Done && !(call.is_lookup() && verdict == Verdict::Rejected) {
            let kind = status.map_or_else(|| verdict.name().to_owned(), |status| status.to_string());
            span.set_attribute(KeyValue::new("error.type", kind));
            span.set_status(Status::error(verdict.name()));
        }
        export::UNDELIVERED.fetch_add(1, Relaxed);
        span.end();
    }

    fn describe(&self, call: &Call, record: Option<&Record>) -> Vec<KeyValue> {
        let mut attributes = self.attributes.clone();
        attributes.extend([
            KeyValue::new("oncebox.call", kind_of(call)),
            KeyValue::new("oncebox.operation.key", call.key.to_string()),
            KeyValue::new("oncebox.workflow", call.route.definition.name.clone()),
            KeyValue::new("oncebox.step", call.route.step.name.clone()),
            KeyValue::new("oncebox.attempt", i64::from(call.attempt)),
        ]);
        attributes.extend(call.event.as_ref().map(|id| KeyValue::new("oncebox.event.id", id.to_string())));
        attributes
            .extend(record.map(|record| KeyValue::new("messaging.destination.name", record.topic.clone())));
        attributes
            .extend(self.is_http.then(|| KeyValue::new("http.request.method", call.request.method.clone())));
        attributes
    }
}

fn kind_of(call: &Call) -> &'static str {
    match call {
        call if call.is_precondition() => "precondition",
        call if call.is_lookup() => "lookup",
        _ => "attempt",
    }
}

fn remember(key: OperationKey, trace: TraceId) {
    let [newer, older] = &mut *RECENT.lock();
    if newer.len() >= REMEMBERED {
        *older = std::mem::take(newer);
    }
    newer.insert(key.0, trace);
}
