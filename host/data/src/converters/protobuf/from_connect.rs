//! From a Connect schema to the text of a Protobuf file, laid out as Confluent's converter does it.

use std::collections::BTreeSet;
use std::fmt::Write;

use ferrule_model::{DataError, Field, Logical, Schema, Type};

use super::files::{DATE_FILE, DECIMAL_FILE, META_FILE, TIME_FILE};
use super::names::{self, Companion};
use super::settings::{Nulls, Options};
use crate::converters::registry::OwnSchema;
use ferrule_avro::scrubbed;

/// No message may be named as one of these, since a field's type would then be read as the keyword.
const KEYWORDS: [&str; 27] = [
    "bool",
    "bytes",
    "double",
    "enum",
    "extend",
    "extensions",
    "fixed32",
    "fixed64",
    "float",
    "group",
    "int32",
    "int64",
    "map",
    "message",
    "oneof",
    "option",
    "optional",
    "repeated",
    "required",
    "reserved",
    "sfixed32",
    "sfixed64",
    "sint32",
    "sint64",
    "string",
    "uint32",
    "uint64",
];

type Written<T = String> = Result<T, DataError>;

/// Returns the name of the message for a whole key or value, with its package.
pub fn full_name(schema: &Schema) -> String {
    let name = schema.name().filter(|_| matches!(schema.ty(), Type::Struct(_))).unwrap_or_default();
    let parts = Vec::from_iter(name.split('.').filter(|part| !part.is_empty()).map(scrubbed));
    if parts.is_empty() { format!("{}1", names::UNNAMED) } else { parts.join(".") }
}

pub fn file(schema: &Schema, options: Options) -> Written<OwnSchema> {
    let full_name = full_name(schema);
    let (package, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
    let mut writer =
        FileWriter { options, imports: BTreeSet::new(), unnamed: usize::from(name.starts_with(names::UNNAMED)) };
    let mut body = String::new();
    if options.metadata {
        body = format!("option {};\n", writer.meta(names::MESSAGE_META, &[(names::CONNECT_SCHEMA, schema.json())]));
    }
    body += &match schema.ty() {
        Type::Struct(fields) => writer.message_body(fields)?,
        _ => writer.message_body(&[value_field(schema)])?,
    };
    let mut text = String::from("syntax = \"proto3\";\n");
    if !package.is_empty() {
        let _ = writeln!(text, "package {package};");
    }
    for import in writer.imports {
        let _ = writeln!(text, "import \"{import}\";");
    }
    text += &block("message", name, &body);
    Ok(OwnSchema { text, record_name: Some(full_name) })
}

fn value_field(schema: &Schema) -> Field {
    Field::new("value", schema.with_type(schema.ty().clone()))
}

fn block(keyword: &str, name: &str, body: &str) -> String {
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    format!("{keyword} {name} {{\n{indented}}}\n")
}

fn upper_camel_case(name: &str) -> String {
    let words = name.split('_').filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}

fn is_union(schema: &Schema) -> bool {
    schema.name().is_some_and(|name| name.starts_with(names::UNION)) && !schema.fields().is_empty()
}

/// What one message declares.
#[derive(Default)]
struct Scope {
    /// Fields, types and the symbols of enums share these.
    names: BTreeSet<String>,
    numbers: BTreeSet<u32>,
    /// Each nested type has the name that was asked for, the name that it got, its keyword and its body.
    types: Vec<[String; 4]>,
}

impl Scope {
    fn claim(&mut self, wanted: &str) -> String {
        let mut candidates = std::iter::once(wanted.to_owned()).chain((2..).map(|number| format!("{wanted}_{number}")));
        let name = candidates.find(|name| !self.names.contains(name) && !KEYWORDS.contains(&name.as_str()));
        let name = name.expect("there is always another number");
        self.names.insert(name.clone());
        name
    }

    fn find(&self, keyword: &str, wanted: &str, body: &str) -> Option<String> {
        let known =
            self.types.iter().find(|[own, _, kind, own_body]| own == wanted && kind == keyword && own_body == body);
        known.map(|[_, name, ..]| name.clone())
    }

    /// Returns the type's name. The same type is declared only once.
    fn declare(&mut self, keyword: &str, wanted: &str, body: String) -> String {
        self.find(keyword, wanted, &body).unwrap_or_else(|| {
            let name = self.claim(wanted);
            self.types.push([wanted.into(), name.clone(), keyword.into(), body]);
            name
        })
    }

    /// A field that came from Protobuf keeps its number, and any other gets the one after the highest so far.
    fn number(&mut self, schema: &Schema) -> u32 {
        let own = schema.parameter(names::TAG).and_then(|tag| tag.parse().ok());
        let own = own.filter(|own| (1..1 << 28).contains(own) && !self.numbers.contains(own));
        let number = own.unwrap_or(self.numbers.last().map_or(1, |last| last + 1));
        self.numbers.insert(number);
        number
    }
}

struct FileWriter {
    options: Options,
    imports: BTreeSet<&'static str>,
    /// How many structs with no name there have been.
    unnamed: usize,
}

impl FileWriter {
    fn meta(&mut self, option: &str, parameters: &[(&str, &str)]) -> String {
        self.imports.insert(META_FILE);
        let entries = parameters.iter().map(|(key, value)| {
            let value = value.replace('\\', r"\\").replace('"', r#"\""#);
            format!(r#"{{ key: "{key}", value: "{value}" }}"#)
        });
        format!("({option}) = {{ params: [{}] }}", Vec::from_iter(entries).join(", "))
    }

    fn message_body(&mut self, fields: &[Field]) -> Written {
        let mut scope = Scope::default();
        let flat = fields.iter().flat_map(|field| match is_union(field.schema()) {
            true => field.schema().fields(),
            false => std::slice::from_ref(field),
        });
        for field in flat {
            if !scope.names.insert(scrubbed(field.name())) {
                let name = scrubbed(field.name());
                return Err(DataError::new(format!(
                    "two fields would be named '{name}' in Protobuf. Rename one of them"
                )));
            }
        }
        let mut body = String::new();
        for field in fields {
            let declared = if is_union(field.schema()) {
                self.one_of(field.schema(), &mut scope)
            } else {
                self.field(field, &mut scope)
            };
            body += &declared.map_err(|error| error.in_field(field.name()))?;
        }
        for [_, name, keyword, content] in &scope.types {
            body += &block(keyword, name, content);
        }
        Ok(body)
    }

    fn one_of(&mut self, schema: &Schema, scope: &mut Scope) -> Written {
        let mut body = String::new();
        for field in schema.fields() {
            let name = scrubbed(field.name());
            let type_name = self.value_type(&name, field.schema(), scope)?;
            let _ = writeln!(
                body,
                "{type_name} {name} = {}{};",
                scope.number(field.schema()),
                self.field_options(field.schema())
            );
        }
        let name = scrubbed(schema.name().unwrap_or_default().trim_start_matches(names::UNION));
        Ok(block("oneof", &scope.claim(&name), &body))
    }

    fn field(&mut self, field: &Field, scope: &mut Scope) -> Written {
        let name = scrubbed(field.name());
        let schema = field.schema();
        let number = scope.number(schema);
        let keeps_nulls = self.options.nulls != Nulls::Zero;
        let (label, type_name, value) = match schema.ty() {
            Type::Array(items) => ("repeated ", self.value_type(&name, items, scope)?, items),
            Type::Map(keys, values) => {
                let body =
                    self.message_body(&[Field::new("key", keys.clone()), Field::new("value", values.clone())])?;
                ("repeated ", scope.declare("message", &format!("{}Entry", upper_camel_case(&name)), body), schema)
            }
            _ if let Some(wrapper) = self.wrapper(schema) => ("", wrapper, schema),
            // A field whose type is a message can be absent without the label.
            Type::Struct(_) => ("", self.value_type(&name, schema, scope)?, schema),
            _ if schema.is_optional() && keeps_nulls && schema.logical().is_none() => {
                ("optional ", self.value_type(&name, schema, scope)?, schema)
            }
            _ => ("", self.value_type(&name, schema, scope)?, schema),
        };
        let mut text = format!("{label}{type_name} {name} = {number}{};\n", self.field_options(value));
        let companions = [
            (Companion::IsNull, "bool", label == "repeated " && schema.is_optional()),
            (
                Companion::NullIndexes,
                "repeated uint32",
                matches!(schema.ty(), Type::Array(items) if items.is_optional()),
            ),
        ];
        for (companion, declaration, _) in companions.into_iter().filter(|(.., is_needed)| *is_needed && keeps_nulls) {
            let _ = writeln!(text, "{declaration} {} = {};", companion.name(&name), companion.number(number));
        }
        Ok(text)
    }

    fn field_options(&mut self, schema: &Schema) -> String {
        let scale = schema.parameter("scale").unwrap_or_default();
        let parameters = match (schema.ty(), schema.logical(), schema.parameter("connect.decimal.precision")) {
            (Type::Int8 | Type::Int16, ..) => vec![(names::CONNECT_TYPE, schema.ty().name())],
            (_, Some(Logical::Decimal { .. }), Some(precision)) => vec![("precision", precision), ("scale", scale)],
            (_, Some(Logical::Decimal { .. }), None) => vec![("scale", scale)],
            _ => return String::new(),
        };
        format!(" [{}]", self.meta(names::FIELD_META, &parameters))
    }

    fn imported(&mut self, file: &'static str, name: &str) -> String {
        self.imports.insert(file);
        format!(".{name}")
    }

    fn wrapper(&mut self, schema: &Schema) -> Option<String> {
        let is_wrapped = self.options.nulls == Nulls::Wrapped && schema.is_optional() && schema.logical().is_none();
        let stem = match schema.ty() {
            _ if !is_wrapped => return None,
            Type::Boolean => "Bool",
            Type::Int8 | Type::Int16 | Type::Int32 => "Int32",
            Type::Int64 => "Int64",
            Type::Float32 => "Float",
            Type::Float64 => "Double",
            Type::String => "String",
            Type::Bytes => "Bytes",
            _ => return None,
        };
        Some(self.imported("google/protobuf/wrappers.proto", &format!("google.protobuf.{stem}Value")))
    }

    /// Returns the type of one value, and declares it if need be. An array or a map gets a message around it.
    fn value_type(&mut self, field: &str, schema: &Schema, scope: &mut Scope) -> Written {
        let simple_name = schema.name().and_then(|name| name.rsplit('.').next()).filter(|name| !name.is_empty());
        Ok(match (schema.ty(), schema.logical()) {
            (_, Some(Logical::Decimal { .. })) => self.imported(DECIMAL_FILE, names::DECIMAL),
            (_, Some(Logical::Date)) => self.imported(DATE_FILE, names::DATE),
            (_, Some(Logical::Time)) => self.imported(TIME_FILE, names::TIME),
            (_, Some(Logical::Timestamp)) => self.imported("google/protobuf/timestamp.proto", names::TIMESTAMP),
            (Type::String | Type::Int32, _) if let Some(name) = enumeration(schema, scope) => name,
            (Type::Boolean, _) => "bool".into(),
            (Type::Int8 | Type::Int16, _) => "int32".into(),
            (Type::Struct(fields), _) => {
                let name = simple_name.map(scrubbed).unwrap_or_else(|| {
                    self.unnamed += 1;
                    format!("{}{}", names::UNNAMED, self.unnamed)
                });
                scope.declare("message", &name, self.message_body(fields)?)
            }
            (Type::Array(_) | Type::Map(..), _) => {
                let body = self.message_body(&[value_field(schema)])?;
                scope.declare("message", &format!("{}Wrapper", upper_camel_case(field)), body)
            }
            (other, _) => other.name().into(),
        })
    }
}

/// Returns `None` unless the schema came from an enum that this message can declare again.
fn enumeration(schema: &Schema, scope: &mut Scope) -> Option<String> {
    let name = scrubbed(schema.parameter(names::ENUM)?);
    let symbols = schema.parameters().iter().filter_map(|(key, number)| {
        Some((key.strip_prefix(names::ENUM)?.strip_prefix('.')?, number.parse::<i32>().ok()?))
    });
    let mut symbols = Vec::from_iter(symbols);
    symbols.sort_by_key(|(_, number)| *number != 0);
    let body: String = symbols.iter().map(|(symbol, number)| format!("{symbol} = {number};\n")).collect();
    if let Some(known) = scope.find("enum", &name, &body) {
        return Some(known);
    }
    let are_distinct = BTreeSet::from_iter(symbols.iter().map(|(_, number)| number)).len() == symbols.len();
    let are_free = symbols.iter().all(|(symbol, _)| !scope.names.contains(*symbol) && scrubbed(symbol) == *symbol);
    if symbols.first()?.1 != 0 || !are_distinct || !are_free {
        return None;
    }
    scope.names.extend(symbols.iter().map(|(symbol, _)| symbol.to_string()));
    Some(scope.declare("enum", &name, body))
}
