//! What a statement can say, what goes in and out of it, and what its errors mean.

use super::*;

fn event_with(payload: &str) -> Record {
    Record { value: payload.into(), ..Record::event(0, "key") }
}

fn tried_once(database: &Database, changes: Value) -> Value {
    json!({ "db": with(postgres(&database.url(), json!({ "retry": { "attempts": 1 } })), changes) })
}

#[test]
fn values_of_every_kind_go_in_and_come_back_with_their_digits() {
    let hostile = r#""'); drop table paid; -- $1 \\ \" {{ 7 * 7 }} ${HOME} \n é💳""#;
    let hostile_list = format!(r#"[{hostile},"NULL",null,"a,b","}}",""]"#);
    // The column's type, the event's JSON, and the response's where that differs.
    let cases = [
        ("numeric", "12345678901234567890.123456789010", None),
        ("numeric(6,2)", r#""10.1""#, Some("10.10")),
        ("bigint", "9007199254740993", None),
        ("smallint", "-7", None),
        ("float8", "0.1", None),
        ("boolean", "true", None),
        ("int", "null", None),
        (
            "uuid",
            r#""0B9E7C1A-0000-4000-8000-00000000000A""#,
            Some(r#""0b9e7c1a-0000-4000-8000-00000000000a""#),
        ),
        (
            "timestamptz",
            r#""2026-01-02T05:04:05.678901+02:00""#,
            Some(r#""2026-01-02T03:04:05.678901+00:00""#),
        ),
        ("date", r#""2026-01-02""#, None),
        ("interval", r#""1 day 02:00:00""#, None),
        ("bytea", r#""\\x00ff""#, None),
        ("mood", r#""glad""#, None),
        ("text", hostile, None),
        ("text", "10.10", Some(r#""10.10""#)),
        ("jsonb", r#"{"a":[1.10,null]}"#, None),
        ("jsonb", "[1,2]", None),
        ("json", r#""{\"stays\":\"text\"}""#, None),
        ("text[]", hostile_list.as_str(), None),
        ("numeric[]", "[[1.10,2],[3,4]]", None),
        ("int[]", "[]", None),
        ("jsonb[]", r#"[{"a":"\""},[1]]"#, None),
        ("moods", r#"["glad"]"#, None),
    ];
    let list = |item: &dyn Fn(usize) -> String| (0..cases.len()).map(item).collect::<Vec<_>>().join(",");
    let database = Database::new();
    database.sql(&format!(
        "create type mood as enum ('glad'); create domain moods as mood[]; create table kinds ({})",
        list(&|n| format!("c{n} {}", cases[n].0))
    ));
    let statement = format!("insert into kinds values ({}) returning *", list(&|n| format!("${}", n + 1)));
    let params = (0..cases.len()).map(|n| format!("{{{{ event.payload.values[{n}] }}}}")).collect();
    let url = format!("{}?options=-c%20timezone%3DUTC", database.url());
    let targets = json!({ "db": postgres(&url, json!({ "idempotency": "transactional" })) });
    let mut oncebox = instance(targets, [sql(&statement, params)]);
    run(&mut oncebox, [event_with(&format!(r#"{{"values":[{}]}}"#, list(&|n| cases[n].1.to_owned())))]);

    let operation = &operations(&oncebox, 0)[0];
    let stored: Value =
        serde_json::from_str(&database.sql("set timezone = 'UTC'; select to_json(kinds) from kinds"))
            .unwrap();
    for (n, (kind, sent, returned)) in cases.iter().enumerate() {
        let (column, expected) = (format!("c{n}"), returned.unwrap_or(sent));
        assert_eq!(stored[&column].to_string(), expected, "{kind} in the table");
        assert_eq!(
            operation["outputs"]["reply"]["rows"][0][&column].to_string(),
            expected,
            "{kind}: {operation}"
        );
    }
    assert_eq!(database.sql("select count(*) from paid"), "0");
}

#[test]
fn an_upsert_keeps_the_last_value_of_each_key() {
    let database = Database::new();
    database.sql("create table latest (key text primary key, n int, writes int default 1)");
    let upsert = "insert into latest values ($1, $2) on conflict (key) do update set n = excluded.n, writes = latest.writes + 1";
    let step = sql(upsert, json!(["{{ event.key }}", "{{ event.payload.n }}"]));
    let mut oncebox =
        instance(json!({ "db": postgres(&database.url(), json!({ "idempotency": "natural" })) }), [step]);
    oncebox.configure(json!({ "workflows": { "w0": { "ordering": null } } }));
    run(&mut oncebox, events(0..30, 3).chain(events(10..20, 3)));
    assert_eq!(database.sql("select * from latest order by key"), "key-0|27|10\nkey-1|28|10\nkey-2|29|10");
}

#[test]
fn a_column_that_changes_its_type_rejects_only_what_the_new_type_cannot_hold() {
    let database = Database::new();
    database.sql("create table amounts (id serial, amount int check (amount >= 0))");
    let insert = sql("insert into amounts (amount) values ($1)", json!(["{{ event.payload.amount }}"]));
    let migrate = with(
        sql("do 'begin alter table amounts alter amount type numeric; end'", json!([])),
        json!({ "name": "migrate" }),
    );
    let target = postgres(&database.url(), json!({ "idempotency": "transactional", "concurrency": 1 }));
    let mut oncebox = instance(json!({ "db": target }), []);
    let steps = [with(insert, json!({ "on_reject": "fail" })), migrate];
    oncebox.configure(json!({ "workflows": { "w0": { "pause_after": "never", "steps": steps } } }));
    let amounts = [json!(1), json!(2.5), json!("none"), json!(-1), json!(3)];
    let event = |(number, amount)| Record {
        value: json!({ "amount": amount }).to_string().into(),
        ..Record::event(number, "a")
    };
    run(&mut oncebox, (0..).zip(amounts).map(event));

    // The gap in the sequence shows that the one rejected while it ran has run once.
    assert_eq!(database.sql("select * from amounts order by id"), "1|1\n2|2.5\n4|3");
    let insert_of =
        |number| oncebox.show(&event_id(number)).into_iter().find(|it| it["step"] == "write").unwrap();
    assert_eq!(verdicts(&insert_of(1)), ["done"]);
    assert_ended(&insert_of(2), "rejected", "22P02");
    assert_ended(&insert_of(3), "rejected", "23514");
}

#[test]
fn an_update_that_misses_its_count_is_rolled_back_with_its_key() {
    let database = Database::new();
    database.sql("insert into paid (n) values (1), (2), (2)");
    let update = "update paid set n = -n where n = $1";
    let step = |n: u64| with(sql(update, json!([n])), json!({ "sql": { "expect_rows": 1 } }));
    let mut oncebox =
        instance(tried_once(&database, json!({ "idempotency": "transactional" })), [1, 2, 3].map(step));
    run(&mut oncebox, events(0..1, 1));
    let operations = operations(&oncebox, 0);
    assert_eq!(operations[0]["outputs"]["reply"], json!({ "count": 1, "rows": [] }));
    assert_ended(&operations[1], "rejected", "`expect_rows` is 1 and the count was 2");
    assert_ended(&operations[2], "rejected", "`expect_rows` is 1 and the count was 0");
    assert_eq!(database.sql("select array_agg(n order by id) from paid"), "{-1,2,2}");
    assert_eq!(database.sql("select operation from oncebox_operations"), text(&operations[0], "key"));

    // Journals hold both forms for ever.
    let request =
        json!({ "method": "SQL", "path": update, "headers": [["expect-rows", "1"]], "body": "[2]" });
    assert_eq!(operations[1]["request"], request);
    let definition =
        format!(r#""sql":{{"statement":"{update}","params":[{{"plain":"2"}}],"expect_rows":1}}"#);
    let holds_it =
        |file: &std::path::PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(&definition);
    assert!(files_under(&oncebox.path("data/journal")).iter().any(holds_it));
}

#[test]
fn each_error_has_its_verdict_and_leaves_no_row() {
    let database = Database::new();
    database.sql(
        "create table once (n int constraint only_once unique); insert into once values (1);
         create table late (n int references once (n) deferrable initially deferred)",
    );
    let after_a_row = |code: &str| format!("do $$ begin insert into paid (n) values (1); {code}; end $$");
    let raise = |state: &str| after_a_row(&format!("raise 'card 4242' using errcode = '{state}'"));
    // A cursor that is held past its transaction runs within COMMIT.
    let in_commit =
        |query: &str| after_a_row(&format!("execute 'declare held cursor with hold for {query}'"));
    let cases = [
        ("insert into once values (1)".to_owned(), "rejected", "SQLSTATE 23505 (unique_violation)"),
        ("insert into paid (n) values ('card 4242')".to_owned(), "rejected", "22P02"),
        ("insert into missing values (1)".to_owned(), "rejected", "42P01"),
        ("insert paid".to_owned(), "rejected", "42601"),
        (after_a_row("commit"), "rejected", "2D000"),
        (after_a_row("insert into late values (2)"), "rejected", "23503"),
        (in_commit("select 1 / n from generate_series(0, 0) n"), "rejected", "22012"),
        (in_commit("select pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"), "unknown", "at COMMIT"),
        (after_a_row("perform pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"), "not_executed", "57P01"),
        (raise("P0001"), "rejected", "P0001"),
        (raise("42501"), "unauthorised", "42501"),
        (raise("40001"), "not_executed", "40001"),
        (raise("40P01"), "not_executed", "40P01"),
        (raise("55P03"), "not_executed", "55P03"),
        (raise("53300"), "not_executed", "53300"),
        (raise("25006"), "not_executed", "25006"),
    ];
    let rule = json!({ "when": "response.json.constraint == 'only_once' and response.json.sqlstate == '23505'", "verdict": "done" });
    let ruled = with(sql(&cases[0].0, json!([])), json!({ "rules": [rule] }));
    let nul = sql("insert into paid (n) values (length($1))", json!(["{{ event.payload.text }}"]));
    let slow = with(sql(&after_a_row("perform pg_sleep(600)"), json!([])), json!({ "target": "hasty" }));
    let steps = cases.iter().map(|(statement, ..)| sql(statement, json!([]))).chain([ruled, nul, slow]);
    // One connection, so that each statement meets what the one before it left.
    let mut targets = tried_once(&database, json!({ "concurrency": 1 }));
    targets["hasty"] = with(targets["db"].clone(), json!({ "timeout": "2s" }));
    let mut oncebox = instance(targets, steps);
    run(&mut oncebox, [event_with(r#"{"text":"a\u0000b"}"#)]);

    let others = [("done", "23505"), ("rejected", "22021"), ("not_executed", "")];
    let expected: Vec<_> = cases.iter().map(|(_, verdict, cause)| (*verdict, *cause)).chain(others).collect();
    let operations = operations(&oncebox, 0);
    assert_eq!(operations.len(), expected.len());
    for (operation, (verdict, cause)) in operations.iter().zip(expected) {
        assert_ended(operation, verdict, cause);
    }
    assert!(text(&operations[1]["history"][0], "response").contains("card 4242"));
    assert!(!oncebox.log().contains("card 4242"));
    let sessions = "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'oncebox'";
    wait_until("the server to end the slow statement", || database.sql(sessions) == "0");
    assert_eq!(database.sql("select count(*) from paid"), "0");
}

#[test]
fn rows_past_the_limit_are_counted_but_left_out() {
    let database = Database::new();
    let step = sql("insert into paid (n) select generate_series(1, 20000) returning n * 1.0 as n", json!([]));
    let outputs = json!({
        "reply": null,
        "seen": "[response.json.count, response.json.is_cut, response.json.rows[5500].n]",
        "bytes": "response.text | length",
    });
    let mut oncebox = instance(tried_once(&database, json!({})), [with(step, json!({ "outputs": outputs }))]);
    oncebox.configure(json!({ "limits": { "response": "100KiB" } }));
    run(&mut oncebox, events(0..1, 1));
    let outputs = &operations(&oncebox, 0)[0]["outputs"];
    assert_eq!(outputs["seen"].to_string(), "[20000,true,5501.0]");
    assert!(count(outputs, "/bytes") <= 100 << 10);
    assert_eq!(database.sql("select count(*) from paid"), "20000");
}

#[test]
fn quotes_and_comments_hide_what_looks_like_syntax() {
    let database = Database::new();
    let statement = r#"/* $7; /* nested */ ; */ (SELECT $1::int as "$8;", '$9;''' as a$2, E'\';''$9' as b,
        $$;$9$$ as c, $x$ $$; $x$ as d, '{ {1,2} }'::int[] as e, '{%' as f from ${TABLE}) ; -- $9;"#;
    let mut oncebox = instance(tried_once(&database, json!({})), [sql(statement, json!([5]))]);
    oncebox.set_env("TABLE", "generate_series(1, 1)");
    run(&mut oncebox, events(0..1, 1));
    let row =
        json!({ "$8;": 5, "a$2": "$9;'", "b": "';'$9", "c": ";$9", "d": " $$; ", "e": [[1, 2]], "f": "{%" });
    assert_eq!(operations(&oncebox, 0)[0]["outputs"]["reply"]["rows"], json!([row]));
}

#[test]
fn a_bad_statement_or_url_is_refused_at_load() {
    let port = ReservedPort::default();
    let url = format!("postgres://app:s3cret@{}/reports", port.address());
    let statements = [
        ("select '{{ event.key }}'", json!([]), "not a template"),
        ("select {% if x %} 1 {% endif %}", json!([]), "not a template"),
        ("select $1, $2", json!([1]), "uses $2, but `params` has 1"),
        ("select $0", json!([]), "uses $0"),
        ("select '$1'", json!([1]), "does not use $1"),
        ("select $1", json!("{{ event.key }}"), "expected a list"),
        ("select $1", json!(["{{ evnt.key }}"]), "CONFIG_TEMPLATE"),
        ("select 1; select 2", json!([]), "more than one statement"),
        ("/* select */ COMMIT", json!([]), "must start with one of"),
        ("set role postgres", json!([]), "must start with one of"),
        ("-- nothing", json!([]), "must start with one of"),
        (r"select E'open\'", json!([]), "not closed"),
        ("select 1 /* /* */", json!([]), "not closed"),
        ("select $${}$$", json!([]), "not closed"),
    ];
    let targets = [
        (json!({ "url": url.replace("postgres:", "mysql:") }), "expected postgres://"),
        (json!({ "url": url.replace("/reports", "") }), "expected postgres://"),
        (json!({ "url": url.replace("app:", "app:a@") }), "Percent-encode"),
        (json!({ "url": url.replace("app:", "app:a/") }), "Percent-encode"),
        (json!({ "url": format!("{url}?s3cret=1") }), "is unknown"),
        (json!({ "url": format!("{url}?sslmode=allow") }), "`sslmode` is one of"),
        (json!({ "url": format!("{url}?sslrootcert=ca.pem") }), "in the target's `tls`"),
        (json!({ "url": format!("{url}?sslmode=disable"), "tls": { "ca": "ca.pem" } }), "Keep one"),
        (json!({ "auth": { "password": "s3cret" } }), "Keep one"),
    ];
    let statements = statements.map(|(statement, params, words)| (json!({}), sql(statement, params), words));
    for (target, step, words) in
        statements.into_iter().chain(targets.map(|(it, words)| (it, insert_paid(), words)))
    {
        let story = format!("{target} {step}");
        let output =
            instance(json!({ "db": postgres(&url, target) }), [step]).try_cli(&["run", "--from", "-"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(words) && !said.contains("s3cret"),
            "{story}: {said}"
        );
    }
}
