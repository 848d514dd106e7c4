//! Calls through a real egress proxy.

use super::*;

#[test]
fn an_outage_of_the_proxy_holds_only_what_was_in_flight() {
    const COUNT: u64 = 600;
    const CONCURRENCY: usize = 4;
    let (scene, mut proxy) = (Scene::new("proxied", Mode::Keyless), Tinyproxy::with(""));
    let nginx = Nginx::before(&scene.receiver, true);
    scene.receiver.script(|_| Behaviour::accept().after_ms(10));
    let mut oncebox = scene.instance(target(json!({ "timeout": "30s", "concurrency": CONCURRENCY })));
    oncebox.configure(target(nginx.settings()));
    oncebox.configure(json!({ "proxy": proxy.setting() }));
    oncebox.start();
    scene.produce(events(0..COUNT / 2, COUNT));
    scene.wait_for_effects(100);
    proxy.kill();
    scene.produce(events(COUNT / 2..COUNT, COUNT));
    wait_until("the target to pause", || oncebox.log().contains("TARGET_PAUSED"));
    proxy.start();
    let ended = |status: &Value| count(status, "/operations/succeeded") + count(status, "/operations/held");
    oncebox.wait_for_status("every event to end", |status| ended(status) == COUNT);

    let held: Vec<u64> = oncebox.codes("held").into_iter().map(|(number, _)| number).collect();
    assert!(held.len() <= CONCURRENCY, "{held:?}");
    let has_arrived = |number: &u64| !held.contains(number) || !scene.receiver.calls_for(*number).is_empty();
    scene.assert_once_in_order((0..COUNT).filter(has_arrived));
    assert!(proxy.has_led_to(text(&nginx.settings(), "url")));
    assert!(!oncebox.log().contains(Tinyproxy::PASSWORD));
}

#[test]
fn plain_calls_and_tokens_are_tunnelled_too_and_arrive_as_without_a_proxy() {
    let (server, endpoint) = (Server::start(|_, _| accept()), Server::start(|_, _| token(1, 3_600)));
    let proxy = Tinyproxy::with("");
    let mut oncebox = instance(&server, oauth2(&endpoint, json!({})));
    set_step(&mut oncebox, json!({ "request": { "path": "/charges", "query": { "a": "b" } } }));
    run(&mut oncebox, events(0..1, 1));
    oncebox.configure(target(json!({ "proxy": proxy.setting() })));
    run(&mut oncebox, events(1..2, 1));

    assert!(proxy.has_led_to(&server.url) && proxy.has_led_to(&endpoint.url));
    for requests in [server.log(), endpoint.log()] {
        let [direct, tunnelled] = &requests[..] else { panic!("{} requests", requests.len()) };
        assert_eq!((&direct.line, &direct.headers["host"]), (&tunnelled.line, &tunnelled.headers["host"]));
        assert!(direct.headers.keys().eq(tunnelled.headers.keys()));
    }
}

#[test]
fn a_refused_tunnel_is_not_executed_and_a_mended_password_is_read_from_its_file() {
    let server = Server::start(|_, _| accept());
    let (strict, open) = (Tinyproxy::with("ConnectPort 1"), Tinyproxy::with(""));
    let mut oncebox = instance(&server, json!({ "pause_after": "never", "retry": { "attempts": 1_000 } }));
    let password = oncebox.path("password");
    let wait_for_cause = |oncebox: &Instance| {
        wait_until("a refusal", || {
            let shown = oncebox.try_cli(&["show", &event_id(0), "--json"]).stdout;
            String::from_utf8_lossy(&shown).contains("the proxy ")
        });
        assert!(story(oncebox, 0).contains("not_executed") && !story(oncebox, 0).contains("unknown"));
    };
    oncebox.configure(json!({ "proxy": strict.setting() }));
    spawn(&mut oncebox, events(0..1, 1));
    wait_for_cause(&oncebox);
    oncebox.signal(libc::SIGTERM);
    oncebox.wait_for_exit();

    fs::write(&password, "wrong").unwrap();
    oncebox.configure(json!({ "proxy": { "url": open.url(), "password": { "file": password } } }));
    spawn(&mut oncebox, events(0..1, 1));
    wait_until("two refusals", || open.tunnels().len() >= 2);
    assert_eq!(server.log().len(), 0);
    fs::write(&password, Tinyproxy::PASSWORD).unwrap();
    oncebox.wait_for_success();
    assert_eq!(server.log().len(), 1);
}

#[test]
fn the_variables_count_only_under_proxy_env_and_a_host_can_be_bypassed() {
    let (server, proxy) = (Server::start(|_, _| accept()), Tinyproxy::with(""));
    let mut oncebox = instance(&server, json!({}));
    let address = proxy.url().replace("http://", "");
    oncebox.set_env("http_proxy", &format!("oncebox:{}@{address}", Tinyproxy::PASSWORD));
    oncebox.set_env("no_proxy", "example.com");
    let note = "http_proxy is set, and is not used";
    assert!(oncebox.cli(&["check"]).contains(note));
    run(&mut oncebox, events(0..1, 1));
    assert!(oncebox.log().contains(note) && proxy.tunnels().is_empty());

    let mut bypassed = proxy.setting();
    bypassed["bypass"] = json!(["*.internal", "127.0.0.0/8"]);
    let configs =
        [(json!("env"), json!("none"), 0), (bypassed, Value::Null, 0), (json!("env"), Value::Null, 1)];
    for (number, (top, own, tunnels)) in (1..).zip(configs) {
        oncebox.configure(json!({ "proxy": top, "targets": { "api": { "proxy": own } } }));
        assert!(!oncebox.cli(&["check"]).contains(note));
        run(&mut oncebox, events(number..number + 1, 1));
        assert_eq!(proxy.tunnels().len(), tunnels, "config {number}");
    }
    oncebox.set_env("no_proxy", "example.com, 127.0.0.1");
    run(&mut oncebox, events(4..5, 1));
    assert_eq!((proxy.tunnels().len(), server.log().len()), (1, 5));
}

#[test]
fn notices_and_the_registry_go_through_the_top_levels_proxy() {
    let (server, proxy) = (Server::start(|_, _| Status(422, String::new())), Tinyproxy::with(""));
    let (channel, registry) =
        (Server::start(|_, _| accept()), Server::start(|_, _| Status(503, String::new())));
    let mut oncebox = instance(&server, json!({ "proxy": "none" }));
    oncebox.configure(json!({
        "proxy": proxy.setting(),
        "notices": { "wait": "50ms", "channels": { "pager": { "type": "webhook", "url": channel.url } } },
    }));
    run(&mut oncebox, events(0..1, 1));
    assert!(channel.log().len() == 1 && proxy.has_led_to(&channel.url));

    oncebox.configure(json!({ "registry": { "url": registry.url } }));
    let framed = json!({ "topic": "outbox.event.order", "headers": { "id": event_id(1) }, "value_base64": "AAAAAAcC" });
    fs::write(oncebox.path("framed.jsonl"), framed.to_string()).unwrap();
    oncebox.spawn(&["--from", oncebox.path("framed.jsonl").to_str().unwrap()], Stdio::null());
    wait_until("the registry to be asked", || !registry.log().is_empty());
    assert!(proxy.has_led_to(&registry.url) && !proxy.has_led_to(&server.url));
}

#[test]
fn a_socks_proxy_in_the_environment_is_refused_only_where_it_would_be_used() {
    let (server, endpoint) = (Server::start(|_, _| accept()), Server::start(|_, _| token(1, 3_600)));
    for (variable, value, own, is_refused) in [
        ("https_proxy", "127.0.0.1:1", None, true),
        ("http_proxy", "127.0.0.1:1", None, false),
        ("no_proxy", "127.0.0.1", None, false),
        ("no_proxy", "example.com", Some("none"), false),
    ] {
        let mut oncebox = instance(&server, oauth2(&endpoint, json!({})));
        oncebox.configure(json!({ "proxy": "env", "targets": { "api": { "proxy": own } } }));
        oncebox.set_env("ALL_PROXY", "socks5://127.0.0.1:1");
        oncebox.set_env(variable, value);
        let output = oncebox.try_cli(&["check"]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(!output.status.success(), is_refused, "{variable}: {said}");
        assert_eq!(said.contains("ALL_PROXY is not an HTTP proxy"), is_refused, "{variable}: {said}");
    }
}

#[test]
fn a_host_that_http_cannot_name_stops_the_start() {
    let settings = json!({ "url": "http://odd{host.invalid", "proxy": "http://127.0.0.1:1" });
    let mut oncebox = instance(&Server::start(|_, _| accept()), settings);
    spawn(&mut oncebox, events(0..1, 1));
    assert_eq!(oncebox.wait_for_exit().code(), Some(1), "{}", oncebox.log());
    assert!(oncebox.log().contains("TARGET_UNUSABLE: http://odd{host.invalid has"), "{}", oncebox.log());
}

#[test]
fn a_proxy_that_cannot_work_is_refused_by_name_and_its_password_is_not_shown() {
    let server = Server::start(|_, _| accept());
    let with = |more: Value| {
        let mut proxy = json!({ "url": "http://ada:hunter2@127.0.0.1:1" });
        merge(&mut proxy, more);
        proxy
    };
    for (proxy, expected) in [
        (json!("socks5://ada:hunter2@127.0.0.1:1"), "proxy: expected an HTTP proxy"),
        (json!("env"), "the environment variable http_proxy is not an HTTP proxy"),
        (with(json!({ "username": "bob" })), "Keep one"),
        (with(json!({ "bypass": "https://billing.internal" })), "proxy.bypass: expected a domain"),
        (with(json!({ "bypass": "billing.internal:443" })), "proxy.bypass: expected a domain"),
    ] {
        let mut oncebox = instance(&server, json!({}));
        oncebox.configure(json!({ "proxy": proxy }));
        oncebox.set_env("http_proxy", "socks5://ada:hunter2@127.0.0.1:1");
        let output = oncebox.try_cli(&["check"]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains(expected) && !said.contains("hunter2"), "{said}");
    }
}
