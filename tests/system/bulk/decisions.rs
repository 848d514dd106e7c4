//! The other actions in bulk.

use serde_json::json;

use super::{act, after_reading, read};
use crate::support::*;

#[test]
fn each_decision_reaches_the_cases_that_it_fits_and_no_others() {
    let step =
        |name: &str| json!({ "name": name, "target": "api", "request": { "path": format!("/{name}") } });
    let (mut reserve, mut pay) = (step("reserve"), step("pay"));
    (reserve["compensate"], pay["approval"]) = (json!({ "request": { "path": "/release" } }), json!(true));
    let config = json!({ "workflows": { "deliver": { "steps": [reserve, pay] } } });
    // Event 0 waits for approval, 1 is rejected, 2 is in doubt, and then comes another event with the ID of 3.
    for (args, sent) in [
        (&["approve"][..], &["0 /pay"][..]),
        (&["reject"], &["0 /release"]),
        (&["compensate"], &["1 /release"]),
        (&["confirm", "--accept-risk", "--code", "UNCERTAIN"], &[]),
        (&["accept"], &["3 /reserve"]),
        (&["dismiss"], &[]),
    ] {
        let receiver = Receiver::start(Mode::Keyless);
        receiver.script(|call| match (call.number, call.path.as_str()) {
            (1, "/pay") => Behaviour::status(422),
            (2, "/pay") => Behaviour::status(500),
            _ => Behaviour::accept(),
        });
        let mut oncebox = after_reading(&receiver, config.clone(), events(1..4, 4));
        assert_eq!(act(&oncebox, &["bulk", "approve"])["done"], 3);
        read(&mut oncebox, [Record::event(0, "a"), Record::event(3, "b")].into_iter());
        let before = receiver.requests();
        assert_eq!(act(&oncebox, &[&["bulk"], args].concat())["done"], 1, "{args:?}");
        read(&mut oncebox, std::iter::empty());
        let log: Vec<_> =
            receiver.log()[before..].iter().map(|it| format!("{} {}", it.number, it.path)).collect();
        assert_eq!(log, sent, "{args:?}");
    }
}
