//! `examples/recipes`, which need no service.

use std::{
    fs,
    net::TcpStream,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::*;

/// The configs and the programs.
fn recipes() -> Vec<PathBuf> {
    let mut files = files_under(&repository_file("examples/recipes"));
    files.retain(|file| {
        let name = file.to_str().unwrap();
        name.ends_with(".py") || name.ends_with(".yaml") && !name.ends_with(".test.yaml")
    });
    assert!(files.len() >= 10, "the search has stopped finding them");
    files
}

#[test]
fn each_passes_its_cases_and_a_strict_check() {
    for config in recipes().iter().filter(|file| file.extension().unwrap() == "yaml") {
        for command in [&["test"][..], &["check", "--strict", "--allow", "SECRET_UNUSABLE"]] {
            let output = Command::new(env!("CARGO_BIN_EXE_oncebox"))
                .args(command)
                .arg("-c")
                .arg(config)
                .output()
                .unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(output.status.success(), "{command:?} {}:\n{said}", config.display());
        }
    }
}

#[test]
fn the_manual_shows_each_as_it_is() {
    let page = fs::read_to_string(repository_file("docs/build/recipes.md")).unwrap();
    let blocks = page.split("```").filter_map(|it| it.strip_prefix("yaml\n").or(it.strip_prefix("python\n")));
    let mut shown: Vec<&str> = blocks.collect();
    for file in recipes() {
        let text = fs::read_to_string(&file).unwrap();
        let place = shown.iter().position(|block| *block == text);
        shown.remove(place.unwrap_or_else(|| panic!("copy {} into the page", file.display())));
    }
    assert_eq!(shown, [""; 0], "these are no files");
}

#[test]
fn the_python_handler_takes_each_event_once_through_a_kill_and_a_lost_journal() {
    let config = fs::read_to_string(repository_file("examples/recipes/handler.yaml")).unwrap();
    let (mut oncebox, port) =
        (Instance::new(serde_saphyr::from_str(&config).unwrap()), ReservedPort::default());
    let (url, database) = (format!("http://{}", port.address()), oncebox.path("points.db"));
    oncebox.configure(json!({ "journal": "local", "kafka": null }));
    oncebox.set_env("HANDLER_URL", &url);
    let start = || {
        let mut handler = python();
        handler.arg(repository_file("examples/recipes/handler.py")).arg(&database);
        let handler =
            Peer(handler.arg(port.address().port().to_string()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the handler", || TcpStream::connect(port.address()).is_ok());
        handler
    };
    let post = |key: &str, points: u64| {
        let body = json!({ "customer": "ada", "points": points });
        let answer =
            http_with(&[("idempotency-key", key)], "POST", &format!("{url}/points"), Some(&body)).unwrap();
        (answer.status, serde_json::from_str::<Value>(&answer.body).unwrap()["balance"].as_u64())
    };
    let paid = |count| {
        let good = events(0..count, 5).map(|record| record.with_field("total", 10));
        let bad = Record::event(99, "other").with_field("total", "ten");
        good.chain([bad]).map(|record| record.with_field("customer", "ada"))
    };

    let handler = start();
    oncebox.run_records(paid(20));
    assert_eq!(post("first look", 0), (200, Some(200)));
    drop(handler);

    // Now only the handler's database knows what has been done.
    fs::remove_dir_all(oncebox.path("data")).unwrap();
    let _handler = start();
    oncebox.run_records(paid(30));
    assert_eq!(count(&oncebox.status(), "/operations/succeeded"), 30);
    assert_eq!(oncebox.codes("held"), [(99, "REJECTED".to_owned())]);
    assert_eq!(post("second look", 0), (200, Some(300)));
    assert_eq!(post("first look", 0), (200, Some(200)));
    assert_eq!(post("first look", 1), (422, None));
}
