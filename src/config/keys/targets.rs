//! The `targets` section.

use super::*;

pub const TARGETS: Kind = Variants(
    "type",
    &[
        ("http", &HTTP_TARGET),
        ("smtp", &SMTP_TARGET),
        ("postgres", &POSTGRES_TARGET),
        ("kafka", &KAFKA_TARGET),
        ("effect", &EFFECT_TARGET),
    ],
);
pub const IDEMPOTENCY: Kind =
    Either(&[Choice(&["natural", "none", "conditional", "transactional"]), Map(&CONTRACT)]);
pub const EGRESS: Kind = Either(&[PROXY_URL, Map(&EGRESS_PROXY)]);
const CONCURRENCY: Kind = Count(1, 10_000);

pub static TARGET: Table = table! {
    "Every target", "What targets of all types have.";
    /// What it speaks. An `effect` is [a program's own](../build/library.md).
    type: Choice(&["http", "smtp", "postgres", "kafka", "effect"]) => Unless("preset");
    /// A label. Change it when the same URL starts to lead to another account.
    account: TEXT => Absent;
    /// The most calls and lookups of [the whole group](../build/flow.md#rate).
    rate: RATE => Absent;
    /// An expression over `event`, such as a tenant's ID. Its values [share the calls](../build/flow.md#tenants), and pause separately.
    fair_by: EXPRESSION => Absent;
    /// Keys that fail in a row before it [pauses](../build/flow.md#outages-and-bad-keys).
    pause_after: PAUSE_AFTER => Is("5");
    /// Verdicts by status, header and body. Up to 64, a preset's included.
    rules: OneOrMore(&Map(&RULE)) => Absent;
    /// What the receipt keeps of `response` to name the effect.
    provider_id: EXPRESSION => Said("the `id` of a JSON response");
    /// How often, and for how long, a call is tried.
    retry: Map(&RETRY) => Absent;
    /// [Who answers](../operate/cases.md#owners) for its operations, unless their workflow has an owner.
    owner: TEXT => Absent;
    /// A link for whoever handles them.
    runbook: URL => Absent;
};

/// Before `type` has been read.
pub static ANY_TARGET: Table = table! { "", "", with HTTP_TARGET, with SMTP_TARGET, with POSTGRES_TARGET, with KAFKA_TARGET, with EFFECT_TARGET; };

pub static HTTP_TARGET: Table = table! {
    "HTTP target", "[`type: http`](../build/http.md).", with TARGET;
    /// A [provider's](../build/presets.md) settings, which replace the defaults here and give way to your own.
    preset: Choice(&["adyen", "hubspot", "ietf", "paypal", "resend", "sendgrid", "slack", "stripe"]) => Absent;
    /// A step's path and query are added to it, and cannot change its host. `user:password@` becomes basic auth.
    url: URL => Unless("preset");
    /// For a whole attempt.
    timeout: DURATION => Is("10s");
    /// The [most calls](../build/flow.md#concurrency) in flight at once, on each instance.
    concurrency: CONCURRENCY => Is("64");
    /// What makes a repeat harmless: its [contract](../build/doubt.md#contracts).
    idempotency: IDEMPOTENCY => Is("none");
    /// Sent with every call. A value may be a secret, but not a template.
    headers: Named(&SECRET) => Absent;
    /// Credentials.
    auth: Map(&HTTP_AUTH) => Absent;
    /// Signs each call.
    sign: Map(&SIGN) => Absent;
    /// CAs and a client certificate.
    tls: Map(&TLS) => Absent;
    /// Its own [proxy](../build/http.md#through-a-proxy), or `env` or `none`.
    proxy: EGRESS => Said("the top level's");
    /// A harmless request whose 2xx shows that a paused target is back.
    probe: Map(&PROBE) => Absent;
    /// Whether its calls carry the event's [trace](../operate/tracing.md#what-targets-get). Every preset turns it off.
    propagate_trace: BOOLEAN => Is("true");
};

pub static SMTP_TARGET: Table = table! {
    "SMTP target", "[`type: smtp`](../build/email.md#the-target).", with TARGET;
    /// `smtp://HOST:PORT` (port 25 if left out), or `smtps://HOST:PORT` (465) for TLS from the first byte. It may
    /// hold a percent-encoded `user:password@`.
    url: TEXT => Required;
    /// For a whole attempt. The default is what RFC 5321 asks for.
    /// All before the final dot gets half of it, and each step of that at most 20 s.
    timeout: DURATION => Is("10m");
    /// The [most connections](../build/flow.md#concurrency) in use at once, on each instance.
    concurrency: CONCURRENCY => Is("8");
    /// A `header` and its `window` if the provider drops repeats by a mail header, as Resend does with
    /// `Resend-Idempotency-Key` for `24h`; or `natural` if a second copy is acceptable.
    idempotency: IDEMPOTENCY => Is("none");
    /// Credentials, read for each attempt.
    auth: Map(&SMTP_AUTH) => Absent;
    /// `optional` uses it if the server offers it. Not for `smtps://`.
    starttls: Choice(&["required", "optional", "never"]) => Said("`required`, but for a loopback address");
    /// CAs and a client certificate.
    tls: Map(&TLS) => Absent;
};

pub static POSTGRES_TARGET: Table = table! {
    "Postgres target", "[`type: postgres`](../build/postgres.md#the-target).", with TARGET;
    /// `postgres://USER:PASSWORD@HOST:PORT/DATABASE` or `postgresql://...`. The host and the database are required.
    /// For another machine, `sslmode` is `verify-full` unless it is stated.
    url: TEXT => Required;
    /// For a whole attempt.
    timeout: DURATION => Is("10s");
    /// The [most connections](../build/flow.md#concurrency) in use at once, on each instance.
    concurrency: CONCURRENCY => Is("8");
    /// `none`, `natural`, or for a [table of keys](../build/postgres.md#the-table-of-keys), `transactional` or a `table`.
    idempotency: IDEMPOTENCY => Is("none");
    /// Credentials, in place of those in the URL.
    auth: Map(&POSTGRES_AUTH) => Absent;
    /// CAs and a client certificate.
    tls: Map(&TLS) => Absent;
};

pub static KAFKA_TARGET: Table = table! {
    "Kafka target", "[`type: kafka`](../build/kafka.md).", with TARGET;
    /// `host:port`, separated by commas or as a list.
    brokers: OneOrMore(&TEXT) => Said("the cluster of `kafka`, with its login");
    /// With `brokers`: TLS to them.
    tls: Either(&[BOOLEAN, Map(&TLS)]) => Said("on with `sasl`, otherwise off");
    /// With `brokers`: the login.
    sasl: Map(&SASL) => Absent;
    /// With `brokers`: passed to librdkafka.
    properties: Named(&TEXT) => Absent;
    /// For a whole attempt.
    timeout: DURATION => Is("10s");
    /// The [most records](../build/flow.md#concurrency) in flight at once, on each instance.
    concurrency: CONCURRENCY => Is("256");
    /// The longest that a broker can take to show readers a record that it has stored.
    lag: DURATION => Is("35s");
};

pub static EFFECT_TARGET: Table = table! {
    "Effect target", "[`type: effect`](../build/library.md#config).", with TARGET;
    /// For a whole attempt.
    timeout: DURATION => Is("10s");
    /// The [most calls](../build/flow.md#concurrency) in flight at once, on each instance.
    concurrency: CONCURRENCY => Is("64");
    /// What makes a repeat harmless.
    idempotency: Either(&[Choice(&["natural", "none"]), Map(&EFFECT_CONTRACT)]) => Is("none");
    /// Whether its calls carry the event's [trace](../operate/tracing.md#what-targets-get).
    propagate_trace: BOOLEAN => Is("true");
};

pub static CONTRACT: Table = table! {
    "Contract", "A [contract](../build/doubt.md#contracts) with one of `header`, `field`, `table` and `on_412`.";
    /// The HTTP or mail header in which the target honours a key.
    header: TEXT => Absent;
    /// Puts the header's key in double quotes, as the IETF draft has it.
    quoted: BOOLEAN => Is("false");
    /// The field at the top of a JSON or form body in which it honours a key.
    field: NAME => Absent;
    /// The Postgres table to which the key is written, in the statement's own transaction.
    table: TEXT => Absent;
    /// How long the target remembers a key.
    window: DURATION => Said("`30d` for a `table`; else required, or the preset's");
    /// For a conditional write: what a 412 means.
    on_412: Choice(&["done", "rejected"]) => Absent;
};

pub static EFFECT_CONTRACT: Table = table! {
    "Effect contract", "For [an effect](../build/library.md#config) that honours the key.";
    /// How long it recognises `call.key()`.
    window: DURATION => Required;
};

pub static RULE: Table = table! {
    "Rule", "The first [rule](../build/presets.md#rules) that matches gives the verdict. It needs `status`, `headers` or `when`.";
    /// A status such as `409`, or a class such as `5xx`.
    status: OneOrMore(&STATUS) => Said("any");
    /// Values of headers, all of which must be there. Case is ignored in names and values.
    headers: Named(&TEXT) => Absent;
    /// A condition over `response` (`status`, `headers` by lower-case name, `json` and `text`) and `request` (`method`,
    /// `path` with its query, and `text`).
    when: EXPRESSION => Absent;
    /// What such a response means. `unauthorized` is another spelling.
    verdict: Choice(&["done", "not_executed", "rejected", "unauthorised", "unknown", "unauthorized"]) => Required;
    /// With `unknown`. `false` forbids a resend under the contract, which leaves a lookup, a confirmation or a person.
    resend: BOOLEAN => Is("true");
    /// With `unknown`. `true` means that a lookup's "absent" never counts for this operation. "Found" still does.
    may_land_later: BOOLEAN => Is("false");
    /// Whether it is also tried on [the object that a lookup finds](../build/presets.md#rules-for-lookups).
    lookups: BOOLEAN => Is("false");
};

pub static RETRY: Table = table! {
    "Retry", "[Retries](../build/doubt.md#retries). Where only one of `initial` and `max` is given, the other gives way to it.";
    /// Attempts per operation.
    attempts: ATTEMPTS => Is("25");
    /// The first backoff.
    initial: DURATION => Is("200ms");
    /// The longest backoff.
    max: DURATION => Is("30m");
    /// How long to keep trying.
    deadline: DURATION => Is("12h");
};

pub static TLS: Table = table! {
    "TLS", "Each is a PEM file, or a secret that holds PEM. Files are read again when they change.";
    /// The CAs to trust in place of the system's. With `oauth2`, include the token endpoint's.
    ca: PEM => Said("the system's CAs");
    /// A client certificate with its chain. It goes with `key`.
    cert: PEM => Absent;
    /// The certificate's unencrypted key.
    key: PEM => Absent;
};

pub static HTTP_AUTH: Table = table! {
    "HTTP auth", "[Authentication](../build/http.md#authentication). Give one.";
    /// A token for `Authorization: Bearer`.
    bearer: SECRET => Absent;
    /// A user name and a password.
    basic: Map(&BASIC_AUTH) => Absent;
    /// A key in a header of the provider's choosing.
    header: Map(&HEADER_AUTH) => Absent;
    /// Tokens that Oncebox fetches and renews.
    oauth2: Map(&OAUTH2) => Absent;
    /// Signatures by AWS's Signature Version 4.
    aws: Map(&AWS_AUTH) => Absent;
};

pub static AWS_AUTH: Table = table! {
    "AWS auth", "[Signatures for AWS](../build/http.md#aws). They need the `aws` feature.";
    /// The service's signing name, such as `execute-api`, `lambda`, `sqs` or `s3`.
    service: TEXT => Required;
    /// The region to sign for.
    region: TEXT => Said("from AWS's settings");
    /// The profile in AWS's files that is the only source of credentials.
    profile: TEXT => Said("AWS's credential chain");
};

pub static EGRESS_PROXY: Table = table! {
    "Egress proxy", "An [HTTP proxy](../build/http.md#through-a-proxy) that takes CONNECT.";
    /// `http://HOST:PORT`. It may hold a percent-encoded `user:password@`.
    url: URL => Required;
    /// For basic authentication.
    username: SECRET => Absent;
    /// That user's password.
    password: SECRET => Absent;
    /// Domains, with their subdomains, and IP addresses or networks that are reached directly.
    bypass: OneOrMore(&TEXT) => Absent;
};

pub static BASIC_AUTH: Table = table! {
    "Basic auth", "HTTP basic authentication.";
    /// The user's name, or a key that stands for it.
    username: SECRET => Required;
    /// The user's password.
    password: SECRET => Absent;
};

pub static HEADER_AUTH: Table = table! {
    "Header auth", "A credential in a header.";
    /// The header, such as `X-API-Key`.
    name: TEXT => Required;
    /// Its whole value.
    value: SECRET => Required;
};

pub static OAUTH2: Table = table! {
    "OAuth2", "The client credentials grant.";
    /// The token endpoint. It gets the target's `timeout` and `tls`, but not its `headers`.
    token_url: URL => Required;
    /// The client's ID. A changed file is used from the next fetch.
    client_id: SECRET => Required;
    /// The client's secret, likewise.
    client_secret: SECRET => Required;
    /// The scopes to ask for.
    scope: OneOrMore(&TEXT) => Absent;
    /// More form fields, such as `audience`.
    params: Named(&TEXT) => Absent;
    /// `basic` sends the ID and secret in a header, percent-encoded as RFC 6749 asks; `body` sends them in the form.
    client_auth: Choice(&["basic", "body"]) => Is("basic");
};

pub static SIGN: Table = table! {
    "Sign", "[Signatures](../build/http.md#signatures) by Standard Webhooks.";
    /// Each of them signs.
    secrets: OneOrMore(&SECRET) => Required;
};

pub static PROBE: Table = table! {
    "Probe", "What is sent during an [outage](../build/flow.md#outages-and-bad-keys), so that no operation is risked.";
    /// The HTTP method.
    method: Choice(&["GET", "HEAD", "OPTIONS"]) => Is("GET");
    /// Added to the target's URL. It starts with `/`, and is no template.
    path: TEXT => Absent;
};

pub static SMTP_AUTH: Table = table! {
    "SMTP auth", "In place of credentials in the URL.";
    /// The user's name.
    username: SECRET => Required;
    /// The user's password, sent by `PLAIN` or else `LOGIN`.
    password: SECRET => Unless("oauth2");
    /// In its place, access tokens, sent by [`XOAUTH2`](../build/email.md#oauth2).
    oauth2: Map(&OAUTH2) => Absent;
};

pub static POSTGRES_AUTH: Table = table! {
    "Postgres auth", "Each stands either here or in the URL.";
    /// The role's name.
    username: SECRET => Absent;
    /// The role's password.
    password: SECRET => Absent;
};
