//! Saved results as Markdown: the targets, then each scenario's figures.

use std::collections::BTreeSet;

use crate::{
    plan::Scenario,
    results::{Figures, Results, Saved, Spread},
    targets::{Bound, TARGETS},
};

pub fn markdown(saved: &Saved) -> String {
    let mut targets = Vec::new();
    for &(name, title, measure, must, goal) in TARGETS {
        let Some((_, results)) = saved.iter().find(|(scenario, _)| scenario.name == name) else { continue };
        let spread = Spread::of(measure.values(results));
        let median = spread.as_ref().map(|spread| spread.median);
        let measured = spread.map_or("not measured".into(), with_range);
        targets.push(vec![title.to_owned(), measured, verdict(must, median), verdict(goal, median)]);
    }
    let mut sections = Vec::from_iter(saved.iter().map(|(scenario, results)| section(scenario, results)));
    if !targets.is_empty() {
        sections
            .insert(0, format!("## Targets\n{}", table(["Target", "Measured", "Must", "Goal"], &targets)));
    }
    sections.join("\n")
}

fn section(scenario: &Scenario, results: &Results) -> String {
    let trials = || scenario.trials.iter().copied().filter(|trial| !results.rounds(*trial).is_empty());
    let figures: BTreeSet<_> = trials().flat_map(|trial| results.rounds(trial)[0].keys().copied()).collect();
    let rows = Vec::from_iter(trials().map(|trial| {
        let spreads = figures.iter().map(|figure| Spread::of(results.values(trial, *figure)));
        [trial.label()].into_iter().chain(spreads.map(|it| it.map(with_range).unwrap_or_default())).collect()
    }));
    let table = table(["Trial"].into_iter().chain(figures.iter().map(|figure| figure.title())), &rows);
    let failures = results.failures.iter().map(|(label, why)| format!("\n**FAILED** {label}: {why}\n"));
    format!("## {}\n{}\n\n{table}{}", scenario.name, results.conditions, String::from_iter(failures))
}

fn table<'a>(titles: impl IntoIterator<Item = &'a str>, rows: &[Vec<String>]) -> String {
    let titles = Vec::from_iter(titles);
    let rows = String::from_iter(rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))));
    format!("| {} |\n|{}\n{rows}", titles.join(" | "), "---|".repeat(titles.len()))
}

fn verdict(bound: Bound, value: Option<f64>) -> String {
    let outcome = match value.and_then(|value| bound.is_met_by(value)) {
        Some(true) => ": met",
        Some(false) => ": **missed**",
        None => "",
    };
    match bound {
        Bound::AtLeast(bound) => format!("≥ {bound}{outcome}"),
        Bound::AtMost(bound) => format!("≤ {bound}{outcome}"),
        Bound::Unset => String::new(),
    }
}

fn with_range(spread: Spread) -> String {
    let [median, least, most] = [spread.median, spread.least, spread.most].map(number);
    if least == most { median } else { format!("{median} ({least}-{most})") }
}

/// One round of one trial, for the progress on standard error.
pub fn line(figures: &Figures) -> String {
    Vec::from_iter(figures.iter().map(|(figure, value)| format!("{} {}", figure.title(), number(*value))))
        .join("; ")
}

pub fn number(value: f64) -> String {
    match value.abs() {
        size if size >= 999.5 => {
            let whole = value.round() as i64;
            format!("{},{:03}", number((whole / 1000) as f64), whole.abs() % 1000)
        }
        size if size >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
