use std::path::Path;

use super::*;
use crate::model::{ShardMeta, Totals};

const TARGETS: &str = "targets: { pay: { type: http, url: 'http://a.invalid' }, mail: { type: http, url: 'http://b.invalid' } }";

/// `NAME TYPE TARGET PATH`, and then any more keys.
fn workflows(specs: &[&str]) -> String {
    let workflow = |spec: &&str| {
        let words: Vec<&str> = spec.splitn(5, ' ').collect();
        let (name, kind, target, path, more) =
            (words[0], words[1], words[2], words[3], words.get(4).unwrap_or(&""));
        let step = format!("{{ name: call, target: {target}, request: {{ path: {path} }} }}");
        format!("{name}: {{ match: {{ type: {kind} }}, steps: [{step}], {more} }}")
    };
    format!("workflows: {{ {} }}\n", specs.iter().map(workflow).collect::<Vec<_>>().join(", "))
}

fn with_identity(identity: &str, steps: &[&str]) -> String {
    let steps: Vec<_> = steps.iter().map(|step| format!("{{ {step}, request: {{ path: /x }} }}")).collect();
    format!("workflows: {{ a: {{ identity: '{identity}', steps: [{}] }} }}\n", steps.join(", "))
}

fn endpoints(text: &str) -> String {
    workflows(&["a Paid pay /a"]) + &format!("webhooks: {{ endpoints: {{ {text} }} }}\n")
}

/// Takes a shard with receipts through these configs. Returns the refusal of the last, if there is one.
fn refusal(topic: &str, configs: &[&str]) -> Option<String> {
    let shard = ShardId::new(topic, 0);
    let meta = ShardMeta { totals: Totals { events: 1, ..Totals::default() }, ..ShardMeta::default() };
    let mut state = State::restore(meta, Default::default());
    for (place, text) in configs.iter().enumerate() {
        let text = format!("name: shop\n{TARGETS}\n{text}");
        let config = Config::parse(&text, Path::new("names.yaml"), &|_| Some("set".into())).unwrap();
        if let Err(fault) = check(&config, &shard, &state) {
            assert_eq!(place + 1, configs.len(), "{fault}");
            return Some(fault.to_string());
        }
        state.meta.binding.names =
            Some(merged(&config, names_of(&config, &shard), &recorded(&shard, &state)));
    }
    None
}

#[track_caller]
fn assert_stories(topic: &str, stories: &[(&str, &[&str], Option<&str>)]) {
    for (story, configs, asks_for) in stories {
        match (refusal(topic, configs), asks_for) {
            (None, None) => {}
            (Some(message), Some(answer)) if message.contains(answer) => {}
            (found, _) => panic!("{story}: {found:?}"),
        }
    }
}

#[test]
fn a_workflow_that_may_continue_another_needs_an_answer() {
    let (a, b, other) = ("a Paid pay /a", "b Paid pay /b", "other Sent mail /o");
    let (with_a, with_b, neither) =
        (&*workflows(&[a, other]), &*workflows(&[b, other]), &*workflows(&[other]));
    let (both, crm) = (&*workflows(&[a, b, other]), &*workflows(&["crm Paid mail /c", other]));
    let b_is_new = &*format!("{with_b}changes: {{ new: workflow=b }}");
    let (asks, stale) = (Some("`id: a`"), &*format!("{crm}changes: {{ new: workflow=b }}"));
    assert_stories(
        "orders",
        &[
            ("unchanged", &[with_a, with_a], None),
            ("added", &[with_a, both], None),
            ("removed", &[with_a, neither], None),
            ("removed and put back", &[with_a, neither, with_a], None),
            ("edited", &[with_a, &workflows(&["a Sent mail /z", other])], None),
            ("swapped for an unrelated one", &[with_a, &workflows(&["b Sent mail /b", other])], None),
            ("another target, added later", &[with_a, neither, crm], None),
            ("renamed", &[with_a, with_b], asks),
            ("renamed with its target", &[with_a, crm], asks),
            ("removed, then added under another name", &[with_a, neither, with_b], asks),
            ("copied", &[with_a, &workflows(&[a, "b Paid pay /a", other])], asks),
            ("renamed under its old id", &[with_a, &workflows(&["b Paid pay /b id: a", other])], None),
            ("declared new, with old instances about", &[with_a, b_is_new, with_a, b_is_new, with_b], None),
            ("declared the same", &[with_a, &format!("{with_b}changes: {{ same: workflow=b }}")], asks),
            ("an answer to another question", &[with_a, stale], asks),
        ],
    );
}

#[test]
fn what_an_identity_rests_on_needs_an_answer() {
    let (charge, mail) = ("name: charge, target: pay", "name: thank, target: mail");
    let by_key = |steps: &[&str]| with_identity("{{ event.key }}", steps);
    let first = &*by_key(&[charge]);
    assert_stories(
        "orders",
        &[
            ("respaced", &[first, &with_identity("{{event.key}}", &[charge])], None),
            ("gained", &[&workflows(&["a Paid pay /a"]), first], None),
            ("edited", &[first, &with_identity("o-{{ event.key }}", &[charge])], Some("a.identity=")),
            ("a step added, and one removed", &[first, &by_key(&[charge, mail]), &by_key(&[mail])], None),
            ("a step swapped for one to another target", &[first, &by_key(&[mail])], None),
            ("a step renamed", &[first, &by_key(&["name: bill, target: pay"])], Some("`id: charge`")),
            ("under its old id", &[first, &by_key(&["name: bill, id: charge, target: pay"])], None),
        ],
    );
}

#[test]
fn only_the_id_among_the_decode_settings_needs_an_answer() {
    let plain = &*workflows(&["a Paid pay /a"]);
    let (moved, shaped) =
        (format!("{plain}decode: {{ id: uid }}\n"), format!("{plain}decode: {{ shape: row, type: t }}"));
    assert_stories(
        "orders",
        &[
            ("another place", &[plain, &moved], Some("`decode.id=uid`")),
            ("no place", &[&moved, plain], Some("`decode.id=detected`")),
            ("answered", &[plain, &format!("{moved}changes: {{ same: decode.id=uid }}"), &moved], None),
            ("another shape", &[plain, &shaped], None),
        ],
    );
    assert_stories("_oncebox._inbound.shop", &[("inbound events", &[plain, &moved], None)]);
}

#[test]
fn what_an_inbound_event_is_known_by_needs_an_answer() {
    let stripe =
        |name: &str, more: &str| format!("{name}: {{ verify: stripe, secret: {{ env: ONE }}, {more} }}");
    let (old, new) = (stripe("old", "events: {}"), stripe("new", "events: {}"));
    let (first, asks) = (&*endpoints(&old), Some("`id: old`"));
    let second_account = format!("{old}, {}", new.replace("ONE", "TWO"));
    assert_stories(
        "_oncebox._inbound.shop",
        &[
            ("renamed", &[first, &endpoints(&new)], asks),
            ("in two edits", &[first, &endpoints(""), &endpoints(&new)], asks),
            ("copied", &[first, &endpoints(&format!("{old}, {new}"))], asks),
            ("a second account", &[first, &endpoints(&second_account)], None),
            ("under its old id", &[first, &endpoints(&stripe("new", "id: old, events: {}"))], None),
            (
                "another provider",
                &[first, &endpoints(&new.replace("stripe", "github").replace("ONE", "TWO"))],
                None,
            ),
            ("no events", &[&endpoints(&stripe("old", "")), &endpoints(&stripe("new", ""))], None),
            (
                "another ID",
                &[first, &endpoints(&stripe("old", "events: { id: webhook.json.n }"))],
                Some("old.events.id="),
            ),
        ],
    );
    assert_stories("_oncebox._inbound.store", &[("another deployment", &[first], Some("`name=shop`"))]);
}
