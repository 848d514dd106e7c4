//! Avro's schemas and binary encoding. The `apache-avro` crate drops the `connect.name` of a number,
//! which is all that marks Debezium's times, so this reads both itself.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    datum::{Budget, Datum, Flaw},
    logical::{self, Logical},
};

const CUT_SHORT: Flaw = Flaw::Mismatch("it ends too soon");

pub struct Avro {
    root: Type,
    named: HashMap<String, Type>,
}

enum Type {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record(String, Vec<(String, Type)>),
    /// In the enclosing namespace, and as written.
    Named([String; 2]),
    Logical(Logical, Box<Type>),
}

#[derive(Default)]
struct Parser {
    named: HashMap<String, Type>,
    used: Vec<[String; 2]>,
}

impl Avro {
    pub fn compile<'a>(root: &Value, references: impl Iterator<Item = &'a Value>) -> Result<Self, String> {
        let mut parser = Parser::default();
        for reference in references {
            parser.parse(reference, "")?;
        }
        let root = parser.parse(root, "")?;
        let Parser { named, used } = parser;
        match used.iter().find(|names| !names.iter().any(|name| named.contains_key(name))) {
            Some([_, name]) => Err(format!("it uses the type `{name}`, which no reference defines")),
            None => Ok(Self { root, named }),
        }
    }

    pub fn read(&self, mut bytes: &[u8], budget: &mut Budget) -> Result<Datum, Flaw> {
        let datum = self.value(&self.root, &mut bytes, budget)?;
        if bytes.is_empty() { Ok(datum) } else { Err(Flaw::Mismatch("bytes are left over")) }
    }

    fn value(&self, of: &Type, input: &mut &[u8], budget: &mut Budget) -> Result<Datum, Flaw> {
        match of {
            Type::Named(names) => {
                let named = names.iter().find_map(|name| self.named.get(name));
                self.value(named.expect("compiling has checked it"), input, budget)
            }
            Type::Union(branches) => self.value(choice(branches, input)?, input, budget),
            Type::Logical(logical, carrier) => logical.apply(self.value(carrier, input, budget)?),
            Type::Record(name, fields) => budget.deeper(|budget| {
                let mut members = Vec::new();
                for (name, of) in fields {
                    members.push((budget.name(name)?, self.value(of, input, budget)?));
                }
                logical::structure(budget.name(name)?, members)
            }),
            Type::Array(of) => {
                blocks(input, budget, |input, budget| self.value(of, input, budget)).map(Datum::List)
            }
            Type::Map(of) => {
                let entries = blocks(input, budget, |input, budget| {
                    Ok((budget.name(text(input)?)?, self.value(of, input, budget)?))
                });
                Ok(Datum::Struct(String::new(), entries?))
            }
            _ => scalar(of, input, budget),
        }
    }
}

fn scalar(of: &Type, input: &mut &[u8], budget: &mut Budget) -> Result<Datum, Flaw> {
    let before = input.len();
    let datum = match of {
        Type::Boolean => match array(input)? {
            [byte @ (0 | 1)] => Datum::plain(byte == 1),
            _ => return Err(Flaw::Mismatch("a boolean is neither 0 nor 1")),
        },
        Type::Long => Datum::plain(long(input)?),
        Type::Float => Datum::float(f32::from_le_bytes(array(input)?)),
        Type::Double => Datum::float(f64::from_le_bytes(array(input)?)),
        Type::Bytes => Datum::Bytes(sized(input)?.to_vec()),
        Type::Fixed(size) => Datum::Bytes(input.split_off(..*size).ok_or(CUT_SHORT)?.to_vec()),
        Type::String => Datum::Text(text(input)?.to_owned()),
        Type::Enum(symbols) => Datum::Text(budget.name(choice(symbols, input)?)?),
        _ => Datum::plain("null"),
    };
    budget.spend(before - input.len()).map(|()| datum)
}

/// Nothing is set aside for a block's count, which may be a lie.
fn blocks<T>(
    input: &mut &[u8],
    budget: &mut Budget,
    mut item: impl FnMut(&mut &[u8], &mut Budget) -> Result<T, Flaw>,
) -> Result<Vec<T>, Flaw> {
    budget.spend(0)?;
    budget.deeper(|budget| {
        let mut items = Vec::new();
        loop {
            let count = long(input)?;
            if count == 0 {
                return Ok(items);
            } else if count < 0 {
                // The block's size, for a reader that skips it.
                long(input)?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(item(input, budget)?);
            }
        }
    })
}

/// A zigzag varint, which Confluent's message indexes are too.
pub fn long(input: &mut &[u8]) -> Result<i64, Flaw> {
    let zigzag = prost_reflect::prost::encoding::decode_varint(input).map_err(|_| CUT_SHORT)?;
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Flaw> {
    input.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or(CUT_SHORT)
}

fn sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Flaw> {
    usize::try_from(long(input)?).ok().and_then(|size| input.split_off(..size)).ok_or(CUT_SHORT)
}

fn text<'a>(input: &mut &'a [u8]) -> Result<&'a str, Flaw> {
    str::from_utf8(sized(input)?).map_err(|_| Flaw::Mismatch("a string is not UTF-8"))
}

fn choice<'a, T>(among: &'a [T], input: &mut &[u8]) -> Result<&'a T, Flaw> {
    let chosen = usize::try_from(long(input)?).ok().and_then(|index| among.get(index));
    chosen.ok_or(Flaw::Mismatch("a union or an enum has no such choice"))
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<Type, String> {
        let kind = match schema {
            Value::String(name) => return Ok(self.by_name(name, namespace)),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| match self.parse(branch, namespace)? {
                    Type::Union(_) => Err("a union holds a union".to_owned()),
                    branch => Ok(branch),
                });
                return branches.collect::<Result<_, _>>().map(Type::Union);
            }
            _ => schema.get("type").ok_or("a type is missing")?,
        };
        match kind.as_str() {
            Some("array") => Ok(Type::Array(self.parse(&schema["items"], namespace)?.into())),
            Some("map") => Ok(Type::Map(self.parse(&schema["values"], namespace)?.into())),
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => self.define(kind, schema, namespace),
            _ => Ok(with_meaning(self.parse(kind, namespace)?, schema)),
        }
    }

    fn by_name(&mut self, name: &str, namespace: &str) -> Type {
        match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes,
            "string" => Type::String,
            _ => {
                let names = [full_name(name, namespace), name.to_owned()];
                self.used.push(names.clone());
                Type::Named(names)
            }
        }
    }

    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<Type, String> {
        let text = |value: &Value| value.as_str().map(str::to_owned).ok_or("a name is missing");
        let list = |key: &str| schema[key].as_array().ok_or_else(|| format!("a type lacks its `{key}`"));
        let name = full_name(&text(&schema["name"])?, schema["namespace"].as_str().unwrap_or(namespace));
        let defined = match kind {
            "enum" => Type::Enum(list("symbols")?.iter().map(text).collect::<Result<_, _>>()?),
            "fixed" => {
                let size = schema["size"].as_u64().ok_or("a type lacks its `size`")?;
                with_meaning(Type::Fixed(size as usize), schema)
            }
            _ => {
                let (inner, mut fields) = (name.rsplit_once('.').unwrap_or_default().0, Vec::new());
                for field in list("fields")? {
                    fields.push((text(&field["name"])?, self.parse(&field["type"], inner)?));
                }
                Type::Record(name.clone(), fields)
            }
        };
        self.named.insert(name.clone(), defined);
        Ok(Type::Named([name.clone(), name]))
    }
}

fn with_meaning(carrier: Type, schema: &Value) -> Type {
    let of_avro = || Logical::named(schema["logicalType"].as_str()?, &schema["scale"]);
    let of_connect =
        || Logical::named(schema["connect.name"].as_str()?, &schema["connect.parameters"]["scale"]);
    match (of_connect().or_else(of_avro), &carrier) {
        (Some(logical), Type::Long | Type::Bytes | Type::Fixed(_)) => Type::Logical(logical, carrier.into()),
        _ => carrier,
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}
