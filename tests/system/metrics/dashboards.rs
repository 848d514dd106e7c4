//! The dashboards' queries and the alerts, in a real Prometheus that scrapes a running Oncebox.

use regex_lite::Regex;

use super::{
    prometheus::Prometheus,
    shift::{DUPLICATES, Shift},
    *,
};

fn dashboards() -> Vec<Value> {
    let files = files_under(&repository_file("dashboards/grafana"));
    files.iter().map(|file| serde_json::from_slice(&fs::read(file).unwrap()).unwrap()).collect()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    items(&dashboard["panels"]).flat_map(|panel| items(&panel["panels"]).chain([panel]))
}

#[test]
fn every_panel_has_a_place_of_its_own_a_description_and_one_deployment() {
    let selector = Regex::new(r#"\b(?:oncebox_\w+|up)\b(\{job="\$job")?"#).unwrap();
    for dashboard in dashboards() {
        let mut cells = BTreeSet::new();
        for panel in panels(&dashboard).filter(|panel| panel["type"] != "row") {
            let (title, [x, y, w, h]) =
                (&panel["title"], ["/x", "/y", "/w", "/h"].map(|it| count(&panel["gridPos"], it)));
            let is_free = (x..x + w).all(|x| x < 24 && (y..y + h).all(|y| cells.insert((x, y))));
            assert!(is_free && !text(panel, "description").is_empty(), "{title}");
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
            for query in items(&panel["targets"]).map(|target| text(target, "expr")) {
                assert!(selector.captures_iter(query).all(|found| found.get(1).is_some()), "{query}");
            }
        }
        assert!(!cells.is_empty());
    }
}

#[test]
fn prometheus_has_data_for_every_query_and_agrees_with_the_receiver() {
    let mut shift = Shift::new();
    let prometheus = Prometheus::scraping(&shift.oncebox);
    shift.oncebox.start();
    shift.stop_a_shard();
    // A series that appeared only with its first event would lose that event from every rate.
    for query in [
        "oncebox_uncertain_total",
        "oncebox_settled_total",
        "oncebox_holds_total",
        "oncebox_decisions_total",
        "oncebox_operation_attempts_count",
        "oncebox_queue_oldest_seconds",
        "oncebox_queue_in_doubt",
    ] {
        prometheus.wait_for_sum(query, 0);
    }
    shift.work();

    let log = shift.scene.receiver.log();
    let (sends, lookups): (Vec<_>, Vec<_>) = log.iter().partition(|call| call.path == "/effects");
    // Events 7, 9 and 10 took effect too, and Oncebox must not claim to know it.
    let known = |call: &&&Call| ![7, 9, 10].contains(&call.number);
    let ended = |call: &&&Call| ![4, 7, 10].contains(&call.number);
    let lost_replies = sends.iter().filter(|call| call.answered_at.is_none()).count();
    let shards = shift.oncebox.status();
    let stopped =
        items(&shards["shards"]).filter(|it| it["partition"] == 0 && it["state"] == "stopped").count();
    assert_eq!((shift.scene.receiver.effects(), lost_replies, stopped), (11, 7, 1));
    for (query, expected) in [
        (
            r#"oncebox_effects_total{outcome="succeeded"}"#,
            sends.iter().filter(known).filter(|it| it.took_effect).count(),
        ),
        (r#"oncebox_attempts_total{target!="dead"}"#, sends.len()),
        ("oncebox_lookups_total", lookups.len()),
        ("oncebox_operation_attempts_sum", sends.iter().filter(ended).count()),
        ("oncebox_operation_attempts_count", 10),
        ("oncebox_duplicates_total", DUPLICATES),
        ("oncebox_uncertain_total", lost_replies),
        (r#"oncebox_settled_total{target="api", how="resend"}"#, 1),
        (r#"oncebox_settled_total{target="keyless", how="lookup"}"#, 1),
        (r#"oncebox_settled_total{target="keyless", how="webhook"}"#, 1),
        (r#"oncebox_settled_total{target="keyless", how="person"}"#, 2),
        ("oncebox_settled_total", 5),
        ("oncebox_holds_total", 7),
        (r#"oncebox_effects_total{outcome="held"}"#, 6),
        (r#"oncebox_decisions_total{action=~"retry|assign|confirm|cancel|correct"} == 1"#, 5),
        ("oncebox_decisions_total", 5),
        (r#"oncebox_queue_operations{owner="payments", code="UNCERTAIN"}"#, 1),
        (r#"oncebox_queue_operations{owner="other", code="REJECTED"}"#, 1),
        (r#"oncebox_queue_operations{owner="none"}"#, 1),
        ("oncebox_queue_operations", 3),
        (r#"oncebox_queue_in_doubt{owner="payments"}"#, 1),
        ("oncebox_queue_in_doubt", 1),
        (r#"oncebox_queue_oldest_seconds{owner="mail"}"#, 0),
        ("count(0 < oncebox_queue_oldest_seconds < 600)", 3),
        (r#"oncebox_target_paused{target="dead"}"#, 1),
        (r#"oncebox_paused_by_person{scope="workflow", name="keyed"}"#, 1),
        (r#"oncebox_shards{state="stopped"} - scalar(count(oncebox_shard_stopped))"#, 0),
    ] {
        prometheus.wait_for_sum(query, expected);
    }

    let (dashboards, mut queries) = (dashboards(), 0);
    for dashboard in &dashboards {
        let job = items(&dashboard["templating"]["list"]).find(|it| it["name"] == "job").unwrap();
        let source =
            text(job, "query").strip_prefix("label_values(").and_then(|it| it.strip_suffix(", job)"));
        let (labels, _) = prometheus.query(source.unwrap()).remove(0);
        for query in panels(dashboard).flat_map(|panel| items(&panel["targets"])).map(|it| text(it, "expr")) {
            assert!(!query.contains("vector(") && !query.contains("absent"), "it cannot be empty: {query}");
            let query = query.replace("$job", text(&labels, "job"));
            let query = query.replace("$__rate_interval", "10m").replace("$__range", "1h");
            wait_until(&format!("a number above 0 from {query}"), || {
                prometheus.query(&query).iter().any(|(_, value)| value.is_finite() && *value > 0.0)
            });
            queries += 1;
        }
    }
    assert!(queries > 30, "the search has stopped finding queries");

    // promtool's series are made up, so only this shows that the rules name real ones.
    let (rules, page) = (alert_rules(), shift.oncebox.get("/metrics").unwrap().body);
    let name = Regex::new(r"oncebox_\w+").unwrap();
    for name in rules.iter().flat_map(|rule| name.find_iter(text(rule, "expr"))).map(|it| it.as_str()) {
        let is_there = page.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
        assert!(is_there || name == "oncebox_shard_paused", "no series is named {name}");
    }
    for alert in ["ShardStopped", "TargetPaused", "EffectInDoubt", "PauseForgotten", "HeartbeatMissing"] {
        prometheus.wait_for_sum(&format!(r#"group(ALERTS{{alertname="Oncebox{alert}"}})"#), 1);
    }
    prometheus.wait_for_sum(r#"absent(ALERTS{alertname=~"Oncebox(WorkflowPaused|ShardPaused|Down)"})"#, 1);
    report(format!("{queries} queries of {} dashboards returned a number above 0", dashboards.len()));
}
