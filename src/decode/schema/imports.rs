//! Compiles a `.proto` with its references, and the files that a registry has built in and never lists.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{FileDescriptor, prost::Message, prost_types::FileDescriptorProto};
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

use super::format::Source;

const ROOT: &str = "oncebox-root.proto";
const MAX_NESTING: usize = 64;
/// `{name}.proto`, its package, and what it declares.
const BUILT_IN: [(&str, &str, &str); 8] = [
    (
        "confluent/meta",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("confluent/types/decimal", "confluent.type", r#"import public "confluent/type/decimal.proto";"#),
    ("google/type/date", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/decimal", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/latlng", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
];

pub fn compile(source: &Source) -> Result<FileDescriptor, String> {
    let mut compiler = Compiler::with_file_resolver(Files(source.clone()));
    compiler.open_file(ROOT).map_err(|error| error.to_string())?;
    compiler.descriptor_pool().get_file_by_name(ROOT).ok_or_else(|| "it is empty".to_owned())
}

struct Files(Source);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        if let Some(text) = if name == ROOT { Some(&self.0.text) } else { self.0.references.get(name) } {
            return parse(name, text);
        }
        let built_in = BUILT_IN.iter().find(|(own, ..)| name.strip_suffix(".proto") == Some(own));
        let (_, package, text) = built_in.ok_or_else(|| Error::file_not_found(name))?;
        File::from_source(name, &format!("syntax = \"proto3\"; package {package}; {text}"))
    }
}

/// Clients other than Java's register a descriptor in base64 instead of text.
fn parse(name: &str, text: &str) -> Result<File, Error> {
    let bytes = BASE64_STANDARD.decode(text.trim()).ok();
    if let Some(file) = bytes.and_then(|bytes| FileDescriptorProto::decode(&*bytes).ok()) {
        return Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file }));
    }
    // The parser of an option's value recurses without a limit of its own.
    let mut depths = text.bytes().scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(b"{<[".contains(&byte))).saturating_sub(b"}>]".contains(&byte).into());
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_NESTING) {
        return Err(Error::new(format!("it is nested more than {MAX_NESTING} levels deep")));
    }
    File::from_source(name, text)
}
