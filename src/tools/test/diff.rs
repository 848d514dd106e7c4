//! How what came of a case differs from what it expects. `-` marks what was expected, and `+` what happened.

use serde_json::Value;

use super::{
    expectation::{Expectation, ExpectedRequest, ExpectedState},
    play::{Played, Sent},
    values::{Body, json_with_op_key, with_op_key},
};
use crate::{model::Operation, tools::text::span};

/// A step that is retried to the end makes many requests alike.
const MAX_UNEXPECTED: usize = 10;
const ABSENT: &str = "(none)";

/// Empty if the case has passed.
pub fn between(expectation: &Expectation, played: &Played) -> Vec<String> {
    let mut lines = played.obstacles.clone();
    let requests = expectation.requests.as_ref().map(|expected| requests(expected, &played.requests));
    let parts = [
        ("requests:", requests.unwrap_or_default()),
        ("states:", states(expectation, played)),
        ("held_events:", held_events(expectation, played)),
    ];
    for (title, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
        lines.push(title.to_owned());
        lines.extend(part);
    }
    if !lines.is_empty() {
        lines.extend(reasons(played));
    }
    lines
}

/// Why operations were held or failed, which is most often why a case did.
fn reasons(played: &Played) -> Vec<String> {
    let of_steps = played.operations.iter().filter_map(|(step, operation)| {
        Some(format!("{step} is {}: {}", operation.state.name(), operation.problem.as_ref()?))
    });
    let of_events = played.held_events.iter().map(|problem| format!("An event is held: {problem}"));
    let mut reasons: Vec<String> = of_steps.chain(of_events).collect();
    reasons.dedup();
    reasons
}

fn states(expectation: &Expectation, played: &Played) -> Vec<String> {
    let mut lines = Vec::new();
    for (step, expected) in &expectation.states {
        let own = played.operations.iter().filter(|(name, _)| name == step);
        let actual: Vec<ExpectedState> = own.map(|(_, operation)| state_of(operation)).collect();
        let agrees = |(expected, actual): (&ExpectedState, &ExpectedState)| {
            expected.state == actual.state && (expected.code.is_none() || expected.code == actual.code)
        };
        if expected.len() != actual.len() || !expected.iter().zip(&actual).all(agrees) {
            lines.extend([format!("- {step}: {}", list(expected)), format!("+ {step}: {}", list(&actual))]);
        }
    }
    lines
}

fn state_of(operation: &Operation) -> ExpectedState {
    ExpectedState {
        state: operation.state,
        code: operation.problem.as_ref().map(|problem| problem.code.clone()),
    }
}

fn held_events(expectation: &Expectation, played: &Played) -> Vec<String> {
    let actual: Vec<_> = played.held_events.iter().map(|problem| problem.code.clone()).collect();
    match expectation.held_events == actual {
        true => Vec::new(),
        false => vec![format!("- {}", list(&expectation.held_events)), format!("+ {}", list(&actual))],
    }
}

/// As a case would write it.
fn list(items: &[impl ToString]) -> String {
    match items {
        [only] => only.to_string(),
        _ => format!("[{}]", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    }
}

fn requests(expected: &[ExpectedRequest], sent: &[Sent]) -> Vec<String> {
    let agrees = |(expected, sent)| likeness(expected, sent) == Likeness::Same;
    if expected.len() == sent.len() && expected.iter().zip(sent).all(agrees) {
        return Vec::new();
    }
    let (mut lines, mut unexpected) = (Vec::new(), 0);
    for pair in align(expected, sent) {
        match pair {
            (Some(expected), Some(sent)) => {
                lines.push(format!("  {}", headline(sent)));
                for (what, expected, actual) in differences(expected, sent) {
                    lines.extend([format!("-   {what}: {expected}"), format!("+   {what}: {actual}")]);
                }
            }
            (Some(ExpectedRequest { step, method, path, .. }), None) => {
                let words: Vec<&str> =
                    [step].into_iter().chain(method).chain(path).map(String::as_str).collect();
                lines.push(format!("- {}", words.join(" ")));
            }
            (None, sent) => {
                unexpected += 1;
                let shown = sent.filter(|_| unexpected <= MAX_UNEXPECTED);
                lines.extend(shown.map(|sent| format!("+ {} {}", headline(sent), body_of(sent))));
            }
        }
    }
    lines
        .extend((unexpected > MAX_UNEXPECTED).then(|| format!("+ and {} more", unexpected - MAX_UNEXPECTED)));
    lines
}

#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    None = 0,
    SameStep = 1,
    Same = 3,
}

fn likeness(expected: &ExpectedRequest, sent: &Sent) -> Likeness {
    match expected.step == sent.step {
        false => Likeness::None,
        true if differences(expected, sent).is_empty() => Likeness::Same,
        true => Likeness::SameStep,
    }
}

/// Pairs them off in order, so that the pairs are as alike as can be. One missing request then shows as one line.
fn align<'a>(
    expected: &'a [ExpectedRequest],
    sent: &'a [Sent],
) -> Vec<(Option<&'a ExpectedRequest>, Option<&'a Sent>)> {
    // The best score for what is left of each list, from these places on.
    let mut best = vec![vec![0; sent.len() + 1]; expected.len() + 1];
    for left in (0..expected.len()).rev() {
        for right in (0..sent.len()).rev() {
            let paired = likeness(&expected[left], &sent[right]) as usize + best[left + 1][right + 1];
            best[left][right] = paired.max(best[left + 1][right]).max(best[left][right + 1]);
        }
    }
    let (mut pairs, mut left, mut right) = (Vec::new(), 0, 0);
    while left < expected.len() || right < sent.len() {
        let pair = match (expected.get(left), sent.get(right)) {
            (Some(one), Some(other)) => match likeness(one, other) as usize {
                score if score > 0 && best[left][right] == score + best[left + 1][right + 1] => {
                    (Some(one), Some(other))
                }
                _ if best[left][right] == best[left + 1][right] => (Some(one), None),
                _ => (None, Some(other)),
            },
            rest => rest,
        };
        (left, right) = (left + usize::from(pair.0.is_some()), right + usize::from(pair.1.is_some()));
        pairs.push(pair);
    }
    pairs
}

fn headline(sent: &Sent) -> String {
    format!("{} at {}: {} {}", sent.step, span(sent.at_ms), sent.request.method, sent.request.path)
}

fn body_of(sent: &Sent) -> String {
    String::from_utf8_lossy(&sent.request.body).into_owned()
}

/// What differs, with its expected and its actual value.
type Difference = (String, String, String);

fn differences(expected: &ExpectedRequest, sent: &Sent) -> Vec<Difference> {
    let (request, body, mut found) = (&sent.request, body_of(sent), Vec::new());
    if let Some(times) = expected.at_ms.as_ref().filter(|times| !times.contains(&sent.at_ms)) {
        let mut bounds = vec![span(*times.start()), span(*times.end())];
        bounds.dedup();
        found.push(("at".to_owned(), list(&bounds), span(sent.at_ms)));
    }
    let mut compare = |what: &str, expected: &str, actual: Option<&str>| {
        let expected = with_op_key(expected, &request.key);
        if Some(&*expected) != actual {
            found.push((what.to_owned(), expected, actual.unwrap_or(ABSENT).to_owned()));
        }
    };
    expected.method.iter().for_each(|method| compare("method", method, Some(&request.method)));
    expected.path.iter().for_each(|path| compare("path", path, Some(&request.path)));
    for (name, value) in &expected.headers {
        let actual = request.headers.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name));
        compare(&format!("headers.{name}"), value, actual.map(|(_, value)| value.as_str()));
    }
    for part in expected.contains.iter().filter(|part| !body.contains(&with_op_key(part, &request.key))) {
        compare("contains", part, Some(&body));
    }
    match (&expected.body, serde_json::from_str(&body)) {
        (None, _) => {}
        (Some(Body::Text(text)), _) => compare("text", text, Some(&body)),
        (Some(Body::Json(json)), Ok(actual)) => {
            json_differences("json", Some(&json_with_op_key(json, &request.key)), Some(&actual), &mut found);
        }
        (Some(Body::Json(json)), Err(_)) => {
            found.push(("json".to_owned(), json.to_string(), format!("(no JSON) {body}")));
        }
    }
    found
}

fn json_differences(
    path: &str,
    expected: Option<&Value>,
    actual: Option<&Value>,
    found: &mut Vec<Difference>,
) {
    match (expected, actual) {
        (Some(Value::Object(expected)), Some(Value::Object(actual))) => {
            for name in expected.keys().chain(actual.keys().filter(|name| !expected.contains_key(*name))) {
                json_differences(&format!("{path}.{name}"), expected.get(name), actual.get(name), found);
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
            for at in 0..expected.len().max(actual.len()) {
                json_differences(&format!("{path}[{at}]"), expected.get(at), actual.get(at), found);
            }
        }
        _ if expected == actual => {}
        _ => {
            let shown = |value: Option<&Value>| value.map_or(ABSENT.to_owned(), Value::to_string);
            found.push((path.to_owned(), shown(expected), shown(actual)));
        }
    }
}
