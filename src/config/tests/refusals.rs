use super::{SECRET, file, parse};

/// `‸` marks where the error must point.
fn assert_refused(marked: &str, expected: &str) {
    let (before, _) = marked.split_once('‸').expect("a marked position");
    let (line, column) =
        (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap().chars().count() + 1);
    let error = parse(&marked.replace('‸', "")).err().unwrap_or_else(|| panic!("accepted: {marked}"));
    assert!(
        error.starts_with(&format!("etc/o.yaml:{line}:{column}: CONFIG_")),
        "not at {line}:{column}: {error}"
    );
    assert!(error.contains(expected), "no `{expected}` in: {error}");
    assert!(!error.contains(SECRET), "leaked: {error}");
}

#[test]
fn at_the_top_level() {
    for (top, expected) in [
        ("‸retension: {}", "unknown key `retension`. Did you mean `retention`?"),
        ("‸name: again", "repeats the one on line 1"),
        ("journal: ‸kafka", "needs a `kafka` section"),
        ("journal: ‸locl", "Did you mean `local`?"),
        ("listen: ‸8686", "an IP address and port"),
        ("drain_timeout: ‸10", "with its unit"),
        ("‸drain_timeout:", "has no value"),
        ("data_dir: ‸${UNSET}", "CONFIG_ENV_MISSING: the environment variable UNSET"),
        ("data_dir: ‸${A:-${hunter2}}", "not nested"),
        ("limits: { record: ‸0 }", "a size from 1B"),
        ("decode: { id: ‸a..b }", "dotted path"),
        ("advertise: ‸http://me:hunter2@host", "cannot hold credentials"),
        ("api: { token: ‸'hunter2 }", "CONFIG_SYNTAX"),
        ("api: { token: $‸{TOKEN} }", "Put quotes around"),
        ("api: { ‸token:hunter2 }", "unknown key."),
        ("kafka: ‸{ topics: t }", "`brokers` is missing"),
        ("kafka: { brokers: ‸'me:hunter2@b', topics: t }", "credentials go in"),
        ("kafka: { brokers: b, topics: [‸'outbox.*'] }", "start a pattern with `^`"),
        ("kafka: { brokers: b, topics: [‸'^('] }", "not a valid pattern"),
        ("kafka: { brokers: b, topics: [‸_oncebox.a.b] }", "never a source"),
        ("kafka: { brokers: b, topics: t, properties: { ‸sasl.password:hunter2 } }", "a name is"),
        ("---\n‸name: other", "second YAML document"),
    ] {
        assert_refused(&file(top, "", ""), expected);
    }
}

#[test]
fn properties_that_would_weaken_a_guarantee() {
    for property in [
        "enable.auto.commit: true",
        "auto.commit.enable: true",
        "enable.auto.offset.store: true",
        "topic.auto.offset.reset: latest",
        "acks: 1",
        "topic.request.required.acks: 1",
        "enable.idempotence: false",
        "isolation.level: read_uncommitted",
        "group.id: x",
        "metadata.broker.list: x",
        "topic.metadata.refresh.interval.ms: 30001",
        "topic.metadata.refresh.interval.ms: -1",
    ] {
        let top = format!(
            "kafka: {{ brokers: b, topics: t, properties: {{ sasl.password: {SECRET}, ‸{property} }} }}"
        );
        assert_refused(&file(&top, "", ""), "CONFIG_UNSAFE_PROPERTY");
    }
}

#[test]
fn in_a_target() {
    for (target, expected) in [
        ("‸timout: 1s", "targets.billing: unknown key `timout`. Did you mean `timeout`?"),
        ("concurrency: ‸'${TOKEN}'", "a whole number from 1"),
        ("idempotency: ‸{ header: Key }", "`window` is missing"),
        ("idempotency: ‸naturel", "Did you mean `natural`?"),
        ("retry: { initial: 1m, max: ‸1s }", "shorter than `initial`"),
        ("auth: ‸hunter2", "`key: value` pairs"),
        ("auth: { ‸hunter2 }", "Expected one of: bearer, basic, header"),
        ("auth: { bearer: hunter2, basic: ‸{ username: a } }", "together with `bearer`"),
        ("auth: { bearer: hunter2 }, headers: { ‸Authorization: x }", "the target's `auth`"),
        ("headers: { ‸Host: x }", "sets `host` itself"),
        ("headers: { A: ‸'${YAML}' }", "line break"),
    ] {
        assert_refused(&file("", target, ""), expected);
    }
}

#[test]
fn in_a_step() {
    for (step, expected) in [
        ("‸lokup: {}", "Did you mean `lookup`?"),
        ("}, ‸{ name: charge, target: billing", "is named `charge` too"),
        ("key: ‸fixed", "the same for every event"),
        ("outputs: { id: ‸event.id }", "unknown variable `event`"),
        ("outputs: { id: ‸'{{ response.status }}' }", "Remove the `{{`"),
        ("request: { method: ‸PSOT }", "Did you mean `POST`?"),
        ("request: { path: ‸'{{ event.key }}/a' }", "must start with `/`"),
        ("request: { path: ‸/a/%2e./b }", "`..` segment"),
        ("request: { path: ‸'/{{ event.key | urlencode }}' }", "percent-encoded already"),
        ("request: { json: {}, form: ‸{} }", "together with `json`"),
        ("request: { ‸json: }", "Remove the key to send the payload"),
        ("request: { json: { a: {‸{ event.id }} } }", "Put quotes around"),
        ("request: { body: ‸'hunter2 {{ event.id' }", "not a valid template"),
        ("request: { body: ‸'{{ event.paylod.a }}' }", "`event.paylod`. Did you mean `payload`?"),
        ("request: { body: ‸'{{ payload.a }}' }", "Did you mean `event.payload`?"),
        ("request: { body: ‸'{{ ${TOKEN} }}' }", "unknown variable"),
        ("request: { body: ‸'{% if evnt.id %}{% endif %}' }", "Did you mean `event`?"),
        ("request: { body: ‸'{{ event.id | uper }}' }", "Did you mean `upper`?"),
        ("request: { body: ‸'{{ event.id is not defind }}' }", "Did you mean `defined`?"),
        ("request: { body: ‸\"{{ '${YAML}' }}\" }", "would change the code"),
        ("request: { headers: { ‸Cookie: hunter2 } }", "the target's `auth`"),
        ("request: { headers: { ‸X-Api-Key: hunter2 } }", "the target's `auth`"),
        ("request: { headers: { ‸content-length: 1 } }", "itself"),
        ("request: { headers: { ‸idempotency-key: a } }", "a step's `key`"),
        ("request: { headers: { a: 1, ‸A: 2 } }", "given twice"),
    ] {
        assert_refused(&file("", "idempotency: { header: Idempotency-Key, window: 1h }", step), expected);
    }
}

#[test]
fn in_names_and_addresses() {
    for (from, to, expected) in [
        ("shop", "‸../shop", "part of topic names and paths"),
        ("shop", "‸a.b", "part of topic names and paths"),
        ("type: http", "type: ‸amqp", "Expected one of: http"),
        ("'http://127.0.0.1:1'", "‸'ftp://me:hunter2@host'", "starts with http://"),
        ("'http://127.0.0.1:1'", "‸'http://{{ event.key }}'", "not a template"),
        ("target: billing", "target: ‸biling", "unknown target `biling`. Did you mean `billing`?"),
        (
            "workflows: {",
            "workflows: { a: { id: paid, steps: { name: s, target: billing } }, ‸",
            "same id as the workflow `a`",
        ),
        ("paid: {", "paid: { match: { ‸type: }, ", "has no value"),
    ] {
        assert_refused(&file("", "", "").replace(from, to).replace("‸ ", "‸"), expected);
    }
}

#[test]
fn whole_files() {
    let laughs: String =
        (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let tower: String = (1..99).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, expected) in [
        ("#".repeat((1 << 20) + 1), "limit of 1 MiB"),
        (format!("a0: &a0 x\n{laughs}"), "aliases expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(1000)), "aliases expanded"),
        (format!("a0: &a0 x\n{tower}"), "32 levels"),
        ("[".repeat(100_000), "32 levels"),
        ("- ".repeat(100_000), "32 levels"),
        ("a: &a [*a]".to_owned(), "its own anchor"),
        (file("", "", &format!("key: '{{{{ {}1 }}}}'", "1+".repeat(100_000))), "limit of 256 names"),
        (file("", "", &format!("key: '{{{{ {}1 }}}}'", "(".repeat(250))), "not a valid template"),
        (file("", "", &format!("key: '{}'", "{% if 1 %}".repeat(50_000))), "CONFIG_TEMPLATE"),
        (file("", "", &format!("key: '{{% if 1 %}}{}'", "{% elif 1 %}".repeat(50_000))), "256 tags"),
        // Just inside both limits, the compiler gets as far as the unknown name.
        (
            file(
                "",
                "",
                &format!(
                    "key: '{{% if 1 %}}{}{{{{ {}nope }}}}{{% endif %}}'",
                    "{% elif 1 %}".repeat(253),
                    "1+".repeat(127)
                ),
            ),
            "`nope`",
        ),
        ("name:\u{a0}a\nlisten: b\n".to_owned(), "no-break space"),
        ("{\n// note\n\"name\": 1 }".to_owned(), "starts with `#`"),
        ("```yaml\nname: a\n```".to_owned(), "Markdown fence"),
        ("log:\n\tlevel: info".to_owned(), "Indent with spaces"),
        ("# nothing\n".to_owned(), "is empty"),
    ] {
        let error = parse(&text).err().expect("refused");
        assert!(error.contains(expected), "no `{expected}` in: {error}");
    }
}
