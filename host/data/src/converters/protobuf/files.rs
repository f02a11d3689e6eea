//! Compiles a registered schema, with the files that it imports.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::DataError;
use ferrule_model::plugin::RegisteredSchema;
use protox::Compiler;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::{DescriptorPool, DynamicMessage, FileDescriptor};

pub const META_FILE: &str = "confluent/meta.proto";
pub const DECIMAL_FILE: &str = "confluent/type/decimal.proto";
pub const DATE_FILE: &str = "google/type/date.proto";
pub const TIME_FILE: &str = "google/type/timeofday.proto";
/// The registry does not keep a file's name.
const OWN_NAME: &str = "registered-schema.proto";
/// The parser of an option's value recurses.
const MAX_NESTING: usize = 100;

/// A registry knows these without a reference, as it does Google's own files. Each has its package and its content.
const KNOWN_FILES: [(&str, &str, &str); 8] = [
    (
        META_FILE,
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (DECIMAL_FILE, "confluent.type", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    (DATE_FILE, "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        TIME_FILE,
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/interval.proto",
        "google.type",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
];

struct RegisteredFiles(BTreeMap<String, File>);

impl FileResolver for RegisteredFiles {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.get(name) {
            return Ok(file.clone());
        }
        let known = KNOWN_FILES.iter().find(|(known, ..)| *known == name);
        let (_, package, content) = known.ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, &format!(r#"syntax = "proto3"; package {package}; {content}"#))
    }
}

fn invalid(reason: impl std::fmt::Display) -> DataError {
    DataError::new(format!("the Protobuf schema is not valid: {:.500}", reason.to_string()))
}

/// Counts the brackets that are open at once, outside strings and comments.
fn check_nesting(text: &[u8]) -> Result<(), DataError> {
    let mut depth = 0usize;
    let mut closer: &[u8] = b"";
    let mut rest = text;
    while let Some(&first) = rest.first() {
        let mut len = 1;
        match (closer, first) {
            (b"", b'"' | b'\'') => closer = &rest[..1],
            (b"", b'/') if rest.starts_with(b"//") => closer = b"\n",
            (b"", b'/') if rest.starts_with(b"/*") => (closer, len) = (b"*/", 2),
            (b"", b'{' | b'[' | b'<') => depth += 1,
            (b"", b'}' | b']' | b'>') => depth = depth.saturating_sub(1),
            (b"\"" | b"'", b'\\') => len = 2,
            _ if !closer.is_empty() && rest.starts_with(closer) => (closer, len) = (b"", closer.len()),
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(invalid(format_args!("it nests more than {MAX_NESTING} deep")));
        }
        rest = rest.get(len..).unwrap_or_default();
    }
    Ok(())
}

/// Confluent's clients for Python and .NET register a compiled file in base64, and Apicurio gives that back.
fn parse(name: &str, text: &str) -> Result<File, DataError> {
    let Ok(compiled) = BASE64_STANDARD.decode(text) else {
        check_nesting(text.as_bytes())?;
        return File::from_source(name, text).map_err(invalid);
    };
    let file = File::decode_file_descriptor_proto(&compiled[..]).map_err(invalid)?;
    // A compiled file may hold the text of an option, as a source does.
    check_nesting(&Vec::from_iter(compiled.iter().copied().filter(|byte| b"{}".contains(byte))))?;
    Ok(file)
}

pub fn compile(schema: &RegisteredSchema) -> Result<FileDescriptor, DataError> {
    let mut files = BTreeMap::new();
    for (name, text) in &schema.references {
        files.insert(name.clone(), parse(name, text)?);
    }
    let own = parse(OWN_NAME, &schema.text)?;
    let name = own.name().to_owned();
    files.insert(name.clone(), own);
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(RegisteredFiles(files));
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.open_file(&name).map_err(invalid)?;
    compiler.descriptor_pool().get_file_by_name(&name).ok_or_else(|| invalid("it has no name"))
}

/// Reads a parameter of one of Confluent's options.
pub fn meta_parameter(pool: &DescriptorPool, options: &DynamicMessage, option: &str, name: &str) -> Option<String> {
    let extension = pool.get_extension_by_name(option)?;
    let meta = options.extensions().find(|(own, _)| *own == extension)?.1.as_message()?;
    let parameters = meta.get_field_by_name("params")?;
    let (_, value) = parameters.as_map()?.iter().find(|(key, _)| key.as_str() == Some(name))?;
    value.as_str().map(Into::into)
}
