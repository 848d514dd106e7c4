//! The top level, and the sections that are neither Kafka, targets nor workflows.

use super::*;

const ROLE: Kind = Choice(&["viewer", "operator", "submitter"]);
const ROLE_OR_GRANT: Kind = Either(&[ROLE, Map(&GRANT)]);
pub const ENDPOINTS: [(&str, &Table); 5] = [
    ("standard", &STANDARD_ENDPOINT),
    ("stripe", &STRIPE_ENDPOINT),
    ("github", &GITHUB_ENDPOINT),
    ("sendgrid", &SENDGRID_ENDPOINT),
    ("hmac", &HMAC_ENDPOINT),
];

pub static TOP: Table = table! {
    "Top level", "The config file of Oncebox. A [reload](../operate/running.md#reloading-the-config) applies most keys with no restart.";
    /// The consumer group, the journal's name and part of every operation key. Up to 64 of `A-Z a-z 0-9 - _`.
    name: NAME => Required;
    /// The directory of the ledger, and of the local journal.
    data_dir: PATH => Is("./data");
    /// Where the console, the API, `/metrics`, `/healthz` and `/readyz` are served.
    listen: ADDRESS => Is("127.0.0.1:8686");
    /// The base URL at which other instances reach this one.
    advertise: URL => Absent;
    /// Tokens, roles and single sign-on.
    api: Map(&API) => Absent;
    /// Dotted paths of the payload fields that are [never shown](../operate/cases.md#masking). `*` is any one part.
    mask: AnyNumber(&TEXT) => Absent;
    /// Whom to tell of holds and failed runs.
    notices: Map(&NOTICES) => Absent;
    /// Where the journal is kept.
    journal: Choice(&["kafka", "local"]) => Said("`kafka` if there is a `kafka` section, else `local`");
    /// [Where](../operate/recognition.md) an event ID or a business identity counts as known.
    recognition: Choice(&["deployment", "partition"]) => Is("deployment");
    /// The cluster, and the topics to read.
    kafka: Map(&KAFKA) => Absent;
    /// Whether to take [inbound events](../sources/inbound.md).
    inbound: BOOLEAN => Said("`true` without Kafka, or with an endpoint that has `events`");
    /// Where a record has its ID, type, key and payload.
    decode: Map(&DECODE) => Absent;
    /// Where the schemas of Avro, Protobuf and JSON Schema records come from.
    registry: Map(&REGISTRY) => Absent;
    /// The services that steps call. At least one.
    targets: Named(&TARGETS) => Required;
    /// The [proxy](../build/http.md#through-a-proxy) for HTTP targets, tokens, notices and the registry. It may also be `env` or `none`.
    proxy: EGRESS => Said("`none`");
    /// What is done for which events. At least one.
    workflows: Named(&Map(&WORKFLOW)) => Required;
    /// Where providers' webhooks arrive.
    webhooks: Map(&WEBHOOKS) => Absent;
    /// What is meant by an edit that [could repeat effects](../operate/renaming.md).
    changes: Map(&CHANGES) => Absent;
    /// How long receipts and bodies are kept.
    retention: Map(&RETENTION) => Absent;
    /// Bounds on records, responses and parked events.
    limits: Map(&LIMITS) => Absent;
    /// How long calls in flight get to finish at shutdown or a rebalance.
    drain_timeout: DURATION => Said("the longest target `timeout` plus 10 s");
    /// The form and detail of the log.
    log: Map(&LOG) => Absent;
};

pub static SECRET_PLACE: Table = table! {
    "Secret", "Where a [secret](../build/configuration.md#values) is kept. Give one of the two.";
    /// The name of an environment variable.
    env: TEXT => Absent;
    /// A file, which is read again when it changes. Its trailing newline is dropped.
    file: PATH => Absent;
};

pub static DECODE: Table = table! {
    "Decode", "[Overrides](../sources/decoding.md#overrides) for what is otherwise detected. A place is `header:NAME` or a dotted path.";
    /// The [shape](../sources/decoding.md#shapes) of every record.
    shape: Choice(&["auto", "router", "router_envelope", "change", "row", "cloudevents", "message", "opaque"])
        => Is("auto");
    /// The place of the event's ID.
    id: TEXT => Said("detected");
    /// The place of its type.
    type: TEXT => Said("detected");
    /// The place of the key that orders it.
    key: TEXT => Said("detected");
    /// The place of its payload.
    payload: TEXT => Said("detected");
    /// The place of its creation time.
    created_at: TEXT => Said("detected");
    /// Whether [decimals, dates and times](../sources/registry.md#decimals-dates-and-times) in a payload are spelled out.
    logical_types: BOOLEAN => Said("only under a `registry` schema");
};

pub static RETENTION: Table = table! {
    "Retention", "How long Oncebox remembers. See the [guarantees](../start/guarantees.md).";
    /// How long a receipt is kept at least.
    window: DURATION => Is("30d");
    /// How long stored records and responses are kept after a run ends.
    bodies: DURATION => Is("7d");
    /// Declares that outbox rows are deleted within the window.
    outbox_purged: BOOLEAN => Is("false");
    /// What becomes of an unknown event that is too old to be proved new.
    expired: Choice(&["hold", "skip"]) => Is("hold");
};

pub static LIMITS: Table = table! {
    "Limits", "The bounds that can be changed. [Others](../build/configuration.md#limits) are fixed.";
    /// The largest record, at most `1GiB`. A larger one is held.
    record: SIZE => Is("8MiB");
    /// The deepest nesting in a record's JSON. A deeper one is held.
    json_depth: Count(1, 120) => Is("64");
    /// Where a response body is cut off, at most `1GiB`.
    response: SIZE => Is("1MiB");
    /// The [parked bytes](../build/flow.md#backlogs) of all an instance's shards together, at most `1024GiB`.
    parked_total: SIZE => Is("2GiB");
    /// The same for each shard by itself.
    parked: SIZE => Absent;
};

pub static LOG: Table = table! {
    "Log", "What [the log](../operate/monitoring.md#logs) holds.";
    /// How each line is written.
    format: Choice(&["text", "json"]) => Is("text");
    /// The least severe level that is written.
    level: Choice(&["error", "warn", "info", "debug", "trace"]) => Is("info");
};

pub static API: Table = table! {
    "API", "[Who may use](../operate/access.md) the API and the console.";
    /// One token that may do everything, under any name.
    token: SECRET => Absent;
    /// [Tokens](../operate/access.md#tokens) with a name and a role each.
    tokens: Named(&Map(&TOKEN)) => Absent;
    /// A proxy that signs people on.
    proxy: Map(&PROXY) => Absent;
};

pub static GRANT: Table = table! {
    "Grant", "A role, which can be [limited to workflows](../operate/access.md#limiting-a-role-to-workflows).";
    /// A viewer reads, a submitter submits events, and an operator does both and acts.
    role: ROLE => Required;
    /// The workflows for which the role counts.
    workflows: OneOrMore(&NAME) => Said("all");
};

pub static TOKEN: Table = table! {
    "Token", "A [named token](../operate/access.md#tokens).", with GRANT;
    /// One line of printable ASCII, different for each name.
    token: SECRET => Required;
};

pub static PROXY: Table = table! {
    "Proxy", "[Single sign-on](../operate/access.md#single-sign-on). It needs `users`, `groups` or `everyone`.";
    /// Where people open the console.
    url: URL => Required;
    /// The proxy's IP addresses, or networks such as `10.0.4.0/24`.
    from: OneOrMore(&TEXT) => Required;
    /// The header that names the user.
    user_header: TEXT => Required;
    /// The header that lists their groups, separated by commas. It goes with `groups`.
    groups_header: TEXT => Absent;
    /// The role of each user.
    users: Named(&ROLE_OR_GRANT) => Absent;
    /// The role of each group's members.
    groups: Named(&ROLE_OR_GRANT) => Absent;
    /// The role of whoever has signed on.
    everyone: ROLE_OR_GRANT => Absent;
};

pub static NOTICES: Table = table! {
    "Notices", "[Messages](../operate/monitoring.md#notices) about holds and failed runs.";
    /// Where messages go.
    channels: Named(&Map(&CHANNEL)) => Absent;
    /// The console's URL, for a link in each message.
    console: URL => Absent;
    /// How long news waits for more of its kind.
    wait: DURATION => Is("30s");
    /// The gap between two holds, or two failed runs, at one target that ends an outage.
    quiet: DURATION => Is("15m");
    /// The age at which a hold causes reminders.
    ageing: DURATION => Is("1h");
    /// The time between reminders.
    remind: DURATION => Is("1h");
    /// A model that advises on holds.
    advice: Map(&ADVICE) => Absent;
};

pub static CHANNEL: Table = table! {
    "Channel", "A receiver of [notices](../operate/monitoring.md#notices).";
    /// `slack` is for an incoming webhook.
    type: Choice(&["webhook", "slack"]) => Required;
    /// Its URL, which is never logged. If it is missing or no URL, the start or reload is refused.
    url: SECRET => Required;
    /// Only the operations of these owners: the assignee, else the workflow's `owner`, else the target's.
    owners: OneOrMore(&TEXT) => Said("everything");
    /// Credentials. Not for Slack.
    auth: Map(&HTTP_AUTH) => Absent;
    /// Signs each message. Not for Slack.
    sign: Map(&SIGN) => Absent;
    /// CAs and a client certificate.
    tls: Map(&TLS) => Absent;
    /// Its own [proxy](../build/http.md#through-a-proxy), or `env` or `none`.
    proxy: EGRESS => Said("the top level's");
};

pub static ADVICE: Table = table! {
    "Advice", "A model's [advice](../operate/monitoring.md#advice) on held operations.";
    /// An HTTP target for an OpenAI-compatible endpoint, as for [AI steps](../build/ai.md). Its URL, credentials and
    /// `timeout` count.
    target: NAME => Required;
    /// The model's name.
    model: TEXT => Required;
    /// The most calls of each instance.
    rate: RATE => Is("6/m");
};

pub static WEBHOOKS: Table = table! {
    "Webhooks", "Where [providers deliver](../build/webhooks.md).";
    /// A listener that serves only webhooks and `/healthz`.
    listen: ADDRESS => Said("the main listener");
    /// Each is served at `POST /webhooks/NAME`.
    endpoints: Named(&Variants("verify", &ENDPOINTS)) => Absent;
};

pub static ENDPOINT: Table = table! {
    "Every endpoint", "What [endpoints](../build/webhooks.md#endpoints) of all kinds have.";
    /// How a delivery is signed.
    verify: Choice(&["standard", "stripe", "github", "sendgrid", "hmac"]) => Required;
    /// Part of its events' IDs. To [rename an endpoint](../operate/renaming.md), set this to the old name.
    id: NAME => Said("its name");
    /// Makes each delivery an inbound event. It may be `{}`.
    events: Map(&WEBHOOK_EVENTS) => Absent;
};

/// Before `verify` has been read.
pub static ANY_ENDPOINT: Table = table! {
    "", "", with STANDARD_ENDPOINT, with STRIPE_ENDPOINT, with GITHUB_ENDPOINT, with SENDGRID_ENDPOINT, with HMAC_ENDPOINT;
};

pub static STANDARD_ENDPOINT: Table = table! {
    "Standard endpoint", "`verify: standard`, for Standard Webhooks and Svix.", with ENDPOINT;
    /// `whsec_...`, or `whpk_...` for ed25519. Several during a rotation.
    secret: OneOrMore(&SECRET) => Required;
    /// How far the signed time may be from now, either way.
    tolerance: DURATION => Is("5m");
    /// The ID that the provider gave this endpoint. With it, a `whpk_` key verifies `v2a` signatures.
    endpoint_id: TEXT => Absent;
};

pub static STRIPE_ENDPOINT: Table = table! {
    "Stripe endpoint", "`verify: stripe`.", with ENDPOINT;
    /// The signing secret. Several during a rotation.
    secret: OneOrMore(&SECRET) => Required;
    /// How far the signed time may be from now, either way.
    tolerance: DURATION => Is("5m");
};

pub static GITHUB_ENDPOINT: Table = table! {
    "GitHub endpoint", "`verify: github`.", with ENDPOINT;
    /// The webhook's secret. Several during a rotation.
    secret: OneOrMore(&SECRET) => Required;
};

pub static SENDGRID_ENDPOINT: Table = table! {
    "SendGrid endpoint", "`verify: sendgrid`.", with ENDPOINT;
    /// The verification key, in base64 or PEM. Several during a rotation.
    public_key: OneOrMore(&SECRET) => Required;
    /// How far the signed time may be from now. SendGrid retries for 24 hours, and may not sign a retry afresh.
    tolerance: DURATION => Is("25h");
};

pub static HMAC_ENDPOINT: Table = table! {
    "HMAC endpoint", "`verify: hmac`, for an HMAC of the body in a header.", with ENDPOINT;
    /// The shared secret. Several during a rotation.
    secret: OneOrMore(&SECRET) => Required;
    /// The header that holds the signature.
    header: TEXT => Required;
    /// What stands before the signature, such as `sha256=`.
    prefix: TEXT => Absent;
    /// The hash function.
    algorithm: Choice(&["sha256", "sha1", "sha512"]) => Is("sha256");
    /// How the signature is written.
    encoding: Choice(&["hex", "base64"]) => Is("hex");
};

pub static WEBHOOK_EVENTS: Table = table! {
    "Events", "[Webhooks as events](../sources/inbound.md#webhooks-as-events). Each expression is over `webhook`.";
    /// The delivery's ID.
    id: EXPRESSION => Said("where the provider puts it; required for `hmac`");
    /// Its type.
    type: EXPRESSION => Said("where the provider puts it");
    /// The key that orders it.
    key: EXPRESSION => Absent;
    /// Where `id` reads a header: what becomes of a known signed body under a new ID.
    same_body: Choice(&["replay", "hold", "run"]) => Said("`replay` for `github` and `standard`, else `hold`");
};
