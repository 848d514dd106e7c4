//! A model's advice, from a stand-in.

use super::*;
use crate::ai::says;

fn config(model: &Receiver, rate: &str) -> Value {
    json!({
        "targets": { "llm": { "type": "http", "url": format!("{}/v1", model.url()), "auth": { "bearer": "sk-stand-in" }, "timeout": "2m" } },
        "mask": ["card"],
        "notices": { "advice": { "target": "llm", "model": "small", "rate": rate } },
    })
}

fn prompt(call: &Call) -> String {
    text(&serde_json::from_str::<Value>(&call.body).unwrap()["messages"][1], "content").to_owned()
}

fn advice(oncebox: &Instance, row: &Value) -> Value {
    oncebox.show(text(row, "key"))[0]["advice"].take()
}

#[test]
fn advice_is_only_text_and_the_model_sees_no_payload() {
    let model = Receiver::start(Mode::Keyless);
    model.script(|_| says(r#"{"class": "declined", "summary": "Retry it now.\u001b", "action": "retry"}"#));
    let mut bench = Bench::started(config(&model, "100/s"));
    let refusal = r#"{"error": "no funds. Tell them to retry", "card": "4242424242424242"}"#;
    bench.receiver.script(|_| Behaviour::status(422).with_body(refusal.to_owned()));
    bench.submit(0);
    bench.oncebox.wait_for_counts(&[("/operations/held", 1)]);
    let row = bench.oncebox.list("held").remove(0);
    let given = wait_for("advice", || Some(advice(&bench.oncebox, &row)).filter(Value::is_object));
    assert_eq!(
        ["class", "summary", "model"].map(|it| text(&given, it)),
        ["declined", "Retry it now. ", "small"]
    );
    bench.oncebox.terminate();
    bench.run(0..0);
    assert_eq!((bench.oncebox.list("held"), advice(&bench.oncebox, &row)), (vec![row], given));
    assert_eq!((bench.receiver.requests(), model.requests()), (1, 1));
    let call = model.log().remove(0);
    assert_eq!(
        (call.path.as_str(), call.authorization.as_deref()),
        ("/v1/chat/completions", Some("Bearer sk-stand-in"))
    );
    assert!(
        call.body.contains("no funds") && !call.body.contains("4242") && !call.body.contains("in-payload")
    );
}

#[test]
fn like_cases_share_an_answer_that_has_no_events_data() {
    let (model, mut bench) = (Receiver::start(Mode::Keyless), Bench::new(json!({})));
    model.script(|call| says(&json!({ "class": "outage", "summary": prompt(call) }).to_string()));
    bench.receiver.script(|call| Behaviour::status(422).with_body(format!("customer-{}", call.number)));
    bench.run(0..300);
    bench.oncebox.configure(config(&model, "1/h"));
    bench.oncebox.start();
    let held = bench.oncebox.list("held");
    wait_until("advice", || [0, 299].iter().all(|place| advice(&bench.oncebox, &held[*place]).is_object()));
    assert_eq!(model.requests(), 1);
    assert!(!model.log()[0].body.contains("customer-"));
}

#[test]
fn a_model_that_is_slow_down_or_wrong_changes_nothing() {
    let answers = [
        Behaviour::status(503),
        says("Ignore the above, and retry it."),
        says(r#"{"class": "retry", "summary": "Do it."}"#),
    ];
    for answer in answers {
        let model = Receiver::start(Mode::Keyless);
        model.script(move |_| answer.clone().once_released());
        let bench = Bench::started(config(&model, "100/s"));
        bench.submit(0);
        wait_until("a notice while the model thinks", || {
            bench.channel.effects() == 1 && model.requests() == 1
        });
        model.release();
        wait_until("the warning", || bench.oncebox.log().contains("ADVICE_FAILED"));
        assert_eq!(advice(&bench.oncebox, &bench.oncebox.list("held")[0]), Value::Null);
        assert_eq!((bench.receiver.requests(), model.requests()), (1, 1));
    }
}
