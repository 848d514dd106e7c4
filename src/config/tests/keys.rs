//! The tables against the loader. Each place in the sample configs is given other values, and the two
//! must agree on them.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};

use crate::{
    config::{
        Config, json_schema,
        keys::{self, Kind, Table, Usual},
    },
    model::DecodeRules,
};

const NONSENSE: &str = "qqqqqqqqqqqq";

/// A value in a sample, and what the tables say of it.
struct Place {
    config: Value,
    pointer: String,
    kind: &'static Kind,
    /// The table's title and the key, unless it is an item or has a name of the user's.
    key: Option<(&'static str, &'static keys::Key)>,
}

impl Place {
    fn value(&self) -> &Value {
        self.config.pointer(&self.pointer).unwrap()
    }

    fn with(&self, value: Value) -> Value {
        let mut config = self.config.clone();
        *config.pointer_mut(&self.pointer).unwrap() = value;
        config
    }

    fn without(&self) -> Option<Value> {
        let (mut config, (parent, key)) = (self.config.clone(), self.pointer.rsplit_once('/')?);
        config.pointer_mut(parent)?.as_object_mut()?.remove(key).map(|_| config)
    }

    fn refusal(&self, value: Value) -> String {
        load(&self.with(value)).err().unwrap_or_default()
    }
}

fn load(config: &Value) -> Result<Config, String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/config/tests/o.json");
    Config::parse(&config.to_string(), &path, &super::env).map_err(|error| error.to_string())
}

fn merge(into: &mut Value, changes: &Value) {
    match (into, changes) {
        (Value::Object(into), Value::Object(changes)) => {
            changes.iter().for_each(|(key, change)| merge(into.entry(key).or_insert(Value::Null), change));
        }
        (into, changes) => *into = changes.clone(),
    }
}

fn alternatives(kind: &'static Kind) -> Vec<&'static Kind> {
    match kind {
        Kind::Either(kinds) => kinds.iter().flat_map(alternatives).collect(),
        Kind::OneOrMore(one) | Kind::AnyNumber(one) => [vec![kind], alternatives(one)].concat(),
        _ => vec![kind],
    }
}

/// The table that a map is read by, and every table that it might have been.
fn tables_for(kind: &'static Kind, map: &Value) -> Option<(&'static Table, Vec<&'static Table>)> {
    let is_schema = |table: &Table| table.title == keys::SCHEMA_FILE.title;
    alternatives(kind).into_iter().filter(|_| map.is_object()).find_map(|kind| match kind {
        Kind::Map(table) if !is_schema(table) || map.get("file").is_some() => Some((*table, vec![*table])),
        Kind::Variants(key, variants) => {
            let chosen = variants.iter().find(|(word, _)| map[key] == *word).unwrap_or(&variants[0]);
            Some((chosen.1, variants.iter().map(|(_, table)| *table).collect()))
        }
        _ => None,
    })
}

fn visit(place: Place, found: &mut Vec<Place>) {
    let mut enter = |part: &str, kind, key| {
        let pointer = format!("{}/{part}", place.pointer);
        visit(Place { config: place.config.clone(), pointer, kind, key }, found);
    };
    if let Some((table, _)) = tables_for(place.kind, place.value()) {
        for name in place.value().as_object().unwrap().keys() {
            let key = table.keys().into_iter().find(|key| key.name == name);
            let key = key.unwrap_or_else(|| panic!("{} lacks `{name}`", table.title));
            let home =
                keys::tables().into_iter().find(|table| table.own.iter().any(|own| std::ptr::eq(own, key)));
            enter(name, &key.kind, Some((home.unwrap().title, key)));
        }
    } else {
        for kind in alternatives(place.kind) {
            match (kind, place.value()) {
                (Kind::Named(kind), Value::Object(map)) => {
                    map.keys().for_each(|name| enter(name, kind, None))
                }
                (Kind::OneOrMore(kind) | Kind::AnyNumber(kind), Value::Array(_)) => enter("0", kind, None),
                _ => {}
            }
        }
    }
    found.push(place);
}

/// False for a sample, a table or a key that needs the `aws` feature, in a build without it.
fn is_built(text: &str) -> bool {
    cfg!(feature = "aws") || !text.to_lowercase().contains("aws")
}

/// One for each key and each form that it has in the samples.
fn places() -> Vec<Place> {
    static ROOT: Kind = Kind::Map(&keys::TOP);
    let samples: Vec<Value> = serde_saphyr::from_str(include_str!("every-key.yaml")).unwrap();
    let mut found = Vec::new();
    for changes in samples.iter().filter(|changes| is_built(&changes.to_string())) {
        let mut config = samples[0].clone();
        merge(&mut config, changes);
        assert_eq!(load(&config).err(), None);
        visit(Place { config, pointer: String::new(), kind: &ROOT, key: None }, &mut found);
    }
    let mut seen = BTreeSet::new();
    found.retain(|place| {
        let name = place.key.map_or(place.pointer.clone(), |(title, key)| format!("{title}.{}", key.name));
        let table = tables_for(place.kind, place.value()).map(|(table, _)| table.title);
        seen.insert((name, table, place.value().is_array()))
    });
    found
}

/// The words that a refusal offers. Examples of maps are left out.
fn offered(refusal: &str) -> BTreeSet<&str> {
    let (_, words) = refusal.split_once("Expected one of: ").unwrap_or_default();
    words.trim_end_matches('.').split(", {").next().unwrap().split(", ").collect()
}

#[test]
fn the_loader_reads_every_key_of_the_tables_and_knows_no_other() {
    let mut unread: BTreeSet<_> =
        keys::tables().iter().flat_map(|table| table.own.iter().map(|key| (table.title, key.name))).collect();
    for place in places() {
        if let Some((title, key)) = place.key {
            let takes_all = matches!(place.kind, Kind::Anything);
            if takes_all || !place.refusal(json!([[{ "{{": 1 }]])).is_empty() {
                unread.remove(&(title, key.name));
            }
        }
        if let Some((_, tables)) = tables_for(place.kind, place.value()) {
            let mut map = place.value().clone();
            map[NONSENSE] = 1.into();
            let known = tables.iter().flat_map(|table| table.names()).collect();
            assert_eq!(offered(&place.refusal(map)), known, "{}", place.pointer);
        }
    }
    unread.retain(|(title, key)| is_built(title) && is_built(key));
    assert_eq!(unread, BTreeSet::new(), "is each in every-key.yaml, and does the loader read it?");
}

#[test]
fn choices_bounds_and_required_keys_are_the_loaders() {
    for place in places() {
        let (at, kinds) = (&place.pointer, alternatives(place.kind));
        let words = kinds.iter().flat_map(|kind| if let Kind::Choice(words) = kind { *words } else { &[] });
        let (words, refusal) = (words.copied().collect::<BTreeSet<_>>(), place.refusal(NONSENSE.into()));
        match kinds[..] {
            [Kind::Count(min, max), ..] => {
                let (min, max) = (i64::from(*min), i64::from(*max));
                let taken = [min - 1, min, max, max + 1].map(|count| place.refusal(count.into()).is_empty());
                assert_eq!(taken, [false, true, true, false], "{at}");
                assert!(words.iter().all(|word| place.refusal((*word).into()).is_empty()), "{at}");
            }
            _ if !words.is_empty() || refusal.contains("not a valid choice") => {
                assert_eq!(offered(&refusal), words, "{at}");
            }
            _ => {}
        }
        if let (Some((_, key)), Some(config)) = (place.key, place.without()) {
            // Without its `file`, the map is a schema itself.
            let is_required = matches!(key.usual, Usual::Required) && !at.ends_with("/schema/file");
            assert!(!is_required || load(&config).is_err(), "{at} is not required");
        }
    }
}

#[test]
fn the_schema_flags_nothing_that_the_loader_takes() {
    let schema = jsonschema::draft7::new(&json_schema()).unwrap();
    let odd = json!([null, true, "yes", 0, 7, 1.5, 64.0, "7", "x", "10 s", "{{ event.id }}", [], ["x"], {}]);
    let mut flagged = 0;
    for place in places() {
        let own = place.value().clone();
        let text = own.as_str().map_or_else(|| own.to_string(), str::to_owned);
        let spellings = [text.to_uppercase(), format!(" {text} "), format!("${{UNSET:-{text}}}"), text];
        let values = odd.as_array().unwrap().iter().cloned().chain(spellings.map(Value::from));
        let configs = values.chain([json!([own]), own]).map(|value| place.with(value));
        for config in configs.chain(place.without()).filter(|config| !schema.is_valid(config)) {
            assert!(load(&config).is_err(), "{} as {:?}", place.pointer, config.pointer(&place.pointer));
            flagged += 1;
        }
    }
    assert!(flagged > 2000, "the schema has stopped flagging: {flagged}");
}

#[test]
fn defaults_that_are_stated_elsewhere_too_are_the_same() {
    let config = super::parse(&super::file("", "", "")).unwrap();
    assert_eq!(config.decode, DecodeRules::default());
}

#[cfg(not(feature = "aws"))]
#[test]
fn a_build_without_the_aws_feature_refuses_its_settings_by_name() {
    let samples: Vec<Value> = serde_saphyr::from_str(include_str!("every-key.yaml")).unwrap();
    for (changes, setting) in [
        (json!({ "kafka": { "brokers": "b", "topics": "t", "sasl": { "aws": {} } } }), "kafka.sasl.aws"),
        (json!({ "targets": { "api": { "auth": { "aws": { "service": "s3" } } } } }), "targets.api.auth.aws"),
    ] {
        let mut config = samples[0].clone();
        merge(&mut config, &changes);
        let refusal = load(&config).err().unwrap();
        assert!(refusal.contains(setting) && refusal.contains("--features aws"), "{refusal}");
    }
}
