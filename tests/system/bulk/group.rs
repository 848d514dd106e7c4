//! Two instances on Kafka.

use std::{thread, time::Instant};

use super::{guards::assert_no_faster, *};

#[test]
#[ignore = "slow: tests/run full"]
fn any_instance_replays_for_the_group_and_says_what_it_cannot_reach() {
    let scene = Scene::new("bulk_group", Mode::Keyless);
    scene.receiver.script(reject_wrong_paths);
    scene.produce(events(0..120, 60));
    scene.instance(sending_to("/wrong")).drain();
    let mut config = sending_to("/effects");
    config["kafka"] = json!({ "properties": { "session.timeout.ms": 60_000 } });
    let mut pair = [(); 2].map(|()| scene.start(config.clone()));
    let has_half = |oncebox: &Instance| {
        let shards = oncebox.own_status(&scene.name).unwrap()["shards"].clone();
        column(shards.as_array().unwrap(), "/state") == ["running"; 2]
    };
    wait_until("two shards each", || pair.iter().all(has_half));

    let (mut rows, mut question) = (Vec::new(), json!({ "action": "replay", "limit": 7, "after": "" }));
    while !question["after"].is_null() {
        let (_, page) = post(&pair[rows.len() % 2], "/v1/bulk/preview", &question);
        rows.extend(page["operations"].as_array().unwrap().clone());
        question["after"] = page["next"].clone();
    }
    assert_eq!((rows.len(), &rows), (60, &preview(&pair[1], &["replay"])));

    // Two people send the same two thirds at once, each through another instance.
    let handles = column(&rows, "/handle");
    let (first, rest): (Vec<_>, Vec<_>) = (0..60).partition(|place| place % 3 > 0);
    let mut request = replay_of(&first.iter().map(|place| handles[*place]).collect::<Vec<_>>());
    request["rate"] = json!(40);
    let began = Instant::now();
    let results = thread::scope(|scope| {
        pair.each_ref().map(|oncebox| scope.spawn(|| apply(oncebox, &request))).map(|it| it.join().unwrap())
    });
    for (one, other) in column(&results[0], "/outcome").into_iter().zip(column(&results[1], "/outcome")) {
        assert_eq!((one.min(other), one.max(other)), ("done", "stale"));
    }
    pair[0].wait_for_counts(&[("/operations/succeeded", 80), ("/operations/held", 20)]);
    // Both instances may act at once, and each decision frees two events.
    assert_no_faster(&scene.receiver, began, 4 * 40);

    pair[1].kill();
    let output = pair[0].try_cli(&[&["replay", "--json"], &YES[..]].concat());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && said.contains("INCOMPLETE") && said.contains(&pair[1].url()),
        "{said}"
    );
    let done =
        count(&lines(str::from_utf8(&output.stdout).unwrap()).pop().unwrap(), "/summary/done") as usize;
    let results = apply(&pair[0], &replay_of(&rest.iter().map(|place| handles[*place]).collect::<Vec<_>>()));
    let unreached = column(&results, "/outcome").into_iter().filter(|it| *it == "unreached").count();
    assert!(done > 0 && unreached > 0 && done + unreached == 20, "{done} done, {unreached} unreached");
    pair[0].wait_for_counts(&[
        ("/operations/held", 0),
        ("/operations/pending", 0),
        ("/operations/in_flight", 0),
    ]);
    assert_eq!(scene.receiver.effects(), 80 + 2 * done);
    let numbers = scene.receiver.log().into_iter().filter(|call| call.took_effect).map(|call| call.number);
    scene.assert_once_in_order(numbers);
}
