use super::*;

fn actions(operation: &Value) -> Vec<String> {
    let action = |it: &Value| {
        let mark = |name: &str, mark| if it[name] == true { mark } else { "" };
        format!(
            "{}{}{}",
            text(it, "action"),
            mark("needs_accept_risk", "+risk"),
            mark("needs_second", "+second")
        )
    };
    operation["actions"].as_array().unwrap().iter().map(action).collect()
}

#[test]
fn a_case_says_what_may_have_happened_what_waits_and_what_to_do() {
    let receiver = receiver();
    let step =
        |name: &str| json!({ "name": name, "target": "api", "request": { "path": format!("/{name}") } });
    let deliver = json!({
        "runbook": "https://wiki.example.com/pay",
        "second_person": ["accept_risk"],
        "steps": [step("reserve"), step("charge"), step("ship")],
    });
    let config = json!({ "workflows": { "deliver": deliver }, "targets": { "api": { "owner": "payments", "timeout": "1s" } } });
    let doubtful = || event(0, "\x1b]0;ann\x07", "doubt");
    let behind = (1..8).map(|number| event(number, "\x1b]0;ann\x07", "fine"));
    let oncebox = after(&receiver, config, [doubtful(), doubtful(), doubtful()].into_iter().chain(behind));

    let case = shown(&oncebox, 0);
    assert_eq!((count(&case, "/duplicates"), count(&case, "/waiting_behind")), (2, 7));
    assert_eq!(numbers(&case["behind"]), [1, 2, 3, 4, 5]);
    let (charge, key) = (&case["operations"][1], text(&case["operations"][1], "key"));
    assert_eq!(
        (text(charge, "owner"), text(charge, "runbook")),
        ("payments", "https://wiki.example.com/pay")
    );
    assert!(charge["happened"][0].as_str().unwrap().starts_with("It may have taken effect"), "{charge}");
    assert_eq!(charge["happened"][1], "Step reserve at api took effect, and nothing undoes it.");
    assert_eq!(
        (&charge["run"], &charge["request"]["path"]),
        (&case["operations"][0]["key"], &json!("/charge"))
    );
    assert_eq!(actions(charge)[..2], ["confirm", "retry+risk+second"]);
    assert!(!actions(charge).contains(&"compensate".to_owned()), "{charge}");
    assert_eq!(case["operations"][2]["waits_for"], "step charge of its run, which is held");
    assert_eq!(shown(&oncebox, 4)["operations"][0]["blocked_by"]["key"], key);

    let printed = oncebox.cli(&["show", key]);
    for line in [
        "  duplicates   2 seen",
        "  behind it    7 more",
        "status 500",
        "\\u{1b}[2Jbroken",
        "  owner        payments",
    ] {
        assert!(printed.contains(line), "{line}: {printed}");
    }
    for output in [printed, oncebox.cli(&["show", key, "--json"])] {
        assert!(!output.contains(|it: char| it.is_control() && it != '\n'), "{output:?}");
    }
}

#[test]
fn a_correction_shows_while_it_waits_and_links_both_operations() {
    let receiver = receiver();
    let deliver = json!({ "correctable": ["fate", "note"], "second_person": ["correct"] });
    let mut oncebox =
        after(&receiver, json!({ "workflows": { "deliver": deliver } }), [event(0, "ann", "reject")]);
    let held = shown(&oncebox, 0)["operations"][0].take();
    assert_eq!(held["correctable"], json!({ "fate": "reject", "note": null }));
    assert_eq!(held["happened"], json!(["It took no effect."]));
    let key = text(&held, "key");

    oncebox.set_env("ONCEBOX_ACTOR", "ann");
    oncebox.cli(&[
        "resolve",
        key,
        "correct",
        "--set",
        "fate=fine",
        "--revision",
        text(&held, "revision"),
        "--reason",
        "typo",
    ]);
    let waiting = shown(&oncebox, 0)["operations"][0].take();
    assert_eq!(
        (&waiting["awaits_second"]["fields"], &waiting["notes"][0]["kind"]),
        (&json!({ "fate": "fine" }), &json!("request"))
    );
    assert_eq!(waiting["waits_for"], "a second person, other than ann");
    assert!(
        oncebox
            .cli(&["show", key])
            .contains("  asked for    correct, by ann: typo\n               fate = fine\n")
    );

    oncebox.set_env("ONCEBOX_ACTOR", "bob");
    oncebox.cli(&["resolve", key, "second", "--reason", "checked"]);
    let [new, old] = <[Value; 2]>::try_from(oncebox.show(key)).unwrap();
    assert_eq!((&new["corrects"], &old["corrected_by"]), (&held["key"], &new["key"]));
    assert_eq!(
        (&new["corrected_fields"], &new["decisions"][0]["seconder"]),
        (&json!({ "fate": "fine" }), &json!("bob"))
    );
    oncebox.start();
    wait_until("the correction's effect", || receiver.effects() == 1);
    assert_eq!(receiver.log()[1].body, text(&new["request"], "body"));
}

#[test]
fn a_correction_keeps_the_doubt_of_what_it_replaces_in_sight() {
    let receiver = receiver();
    let mut oncebox = after(&receiver, json!({}), [event(0, "ann", "doubt")]);
    start(&mut oncebox);
    let held = wait_for("its request to be unable to land", || {
        Some(shown(&oncebox, 0)["operations"][0].take())
            .filter(|it| actions(it).contains(&"correct+risk".to_owned()))
    });
    let key = text(&held, "key");
    oncebox.cli(&["resolve", key, "correct", "--set", "fate=fine", "--accept-risk", "--reason", "not there"]);
    assert_eq!(
        oncebox.show(key)[0]["happened"][1],
        format!("Operation {key}, which it corrects, may have taken effect.")
    );
}

#[test]
fn an_unparked_event_shows_its_request_and_the_pause_that_keeps_it() {
    let scene = Scene::one_partition("unparked", Mode::Keyless);
    let mut oncebox = scene.instance(json!({}));
    oncebox.set_env("ONCEBOX_ACTOR", "ann");
    start(&mut oncebox);
    oncebox.wait_for_status("a running shard", |status| status["shards"][0]["state"] == "running");
    oncebox.cli(&["pause", "--target", "api", "--reason", "their \x1b[1mwindow"]);
    scene.produce(events(0..1, 1));
    oncebox.wait_for_counts(&[("/operations/pending", 1)]);
    let waiting = shown(&oncebox, 0)["operations"][0].take();
    assert_eq!(waiting["request"]["body"], r#"{"n": 0, "key": "key-0"}"#);
    assert_eq!(waiting["waits_for"], "`oncebox resume`: ann has paused its target");
    let status = oncebox.cli(&["status"]);
    assert!(
        status.contains("target api was paused by ann") && status.contains("their \\u{1b}[1mwindow"),
        "{status}"
    );
    assert!(!status.contains("probed"), "{status}");
}
