//! The formats of objects. A record is encoded when it is put, and its object is put together when it is closed.

use std::collections::HashMap;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;

use ferrule_avro::{Encoder, EncodingPlan, MappingOptions, from_connect};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values::{Members, item};
use ferrule_sdk::model::Alterations;
use ferrule_sdk::model::json::Writer as JsonWriter;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use flate2::write::GzEncoder;

use super::settings::class_name;
use crate::avro_file::{AvroWriter, Codec};
use crate::io::jobs;
use crate::io::spool::{Spool, from_io};
use crate::parquet_file::{Compression, ParquetWriter};
use crate::rows::columns::Column;
use crate::rows::convert::{RowConverter, UnknownFields};
use crate::rows::derive::{Deriver, Typing};

/// Past this many schemas all are forgotten, which only closes the open objects early.
const MAX_LAYOUTS: usize = 10_000;

/// How the records of one schema are written.
pub enum Layout {
    Json {
        writer: JsonWriter,
        gzip: Option<flate2::Compression>,
    },
    Bytes {
        separator: Vec<u8>,
        gzip: Option<flate2::Compression>,
    },
    Avro {
        schema: String,
        plan: EncodingPlan,
        codec: Codec,
        alterations: Alterations,
    },
    /// A value that is no struct is written as the one field `wrapper`.
    Parquet {
        columns: Vec<Column>,
        wrapper: Option<&'static str>,
        converter: RowConverter,
        compression: Compression,
    },
}

#[derive(Clone, Copy)]
enum Kind {
    Json,
    Bytes,
    Avro,
    Parquet,
}

/// The format of one part of the records: their values, keys or headers.
pub struct Format {
    kind: Kind,
    /// The name of the part's field, if it needs one.
    part: &'static str,
    pub extension: String,
    config: Rc<Config>,
    layouts: HashMap<String, Rc<Layout>>,
    last: Option<(Option<SchemaRef>, Rc<Layout>)>,
}

fn parquet_compression(config: &Config) -> Compression {
    Compression::named(&config.chosen("parquet.codec")).unwrap_or(Compression::Snappy)
}

impl Format {
    pub fn new(config: &Rc<Config>, key: &str, part: &'static str, infix: &str) -> Result<Self, Problem> {
        let gzip = if config.is("s3.compression.type", "gzip") { ".gz" } else { "" };
        let (kind, extension) = match class_name(config, key) {
            "JsonFormat" => (Kind::Json, format!(".json{gzip}")),
            "ByteArrayFormat" => {
                (Kind::Bytes, format!("{}{gzip}", config.given("format.bytearray.extension").unwrap_or_default()))
            }
            "AvroFormat" => (Kind::Avro, ".avro".into()),
            "ParquetFormat" => {
                let codec = match parquet_compression(config) {
                    Compression::None => "",
                    Compression::Snappy => ".snappy",
                    Compression::Gzip => ".gz",
                    Compression::Lz4 => ".lz4",
                    Compression::Zstd { .. } => ".zstd",
                };
                (Kind::Parquet, format!("{codec}.parquet"))
            }
            other => {
                return Err(Problem::invalid(
                    key,
                    other,
                    "Use JsonFormat, AvroFormat, ParquetFormat or ByteArrayFormat",
                ));
            }
        };
        Ok(Self {
            kind,
            part,
            extension: format!("{infix}{extension}"),
            config: config.clone(),
            layouts: HashMap::new(),
            last: None,
        })
    }

    pub fn is_compressed_whole(&self) -> bool {
        matches!(self.kind, Kind::Json | Kind::Bytes)
    }

    fn new_layout(&self, schema: Option<&Schema>) -> Result<Layout> {
        let config = &*self.config;
        let level = config.get("s3.compression.level").map_or_else(|_| Default::default(), flate2::Compression::new);
        let gzip = config.is("s3.compression.type", "gzip").then_some(level);
        let replaces_null_with_default = config.is_on("replace.null.with.default");
        Ok(match self.kind {
            Kind::Json => {
                let numeric_decimals = config.is("json.decimal.format", "numeric");
                Layout::Json {
                    writer: JsonWriter { numeric_decimals, replace_null_with_default: replaces_null_with_default },
                    gzip,
                }
            }
            Kind::Bytes => {
                Layout::Bytes { separator: config.text("format.bytearray.separator").unwrap_or("\n").into(), gzip }
            }
            Kind::Avro => {
                let options = MappingOptions {
                    metadata: config.is_on("connect.meta.data"),
                    enhanced: config.is_on("enhanced.avro.schema.support"),
                    optional_map_keys: config.is_on("allow.optional.map.keys"),
                    ignore_defaults: !replaces_null_with_default,
                    ..MappingOptions::DEFAULT
                };
                let text = from_connect::avro_schema(schema, options)?.to_string();
                let plan = options.plan(schema, &*ferrule_avro::schema::parse(std::slice::from_ref(&text))?)?;
                let codec = Codec::named(&config.chosen("avro.codec")).unwrap_or(Codec::Null);
                Layout::Avro { schema: text, plan, codec, alterations: Alterations::of(config.settings()) }
            }
            Kind::Parquet => {
                let no_schema = || {
                    Error::bad_record(format!(
                        "Parquet needs a schema for the {}. Use a converter that gives one",
                        self.part
                    ))
                };
                let schema = schema.ok_or_else(no_schema)?;
                let wrapper = schema.fields().is_empty().then_some(self.part);
                let deriver = Deriver { typing: Typing::Confluent, forces_optional: false, ignores_case: false };
                let columns = match wrapper {
                    Some(name) => deriver.columns_of_schema(&Schema::structure([(name, schema.clone())])),
                    None => deriver.columns_of_schema(schema),
                };
                let unknown_fields = UnknownFields::Refused;
                let converter = RowConverter { deriver, unknown_fields, replaces_null_with_default, placeholder: None };
                Layout::Parquet { columns, wrapper, converter, compression: parquet_compression(config) }
            }
        })
    }

    /// Equal schemas get the same layout.
    pub fn layout(&mut self, schema: Option<&SchemaRef>) -> Result<Rc<Layout>> {
        if let Some((_, layout)) =
            self.last.as_ref().filter(|(last, _)| last.as_ref().map(Arc::as_ptr) == schema.map(Arc::as_ptr))
        {
            return Ok(layout.clone());
        }
        let text = schema.map_or("", |schema| schema.json());
        if !self.layouts.contains_key(text) {
            if self.layouts.len() == MAX_LAYOUTS {
                self.layouts.clear();
            }
            self.layouts.insert(text.into(), self.new_layout(schema.map(|schema| &**schema))?.into());
        }
        Ok(self.last.insert((schema.cloned(), self.layouts[text].clone())).1.clone())
    }
}

impl Layout {
    pub fn encode(&self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json { writer, .. } => {
                writer.write(datum, datum.schema(), out)?;
                out.push(b'\n');
            }
            Self::Bytes { separator, .. } => {
                out.extend_from_slice(match item(datum)? {
                    Item::Bytes(bytes) => bytes,
                    Item::String(text) => text.as_bytes(),
                    _ => return Err(Error::bad_record("ByteArrayFormat needs bytes or text. Use ByteArrayConverter")),
                });
                out.extend_from_slice(separator);
            }
            Self::Avro { plan, alterations, .. } => {
                Encoder::write(datum, datum.schema(), plan, out, &mut alterations.clone())?
            }
            Self::Parquet { columns, wrapper, converter, .. } => {
                let row = wrapper.map_or_else(|| Members::of(datum), |name| Ok(Members(vec![(name, datum)])))?;
                converter.row(columns, &row, out)?;
            }
        }
        Ok(())
    }

    pub fn append(&self, encoded: &[u8], records: &mut Spool) -> Result<()> {
        match self {
            Self::Json { .. } | Self::Bytes { .. } => records.append(encoded),
            Self::Avro { .. } | Self::Parquet { .. } => records.push_entry(&[encoded]),
        }
    }

    /// Makes the object's sealed content, unless that is `records` itself.
    pub async fn finish(&self, records: &Spool) -> Result<Option<Spool>> {
        let mut entries = records.entries();
        let _memory = jobs::lock_memory().await;
        Ok(Some(match self {
            Self::Json { gzip, .. } | Self::Bytes { gzip, .. } => {
                let Some(level) = gzip else { return Ok(None) };
                let mut encoder = GzEncoder::new(Spool::default(), *level);
                for chunk in records.chunks() {
                    encoder.write_all(&chunk?).map_err(from_io)?;
                    jobs::pause().await;
                }
                let mut content = encoder.finish().map_err(from_io)?;
                content.seal()?;
                content
            }
            Self::Avro { schema, codec, .. } => {
                let mut writer = AvroWriter::new(schema, *codec, &[])?;
                while let Some(encoded) = entries.next_entry()? {
                    if writer.push(encoded)? {
                        jobs::pause().await;
                    }
                }
                writer.finish()?
            }
            Self::Parquet { columns, compression, .. } => {
                let mut writer = ParquetWriter::new(columns, *compression)?;
                while let Some(row) = entries.next_entry()? {
                    writer.push(row).await?;
                }
                writer.finish().await?.content
            }
        }))
    }
}
