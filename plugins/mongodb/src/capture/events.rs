//! Turns documents and their changes into records.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_bson::{Document, Item as Bson, JsonWriter, Layout, Mode, Raw};
use ferrule_lib_capture_driver::{Marker, SourceInfo, Topics, Transactions, block_schema, context_headers, new_run_id};
use ferrule_lib_events::{logical, optional, put, put_struct};
use ferrule_sdk::CommonHeaders;
use ferrule_sdk::model::Field;
use ferrule_sdk::model::msgpack::{Item, NIL};
use ferrule_sdk::prelude::*;

use super::fields::FieldRules;
use super::settings::CaptureSettings;

/// Past this many, the collections are looked up again.
const MAX_KNOWN_COLLECTIONS: usize = 10_000;
/// MessagePack's marker of a string whose length has four bytes.
const STR_32: u8 = 0xdb;

pub struct Collection {
    pub namespace: String,
    topic: String,
    key_schema: SchemaRef,
    envelope: SchemaRef,
    fields: FieldRules,
}

impl Collection {
    pub fn database_and_name(&self) -> (&str, &str) {
        self.namespace.split_once('.').unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Change<'a> {
    pub op: &'static str,
    /// A document with the `_id`.
    pub key: Option<Raw<'a>>,
    pub before: Option<Raw<'a>>,
    pub after: Option<Raw<'a>>,
    pub update: Option<Raw<'a>>,
    pub marker: Option<Marker>,
    /// The BSON timestamp, which a snapshot's document lacks.
    pub time: Option<u64>,
    pub wall_ms: Option<i64>,
    pub session: Option<Raw<'a>>,
    pub transaction_number: Option<i64>,
}

impl<'a> Change<'a> {
    pub fn read(document: Raw<'a>, marker: Marker) -> Self {
        Self { op: "r", key: Some(document), after: Some(document), marker: Some(marker), ..Self::default() }
    }

    pub fn millis(&self) -> Option<i64> {
        self.wall_ms.or(self.time.map(|time| (time >> 32) as i64 * 1000))
    }
}

/// Makes one task's records, and keeps what must be the same from one to the next.
pub struct Events {
    settings: Rc<CaptureSettings>,
    source: SourceInfo,
    pub topics: Topics,
    /// A collection that is not captured has `None`.
    collections: BTreeMap<String, Option<Rc<Collection>>>,
    headers: CommonHeaders,
    transactions: Option<Transactions>,
    /// The id and the time of the transaction that has begun.
    open_transaction: Option<(String, i64)>,
    now_ms: i64,
    source_buffer: Vec<u8>,
    key_buffer: Vec<u8>,
    value_buffer: Vec<u8>,
}

fn json_schema() -> Schema {
    logical("data.Json", optional(Type::String))
}

fn update_schema() -> Schema {
    let truncated = Schema::structure([("field", Schema::new(Type::String)), ("size", Schema::new(Type::Int32))]);
    let fields = [
        ("removedFields", optional(Type::Array(Schema::new(Type::String).into()))),
        ("updatedFields", json_schema()),
        (
            "truncatedArrays",
            optional(Type::Array(logical("connector.mongodb.changestream.truncatedarray", truncated).into())),
        ),
    ];
    logical("connector.mongodb.changestream.updatedescription", Schema::structure(fields).optional())
}

impl Events {
    pub fn new(settings: Rc<CaptureSettings>, topics: Topics) -> Self {
        let own_fields = vec![
            ("collection", Schema::new(Type::String)),
            ("ord", Schema::new(Type::Int32)),
            ("lsid", optional(Type::String)),
            ("txnNumber", optional(Type::Int64)),
            ("wallTime", optional(Type::Int64)),
        ];
        Self {
            source: SourceInfo::new(&settings.rules, "mongo", own_fields),
            topics,
            collections: BTreeMap::new(),
            headers: context_headers(&settings.rules, &new_run_id()),
            transactions: settings.rules.transaction_topic.clone().map(Transactions::new),
            open_transaction: None,
            now_ms: 0,
            source_buffer: Vec::new(),
            key_buffer: Vec::new(),
            value_buffer: Vec::new(),
            settings,
        }
    }

    /// Returns `None` if the collection is not captured.
    pub fn collection(&mut self, namespace: &str) -> Result<Option<Rc<Collection>>> {
        if let Some(known) = self.collections.get(namespace) {
            return Ok(known.clone());
        }
        if self.collections.len() >= MAX_KNOWN_COLLECTIONS {
            self.collections.clear();
        }
        let collection =
            self.settings.captures(namespace).then(|| self.describe(namespace).map(Rc::new)).transpose()?;
        self.collections.insert(namespace.into(), collection.clone());
        Ok(collection)
    }

    fn describe(&mut self, namespace: &str) -> Result<Collection> {
        let rules = &self.settings.rules;
        let (database, name) = namespace.split_once('.').unwrap_or_default();
        let topic = self.topics.topic(rules, (database.into(), name.into()))?;
        let named =
            |schema: Schema, ending| schema.named(rules.schema_names.schema(&format!("{topic}.{ending}"))).into();
        let envelope = vec![
            Field::new("before", json_schema()),
            Field::new("after", json_schema()),
            Field::new("updateDescription", update_schema()),
            Field::new("source", self.source.schema.clone()),
            Field::new("op", optional(Type::String)),
            Field::new("ts_ms", optional(Type::Int64)),
            Field::new("transaction", block_schema()),
        ];
        Ok(Collection {
            namespace: namespace.into(),
            key_schema: named(Schema::structure([("id", Schema::new(Type::String))]), "Key"),
            envelope: named(Schema::new(Type::Struct(envelope)), "Envelope"),
            fields: self.settings.fields.of_collection(namespace),
            topic,
        })
    }

    /// Sets the time of processing for the events that follow. Call it after each wait.
    pub fn read_clock(&mut self) {
        self.now_ms = runtime::now_ms();
    }

    fn json(&self, mode: Mode, layout: Layout) -> JsonWriter {
        JsonWriter { mode, layout, has_java_faults: !self.settings.rules.is_strict }
    }

    /// Adds an envelope, and a delete's tombstone.
    pub fn send(&mut self, out: &mut SourceBatch, collection: &Collection, change: &Change<'_>) -> Result<()> {
        let session = self.session(change)?;
        if change.marker.is_none() {
            self.follow_transaction(out, change, session.as_deref())?;
        }
        self.pack(collection, change, session.as_deref()).map_err(|error| {
            let remedy = if error.message.contains("UTF-8") {
                ". To send U+FFFD for such bytes, set errors.strict=false"
            } else {
                ""
            };
            Error::fatal(format!("a document of {} cannot be sent: {error}{remedy}", collection.namespace))
        })?;
        let key = Datum::msgpack(&self.key_buffer).with_schema(&collection.key_schema);
        out.push_with(
            &collection.topic,
            key,
            Datum::msgpack(&self.value_buffer).with_schema(&collection.envelope),
            &self.headers,
        )?;
        if change.op == "d" && self.settings.rules.sends_tombstones {
            out.push_with(&collection.topic, key, Datum::NULL, &self.headers)?;
        }
        Ok(())
    }

    fn session(&self, change: &Change<'_>) -> Result<Option<String>> {
        let Some(session) = change.session.filter(|_| change.transaction_number.is_some()) else { return Ok(None) };
        Ok(Some(self.json(Mode::Legacy, Layout::Compact).to_text(&Document::read(session)?.into())?))
    }

    fn follow_transaction(&mut self, out: &mut SourceBatch, change: &Change<'_>, session: Option<&str>) -> Result<()> {
        if self.transactions.is_none() {
            return Ok(());
        }
        let id = session.zip(change.transaction_number).map(|(session, number)| format!("{session}:{number}"));
        if self.open_transaction.as_ref().map(|(open, _)| open) == id.as_ref() {
            return Ok(());
        }
        self.end_transaction(out)?;
        if let Some((transactions, id)) = self.transactions.as_mut().zip(id) {
            let micros = change.millis().unwrap_or(self.now_ms).saturating_mul(1000);
            transactions.begin(id.clone());
            transactions.send_begin(out, micros)?;
            self.open_transaction = Some((id, micros));
        }
        Ok(())
    }

    /// No event marks the end of a transaction, so call this when the stream has nothing more.
    pub fn end_transaction(&mut self, out: &mut SourceBatch) -> Result<()> {
        if let Some((transactions, (_, micros))) = self.transactions.as_mut().zip(self.open_transaction.take()) {
            transactions.send_end(out, micros)?;
            transactions.end();
        }
        Ok(())
    }

    fn pack(&mut self, collection: &Collection, change: &Change<'_>, session: Option<&str>) -> Result<()> {
        let id = change.key.and_then(|key| key.get("_id")).ok_or_else(|| Error::fatal("it has no _id"))?;
        let [keys, documents, updates] =
            [(Mode::Relaxed, Layout::Compact), (Mode::Legacy, Layout::Compact), (Mode::Relaxed, Layout::Spaced)]
                .map(|(mode, layout)| self.json(mode, layout));
        self.key_buffer.clear();
        put_struct(&mut self.key_buffer, 1);
        put_json(&mut self.key_buffer, keys, id)?;

        let (database, name) = collection.database_and_name();
        let micros = change.millis().unwrap_or(self.now_ms).saturating_mul(1000);
        self.source.begin(&mut self.source_buffer, database, micros, change.marker, None);
        let value = &mut self.value_buffer;
        value.clear();
        put_struct(value, collection.envelope.fields().len());
        for document in [change.before, change.after] {
            match document {
                None => value.push(NIL),
                Some(document) if collection.fields.is_empty() => put_json(value, documents, Bson::Document(document))?,
                Some(document) => put_changed(value, documents, document, |tree| collection.fields.apply(tree))?,
            }
        }
        match change.update {
            Some(update) => put_update(value, updates, update, &collection.fields)?,
            None => value.push(NIL),
        }
        value.extend_from_slice(&self.source_buffer);
        put(value, Item::String(name));
        put(value, Item::Int32(change.time.map_or(-1, |time| time as i32)));
        put(value, session.map_or(Item::Null, Item::String));
        put(value, session.and(change.transaction_number).map_or(Item::Null, Item::Int64));
        put(value, change.wall_ms.map_or(Item::Null, Item::Int64));
        put(value, Item::String(change.op));
        put(value, Item::Int64(self.now_ms));
        match &mut self.transactions {
            Some(transactions) if change.marker.is_none() => transactions.put_block(&collection.namespace, value),
            _ => value.push(NIL),
        }
        Ok(())
    }
}

/// Appends the JSON as a string, without a copy.
fn put_json(out: &mut Vec<u8>, writer: JsonWriter, item: Bson<'_>) -> Result<()> {
    out.extend([STR_32, 0, 0, 0, 0]);
    let start = out.len();
    writer.write(item, out)?;
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

fn put_changed(
    out: &mut Vec<u8>,
    writer: JsonWriter,
    document: Raw<'_>,
    change: impl FnOnce(&mut Document) -> Result<()>,
) -> Result<()> {
    let mut tree = Document::read(document)?;
    change(&mut tree)?;
    put_json(out, writer, Bson::Document(Raw::new(&tree.to_bytes()?)?))
}

fn put_update(out: &mut Vec<u8>, writer: JsonWriter, update: Raw<'_>, fields: &FieldRules) -> Result<()> {
    let begin_list = |out: &mut Vec<u8>, len| if len == 0 { out.push(NIL) } else { put_struct(out, len) };
    put_struct(out, 3);
    let removed =
        Vec::from_iter(update.nested("removedFields").values().filter_map(|path| fields.apply_to_path(path.text()?)));
    begin_list(out, removed.len());
    removed.iter().for_each(|path| put(out, Item::String(path)));

    match update.nested("updatedFields") {
        updated if fields.is_empty() => put_json(out, writer, Bson::Document(updated))?,
        updated => put_changed(out, writer, updated, |tree| fields.apply_to_update(tree))?,
    }

    let truncated = update.nested("truncatedArrays").values().filter_map(Bson::nested);
    let truncated =
        truncated.filter_map(|array| Some((fields.apply_to_path(array.text("field")?)?, array.integer("newSize")?)));
    let truncated = Vec::from_iter(truncated);
    begin_list(out, truncated.len());
    for (path, size) in &truncated {
        put_struct(out, 2);
        put(out, Item::String(path));
        put(out, Item::Int32(*size as i32));
    }
    Ok(())
}
