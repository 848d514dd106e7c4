//! A schema as it is written, in the config or in a file of its own, to JSON.

use std::{fs::File, io::Read};

use serde_json::Value;

use crate::{
    config::{
        error::{Mistake, Position},
        field::Field,
        keys,
        yaml::{self, Kind, Member, Node},
    },
    render::{
        environment::{self, Part},
        schema::SchemaDefinition,
        template::Source,
        tree::plain_literal,
    },
};

pub fn read_schema(field: &Field) -> Result<SchemaDefinition, Mistake> {
    Ok(SchemaDefinition(Source { text: json_schema_in(field)?.to_string(), at: field.node.at }))
}

pub fn json_schema_in(field: &Field) -> Result<Value, Mistake> {
    match &field.node.kind {
        Kind::Map(members) if members.iter().any(|member| member.key == "file") => {
            from_file(&field.section(&keys::SCHEMA_FILE)?.required("file")?)
        }
        Kind::Map(_) => to_json(field.node, &|text, at| without_variables(text, at, field)),
        Kind::Scalar { text, .. } if !text.trim_start().starts_with('{') => from_file(field),
        _ => Err(field.mistake("expected a JSON Schema as a map, not in quotes, or the path of a file.")),
    }
}

fn from_file(field: &Field) -> Result<Value, Mistake> {
    let (path, mut bytes) = (field.file_path()?, Vec::new());
    File::open(&path)
        .and_then(|file| file.take(yaml::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            field.mistake(format!("cannot read {}: {error}. Check the path.", path.display()))
        })?;
    let in_file = |Mistake { at, code, message }| {
        // The parser's advice for an empty file would overwrite the config.
        let message =
            if message.contains("oncebox init") { "the file is empty.".to_owned() } else { message };
        field.mistake(format!("{}:{}:{}: {message}", path.display(), at.line, at.column)).coded(code)
    };
    let root = yaml::text_of(&bytes).and_then(|text| yaml::parse(&text)).map_err(in_file)?;
    to_json(&root, &|text, _| Ok(text.to_owned()))
}

/// A variable's value would reach the journal with the schema.
fn without_variables(text: &str, at: Position, field: &Field) -> Result<String, Mistake> {
    match environment::split(text, at, field.env).as_deref() {
        Ok([Part::Literal(text)]) => Ok(text.clone()),
        _ => Err(field.mistake_at(at, "a schema cannot hold a ${VAR}. Write `$${` for a literal `${`.")),
    }
}

pub fn to_json(
    node: &Node,
    text_of: &dyn Fn(&str, Position) -> Result<String, Mistake>,
) -> Result<Value, Mistake> {
    match &node.kind {
        Kind::Null => Ok(Value::Null),
        Kind::Scalar { text, plain } => match plain_literal(text).filter(|_| *plain) {
            Some(json) => Ok(serde_json::from_str(json).expect("a literal is JSON")),
            None => text_of(text, node.at).map(Value::String),
        },
        Kind::List(items) => items.iter().map(|item| to_json(item, text_of)).collect(),
        Kind::Map(members) => members
            .iter()
            .map(|Member { key, value, .. }| Ok((key.clone(), to_json(value, text_of)?)))
            .collect(),
    }
}
