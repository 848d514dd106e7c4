//! A step, and what it can send.

use super::*;

const FIELDS: Kind = Either(&[Named(&Anything), IN_BRACES]);
const METHOD: Kind =
    Either(&[Choice(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]), IN_BRACES]);

pub static STEP: Table = table! {
    "Step", "One effect of a [workflow](../build/workflows.md#steps).", with CALL;
    /// Unique in its workflow.
    name: NAME => Required;
    /// Part of the operation key, like a workflow's.
    id: NAME => Said("its name");
    /// The target that it calls.
    target: NAME => Said("required, but for a `wait`");
    /// A list, from `event` or `steps`, [each item](../build/lists.md) of which gets an operation. Up to 1,000.
    for_each: EXPRESSION => Absent;
    /// In place of a call: [how long the run waits](../build/waits.md), up to `730d`.
    wait: Either(&[DURATION, Map(&WAIT)]) => Absent;
    /// With `wait`: the later events of its Kafka key that skip the rest of the run.
    unless: Map(&UNLESS) => Absent;
    /// Sends many events in one call.
    batch: Map(&BATCH) => Absent;
    /// In place of `request`: a question for a model.
    ai: Map(&AI) => Absent;
    /// A condition over `event` and `steps`. If it is false, the step is skipped.
    when: EXPRESSION => Absent;
    /// A read that must say yes first.
    precondition: Map(&PRECONDITION) => Absent;
    /// `hold` a rejected call for a person, or `fail` the run.
    on_reject: Choice(&["hold", "fail"]) => Is("hold");
    /// Says that nothing can [undo it](../build/workflows.md#compensation).
    irreversible: BOOLEAN => Is("false");
    /// What undoes it when a later step fails.
    compensate: Map(&COMPENSATION) => Absent;
};

pub static COMPENSATION: Table = table! {
    "Compensation", "[What undoes a step](../build/workflows.md#compensation). It needs `request`, `email`, `sql` or `message`.", with CALL;
    /// The target that it calls.
    target: NAME => Said("the step's");
};

pub static CALL: Table = table! {
    "Every call", "What a step and a compensation both have.";
    /// The key that is sent, to match an earlier consumer's. `op.key` in the request is then this text.
    key: TEMPLATE => Said("the operation key");
    /// What is sent to an HTTP or effect target.
    request: Map(&REQUEST) => Said("a `POST` of the payload");
    /// What is sent to an SMTP target.
    email: Map(&EMAIL) => Absent;
    /// What is run at a Postgres target.
    sql: Map(&SQL) => Absent;
    /// What is written to a Kafka target.
    message: Map(&MESSAGE) => Absent;
    /// What the receipt keeps of `response`: `status`, `headers` by lower-case name, `json` and `text`. Up to 16.
    /// One that is missing or too large is undefined.
    outputs: Named(&EXPRESSION) => Absent;
    /// Its own [contract](../build/doubt.md#contracts).
    idempotency: IDEMPOTENCY => Said("the target's");
    /// Rules that come before the target's.
    rules: OneOrMore(&Map(&RULE)) => Absent;
    /// How to ask whether it happened.
    lookup: Map(&LOOKUP) => Absent;
    /// The webhook that says so.
    confirm: Map(&CONFIRM) => Absent;
    /// Whether [a person](../build/workflows.md#approval) must say yes first.
    approval: BOOLEAN => Is("false");
};

pub static REQUEST: Table = table! {
    "Request", "A step's [request](../build/configuration.md#requests). An effect target takes only `json` or `body`.", with REQUEST_PARTS;
    /// The HTTP method.
    method: METHOD => Is("POST");
};

pub static REQUEST_PARTS: Table = table! {
    "Parts of a request", "Every value in them is a [template](../build/templates.md). Give at most one body.";
    /// Added to the target's URL. It starts with `/`.
    path: TEMPLATE => Absent;
    /// The query's fields. A list repeats its name: `tag=a&tag=b`.
    query: FIELDS => Absent;
    /// They override the target's headers and the content type.
    headers: Named(&TEMPLATE) => Absent;
    /// A body of any JSON shape.
    json: Anything => Absent;
    /// A form body, nested with brackets: `items[0][price]=5`.
    form: FIELDS => Absent;
    /// A text body. `""` sends none.
    body: TEMPLATE => Absent;
};

pub static EMAIL: Table = table! {
    "Email", "A step's [message](../build/email.md#the-step). It needs `text`, `html` or both.";
    /// One address, which is also the envelope's sender.
    from: TEMPLATE => Required;
    /// The recipients.
    to: OneOrMore(&TEMPLATE) => Required;
    /// Recipients of a copy. Null and empty text give none.
    cc: OneOrMore(&TEMPLATE) => Absent;
    /// Recipients of a blind copy, likewise.
    bcc: OneOrMore(&TEMPLATE) => Absent;
    /// Where replies go, likewise.
    reply_to: OneOrMore(&TEMPLATE) => Absent;
    /// The subject line.
    subject: TEMPLATE => Required;
    /// The body as plain text.
    text: TEMPLATE => Absent;
    /// The body as [HTML](../build/email.md#html).
    html: TEMPLATE => Absent;
    /// Further headers. Null leaves one out. It cannot hold those above, `Date`, `Message-ID`, the MIME headers or
    /// the key's header.
    headers: Named(&TEMPLATE) => Absent;
};

pub static SQL: Table = table! {
    "SQL", "A [statement](../build/postgres.md#statements) for a Postgres target.";
    /// One statement that starts with `insert`, `update`, `delete`, `merge`, `select`, `with`, `values`, `call`,
    /// `do`, `notify`, `refresh` or `truncate`. It is no template.
    statement: TEXT => Required;
    /// One template or constant for each of `$1` to `$n`, up to 1,000.
    params: List(&Anything) => Absent;
    /// How many rows it must affect or return. Any other count is rolled back and rejected.
    expect_rows: Count(0, 1_000_000_000) => Said("any");
};

pub static MESSAGE: Table = table! {
    "Message", "A [record](../build/kafka.md) for a Kafka target. Its header `id` is the operation key.";
    /// A topic that exists, and that the step's own workflow does not read.
    topic: TEMPLATE => Required;
    /// The record's key. Null gives none.
    key: TEMPLATE => Said("the event's");
    /// Further headers. Null leaves one out.
    headers: Named(&TEMPLATE) => Absent;
    /// The record's value, of any JSON shape.
    json: Anything => Said("the payload");
};

pub static WAIT: Table = table! {
    "Wait", "A [wait](../build/waits.md) whose end comes from the event.";
    /// A time in RFC 3339 or since 1970, from `event` or `steps`. One that has passed ends the wait at once.
    until: EXPRESSION => Required;
};

pub static UNLESS: Table = table! {
    "Unless", "The later events that [cancel a wait](../build/waits.md#unless). It needs `type` or `when`.";
    /// The later event's type.
    type: OneOrMore(&TEXT) => Said("any");
    /// A condition over the later `event`.
    when: EXPRESSION => Absent;
};

pub static BATCH: Table = table! {
    "Batch", "[Many events in one call](../build/batches.md). An SQL step takes only `size`, `wait` and `bytes`.";
    /// The most events in a call.
    size: Count(1, 1_000) => Is("100");
    /// How long an event waits for others, up to `1m`.
    wait: DURATION => Is("200ms");
    /// The largest body, up to `4MiB`.
    bytes: SIZE => Is("1MiB");
    /// With `ndjson`, each item is a line, and an item that is a list is a line for each of its elements.
    format: Choice(&["json", "ndjson"]) => Is("json");
    /// The body, with `batch.items` and `batch.key`.
    json: Anything => Said("the list of items");
    /// The list in `response` that has each item's result, in their order.
    results: EXPRESSION => Absent;
    /// Where `results` has only some items: the place of the item that a `result` is about, from 0.
    index: EXPRESSION => Absent;
    /// Rules whose `when` reads one item's `result`. An item that none matches is done.
    rules: OneOrMore(&Map(&RULE)) => Absent;
};

pub static AI: Table = table! {
    "AI", "A [question for a model](../build/ai.md). An object or a list in one of its templates is written as JSON.";
    /// The model's name.
    model: TEMPLATE => Required;
    /// The system message.
    system: TEMPLATE => Absent;
    /// The user message.
    prompt: TEMPLATE => Required;
    /// A [JSON Schema](../build/workflows.md#schemas), inline or in a file. It is sent as `response_format`, and the answer is checked
    /// against it.
    schema: JSON_SCHEMA => Absent;
    /// Sends `"strict": true` with the schema. OpenAI then wants every property `required`, and
    /// `additionalProperties: false`.
    strict: BOOLEAN => Is("false");
    /// From 0 up.
    temperature: NUMBER => Said("the server's");
    /// The longest answer: a whole number from 1 up. OpenAI's reasoning models take `max_completion_tokens`, under
    /// `parameters`, in its place.
    max_tokens: NUMBER => Said("the server's");
    /// More members for the body, such as `seed` or `max_completion_tokens`, written as in `request.json`. A
    /// `response_format` here replaces the schema's, and `null` sends none; the answer is still checked.
    parameters: Named(&Anything) => Absent;
};

pub static READ: Table = table! {
    "Every read", "What a lookup and a precondition both have. A read must change nothing, and has no body unless it is given one.",
    with REQUEST_PARTS;
    /// Whom to ask. An email's lookup names the provider's HTTP API here.
    target: NAME => Said("the step's");
    /// The HTTP method.
    method: Choice(&["GET", "HEAD", "POST"]) => Is("GET");
    /// For a Postgres target, in place of a request. It runs read-only.
    sql: Map(&SQL) => Absent;
};

pub static LOOKUP: Table = table! {
    "Lookup", "[Asks the provider](../build/doubt.md#lookups) whether the effect is there.", with READ;
    /// A condition over `response`, `event` and `op` that says it is.
    found: EXPRESSION => Said("required, but for an effect target");
    /// One that says it is not. Without it, a lookup never leads to a resend.
    absent: EXPRESSION => Said("never");
    /// The longest that the provider takes to show a write.
    lag: Either(&[DURATION, Count(0, 0)]) => Is("1m");
    /// What names the effect in the receipt, once it is found.
    provider_id: EXPRESSION => Said("as from the step's own response");
    /// What else the receipt then keeps.
    outputs: Named(&EXPRESSION) => Said("as from the step's own response");
    /// Also look before the first attempt, for what another consumer may have done. It needs `absent`.
    before_send: BOOLEAN => Is("false");
    /// How many lookups may fail to tell after each attempt.
    attempts: ATTEMPTS => Is("10");
    /// The first backoff between them.
    initial: DURATION => Is("500ms");
    /// The longest backoff. Left out, it is at least `initial`.
    max: DURATION => Is("1m");
    /// How often a held operation is looked up.
    recheck: DURATION => Is("5m");
};

pub static PRECONDITION: Table = table! {
    "Precondition", "[A read](../build/workflows.md#preconditions) that must still say yes just before each attempt.", with READ;
    /// A condition over `response`, `event`, `op` and `steps`.
    require: EXPRESSION => Required;
    /// What follows a no. `fail` compensates, and `retry` sends a held one without asking again.
    otherwise: Choice(&["skip", "hold", "fail"]) => Said("`hold` once an earlier step has had an effect, and else `skip`");
    /// Reads in a row that may give no answer before the step is held.
    attempts: ATTEMPTS => Is("10");
    /// How long a yes may wait for a permit before it is asked again. At least `1s`.
    valid_for: DURATION => Is("5s");
};

pub static CONFIRM: Table = table! {
    "Confirm", "How to read the provider's [webhook](../build/webhooks.md) about a step. Each expression is over `webhook`.";
    /// The endpoint's name.
    webhook: NAME => Required;
    /// Gives the operation key.
    operation: EXPRESSION => Required;
    /// A condition that says the call had its effect.
    succeeded: EXPRESSION => Required;
    /// Use it only for what is final: Oncebox then believes that the call had no effect.
    failed: EXPRESSION => Said("never");
    /// How long to wait: from the accepting reply, or from an attempt whose fate is unknown.
    deadline: DURATION => Required;
    /// With `false`, an accepted call succeeds at once, and a webhook only settles doubt.
    wait: BOOLEAN => Is("true");
    /// What names the effect in the receipt. Where the reply gives one too, the later counts.
    provider_id: EXPRESSION => Absent;
    /// What else the receipt keeps, likewise.
    outputs: Named(&EXPRESSION) => Absent;
};
