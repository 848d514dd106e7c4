//! What is in `dashboards/`, and the metrics that it rests on.

mod alerts;
mod dashboards;
mod heartbeats;
mod prometheus;
mod shift;

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::support::*;

fn file_text(path: &str) -> String {
    fs::read_to_string(repository_file(path)).unwrap()
}

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&file_text(path)).unwrap()
}

/// Nothing, if it is no list.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn alert_rules() -> Vec<Value> {
    let file = yaml("dashboards/prometheus/alerts.yml");
    items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}
