//! An order in Avro and in Protobuf. Both schemas have the fields of its JSON, in the same order.

use serde_json::Value;

pub const AVRO_SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
  {"name": "n", "type": "long"}, {"name": "sent_us", "type": "long"}, {"name": "order", "type": "string"},
  {"name": "total", "type": "double"}, {"name": "currency", "type": "string"},
  {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": [
    {"name": "id", "type": "long"}, {"name": "email", "type": "string"}, {"name": "country", "type": "string"}]}},
  {"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
    {"name": "sku", "type": "string"}, {"name": "quantity", "type": "long"}, {"name": "price", "type": "double"}]}}},
  {"name": "note", "type": "string"}]}"#;

pub const PROTOBUF_SCHEMA: &str = r#"syntax = "proto3";
message Order {
  int64 n = 1; int64 sent_us = 2; string order = 3; double total = 4; string currency = 5;
  Customer customer = 6; repeated Line lines = 7; string note = 8;
}
message Customer { int64 id = 1; string email = 2; string country = 3; }
message Line { string sku = 1; int64 quantity = 2; double price = 3; }"#;

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    leb128::write::unsigned(&mut bytes, number).expect("memory takes it");
    bytes
}

fn double(value: &Value) -> Vec<u8> {
    value.as_f64().expect("a number").to_le_bytes().into()
}

pub fn avro(value: &Value) -> Vec<u8> {
    let long = |number: u64| varint(2 * number);
    match value {
        Value::Object(fields) => fields.values().flat_map(avro).collect(),
        Value::Array(items) => {
            [long(items.len() as u64), items.iter().flat_map(avro).collect(), long(0)].concat()
        }
        Value::String(text) => [&long(text.len() as u64), text.as_bytes()].concat(),
        number => number.as_u64().map_or_else(|| double(number), long),
    }
}

pub fn protobuf(message: &Value) -> Vec<u8> {
    let fields = message.as_object().expect("a message").values();
    fields.zip(1..).flat_map(|(value, number)| field(number, value)).collect()
}

fn field(number: u8, value: &Value) -> Vec<u8> {
    let tagged = |wire_type: u8, bytes: &[u8]| [&[number << 3 | wire_type], bytes].concat();
    let counted = |bytes: &[u8]| tagged(2, &[&varint(bytes.len() as u64), bytes].concat());
    match value {
        Value::Object(_) => counted(&protobuf(value)),
        Value::Array(items) => items.iter().flat_map(|item| field(number, item)).collect(),
        Value::String(text) => counted(text.as_bytes()),
        _ => value.as_u64().map_or_else(|| tagged(1, &double(value)), |whole| tagged(0, &varint(whole))),
    }
}
