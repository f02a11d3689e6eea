//! Sends writes to the primary, and finds the records that it refuses.

use std::collections::BTreeSet;

use ferrule_lib_bson::{Document, Item, Raw};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use super::mapping::{Mapping, Namespace};
use super::writes::{Command, Write, by_id};
use crate::client::{Connection, Cursor, Endpoint, MongoError, MongoResult};

/// This leaves room for a statement around the largest document.
const MAX_STATEMENT_BYTES: usize = (16 << 20) + (8 << 10);
const MAX_COMMAND_BYTES: usize = 8 << 20;
/// Past about a megabyte of errors, a server leaves their messages out.
const MAX_COMMAND_WRITES: usize = 5000;
const MAX_KNOWN_SERIES: usize = 10_000;
const NAMESPACE_EXISTS: i64 = 48;
const INVALID_NAMESPACE: i64 = 73;
const DUPLICATE_KEY: i64 = 11000;
/// Atlas refuses a missing privilege and an exhausted quota with this.
const ATLAS_ERROR: i64 = 8000;

pub struct Statement<'a> {
    record: SinkRecord<'a>,
    command: Command,
    bytes: Vec<u8>,
}

impl<'a> Statement<'a> {
    pub fn new(record: SinkRecord<'a>, write: Write) -> Result<Self> {
        let bytes = write.statement.to_bytes()?;
        if bytes.len() > MAX_STATEMENT_BYTES {
            return Err(Error::bad_record("the document is larger than MongoDB's limit of 16 MB"));
        }
        Ok(Self { record, command: write.command, bytes })
    }
}

pub struct Writer {
    endpoint: Endpoint,
    connection: Option<Connection>,
    /// These collections are known to exist.
    series: BTreeSet<Namespace>,
}

impl Writer {
    pub fn connect(endpoint: Endpoint) -> Result<Self> {
        Ok(Self { connection: Some(endpoint.connect()?), endpoint, series: BTreeSet::new() })
    }

    pub fn write(&mut self, namespace: &Namespace, mapping: &Mapping, mut statements: &[Statement<'_>]) -> Result<()> {
        // After an error the connection is dropped, so that the next attempt looks for the primary again.
        let mut connection = self.connection.take().map_or_else(|| self.endpoint.connect(), Ok)?;
        while let Some(first) = statements.first() {
            let mut bytes = 0;
            let fits = |statement: &&Statement<'_>| {
                let has_room = bytes < MAX_COMMAND_BYTES;
                bytes += statement.bytes.len();
                has_room && statement.command == first.command
            };
            let count = statements.iter().take(mapping.max_batch_size.min(MAX_COMMAND_WRITES)).take_while(fits).count();
            let sent = self
                .create_series(&mut connection, namespace, mapping)
                .and_then(|()| self.send(&mut connection, namespace, &statements[..count]));
            let settled = match sent {
                Err(MongoError { code: INVALID_NAMESPACE, error }) => {
                    statements.iter().for_each(|statement| statement.record.reject(&error));
                    statements.len()
                }
                sent => sent?,
            };
            statements = &statements[settled..];
        }
        self.connection = Some(connection);
        Ok(())
    }

    fn create_series(
        &mut self,
        connection: &mut Connection,
        namespace: &Namespace,
        mapping: &Mapping,
    ) -> MongoResult<()> {
        let Some(options) = mapping.time_series.clone().filter(|_| !self.series.contains(namespace)) else {
            return Ok(());
        };
        let (database, collection) = namespace;
        let listing = Document::of("listCollections", 1).with("nameOnly", true).with("authorizedCollections", true);
        match Cursor::all(connection, database, listing.with("filter", Document::of("name", collection.as_str())))?
            .first()
        {
            Some(found) if found.text("type") == Some("timeseries") => {}
            Some(_) => {
                return Err(Error::bad_config(format!(
                    "{database}.{collection} is no time series. Remove timeseries.timefield"
                ))
                .into());
            }
            None => {
                let mut create = Document::of("create", collection.as_str());
                create.extend(options);
                match connection.run(database, create) {
                    Ok(_) | Err(MongoError { code: NAMESPACE_EXISTS, .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        if self.series.len() >= MAX_KNOWN_SERIES {
            self.series.clear();
        }
        self.series.insert(namespace.clone());
        Ok(())
    }

    /// Sends statements of one command, and returns how many of them are written or rejected.
    fn send(
        &self,
        connection: &mut Connection,
        namespace: &Namespace,
        statements: &[Statement<'_>],
    ) -> MongoResult<usize> {
        let (name, member) = match statements[0].command {
            Command::Insert => ("insert", "documents"),
            Command::Update => ("update", "updates"),
            Command::Delete => ("delete", "deletes"),
        };
        // No insert depends on another, and each that is repeated is an error.
        let is_ordered = statements[0].command != Command::Insert;
        let command = Document::of(name, namespace.1.as_str())
            .with("ordered", is_ordered)
            .with("writeConcern", self.endpoint.write_concern.clone());
        let documents = Vec::from_iter(statements.iter().map(|statement| &statement.bytes[..])).concat();
        connection.send(&namespace.0, command, Some((member, &documents)))?;
        let reply = connection.receive()?;
        if let Some(error) = reply.body().get("writeConcernError").and_then(Item::nested) {
            return Err(MongoError::from_server(error));
        }
        for refusal in reply.body().nested("writeErrors").values().filter_map(Item::nested) {
            let error = MongoError::from_server(refusal);
            let index = refusal.integer("index").and_then(|index| usize::try_from(index).ok());
            let index = index
                .filter(|index| *index < statements.len())
                .ok_or_else(|| MongoError::protocol("an error names no write"))?;
            if error.is_retriable() || matches!(error.code, MongoError::UNAUTHORIZED | ATLAS_ERROR) {
                return Err(error);
            }
            let statement = &statements[index];
            if is_ordered || error.code != DUPLICATE_KEY || !is_stored(connection, namespace, statement)? {
                statement.record.reject(error.error);
            }
            if is_ordered {
                return Ok(index + 1);
            }
        }
        Ok(statements.len())
    }
}

/// Whether the collection has this very document, as after an insert whose answer was lost.
fn is_stored(
    connection: &mut Connection,
    (database, collection): &Namespace,
    insert: &Statement<'_>,
) -> MongoResult<bool> {
    let document = Document::read(Raw::new(&insert.bytes)?)?;
    let Some(id) = document.get("_id") else { return Ok(false) };
    let find = Document::of("find", collection.as_str()).with("filter", by_id(Document::of("$eq", id.clone()).into()));
    Ok(Cursor::all(connection, database, find)?.contains(&document))
}
