//! Configuring, changing and sending tokens.

use std::{fs, process::Command};

use super::*;

#[test]
fn a_wrong_api_section_is_refused_without_showing_a_secret() {
    let ada = |changes: Value| {
        let mut ada = token("ada", "viewer");
        merge(&mut ada, changes);
        json!({ "tokens": { "ada": ada } })
    };
    for (api, reason) in [
        (
            ada(json!({ "workflows": ["refnud"] })),
            "api.tokens.ada.workflows[0]: no workflow has this name. Did you mean",
        ),
        (ada(json!({ "workflows": [] })), "the list is empty"),
        (ada(json!({ "role": "admin" })), "viewer, operator, submitter"),
        (json!({ "tokens": { "ada": format!("{SECRET}ada") } }), "api.tokens.ada: expected `key: value`"),
        (ada(token("operator", "viewer")), "same secret as api.tokens.operator.token"),
        (json!({ "token": format!("{SECRET}viewer") }), "same secret as api.token."),
        (ada(json!({ "token": format!("{SECRET}\nada") })), "TOKEN_UNUSABLE"),
        (ada(json!({ "token": { "env": "ONCEBOX_TEST_UNSET" } })), "SECRET_MISSING"),
        (json!({ "proxy": { "from": "0.0.0.0/0" } }), "not /0"),
        (json!({ "proxy": { "from": "10.0.0.0/33" } }), "api.proxy.from"),
        (json!({ "proxy": { "groups_header": null } }), "go together"),
    ] {
        let shop = Shop::configured(json!({ "api": api }));
        let (run, check) = (shop.oncebox.try_cli(&["run", "--drain"]), shop.oncebox.try_cli(&["check"]));
        assert!(!run.status.success() && !shop.oncebox.path("data").exists(), "{reason}");
        for output in [run, check] {
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(
                said.split_whitespace().collect::<Vec<_>>().join(" ").contains(reason),
                "{reason}: {said}"
            );
            assert!(!said.contains(SECRET), "{said}");
        }
    }
    let report = String::from_utf8(Shop::configured(json!({})).oncebox.try_cli(&["check"]).stdout).unwrap();
    assert!(report.contains("SECRET_IN_FILE") && report.contains("api.tokens.viewer.token"), "{report}");
}

#[test]
fn tokens_and_the_proxy_change_without_a_restart() {
    let Shop { mut oncebox, .. } = Shop::started(json!({}));
    let mut reloads = 0.0;
    let mut reload = |oncebox: &mut Instance, api: Value| {
        oncebox.configure(json!({ "api": api }));
        oncebox.signal(libc::SIGHUP);
        reloads += 1.0;
        wait_until("the reload", || oncebox.metric("oncebox_reloads_total", &[]) == Some(reloads));
    };
    let me = |oncebox: &Instance, name: &str| get_as(name, oncebox, "/v1/me");
    let file = oncebox.path("ada.token");
    fs::write(&file, format!("\u{feff}{SECRET}ada\r\n")).unwrap();
    let ada = json!({ "token": { "file": "ada.token" }, "role": "viewer" });
    reload(
        &mut oncebox,
        json!({ "tokens": { "ada": ada, "operator": null, "viewer": { "role": "submitter" } } }),
    );
    assert_eq!(me(&oncebox, "ada").json["name"], "ada");
    assert_eq!(
        (me(&oncebox, "operator").status, &me(&oncebox, "viewer").json["role"]),
        (401, &json!("submitter"))
    );

    for (content, statuses) in [("new", [401, 200, 200]), ("viewer", [401, 401, 401]), ("", [401, 401, 200])]
    {
        fs::write(&file, if content.is_empty() { String::new() } else { format!("{SECRET}{content}") })
            .unwrap();
        assert_eq!(["ada", "new", "viewer"].map(|name| me(&oncebox, name).status), statuses, "{content}");
    }
    assert_eq!(send(&oncebox, "GET /v1/me", &[("authorization", "Bearer ")], &Value::Null).status, 401);
    reload(&mut oncebox, json!({ "tokens": { "ada": token("viewer", "operator"), } }));
    assert_eq!(me(&oncebox, "viewer").json["name"], "viewer", "a reload with a shared secret is refused");

    let zoe = ("x-user", "zoë@example.com");
    let signed_on =
        |oncebox: &Instance, headers: Headers| send(oncebox, "GET /v1/me", headers, &Value::Null).status;
    assert_eq!(
        [&[zoe][..], &[zoe, ("x-user", "bo")], &[("x-user", "")]].map(|it| signed_on(&oncebox, it)),
        [200, 401, 401]
    );
    reload(&mut oncebox, json!({ "tokens": null, "proxy": { "from": "127.0.0.2" } }));
    assert_eq!(signed_on(&oncebox, &[zoe]), 401);
    reload(&mut oncebox, json!({ "tokens": {}, "proxy": null }));
    assert_eq!(signed_on(&oncebox, &[]), 401);
    assert_eq!(oncebox.metric("oncebox_reloads_total", &[("result", "refused")]), Some(1.0));
}

#[test]
fn a_command_needs_only_a_url_and_a_token_and_no_token_is_kept() {
    let mut shop = Shop::started(json!({ "log": { "level": "trace" } }));
    let (key, elsewhere) = (shop.submit_until("held", "OrderPaid", 1), tempfile::tempdir().unwrap());
    fs::write(elsewhere.path().join("token"), format!("\u{feff}{SECRET}operator\r\n")).unwrap();
    let viewer = format!("{SECRET}viewer");
    for (variable, flags, outcome) in [
        ("", &[][..], "TOKEN_REQUIRED"),
        (&viewer, &[], "ROLE_REQUIRED"),
        (&viewer, &["--token-file", "absent"], "SECRET_MISSING"),
        (&viewer, &["--token-file", "token"], "Recorded"),
    ] {
        let mut command = Command::new(shop.oncebox.command(&[]).get_program());
        command.args(["resolve", &key, "retry", "--reason", "x", "--url", &shop.oncebox.url()]).args(flags);
        command.current_dir(&elsewhere).env("ONCEBOX_TOKEN", variable).env("ONCEBOX_ACTOR", "someone-else");
        let output = command.output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains(outcome) && !said.contains(SECRET), "{outcome}: {said}");
        assert_eq!(output.status.success(), outcome == "Recorded");
    }
    shop.submit_until("succeeded", "OrderPaid", 1);
    assert_decided_by("operator", &shop.oncebox, &key);
    shop.oncebox.terminate();
    let files = files_under(&shop.oncebox.path("data")).into_iter().chain([shop.oncebox.path("log")]);
    let kept: String =
        files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()).collect();
    assert!(kept.contains("operator") && !kept.contains(SECRET));
    assert_eq!((shop.receiver.requests(), shop.receiver.effects()), (2, 1));
}
