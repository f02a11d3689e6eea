//! PostgreSQL with pgvector, in the tables of LangChain's `PGVector`.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_sql::{Client, Endpoint, Fault, PostgresClient, PostgresQuoting, Quoting, SqlResult, Statement};
use ferrule_sdk::prelude::*;

use crate::settings::{COLLECTION, ID_PREFIX, PASSWORD, POSTGRES_SCHEMES, STORE_URL, USER};
use crate::store::{Document, Entries, Note, PAGE_SIZE, Store, Write, wrong_dimension};

/// The lock under which LangChain creates the extension.
const SETUP_LOCK: &str = "SELECT pg_advisory_xact_lock(1573678846307946496)";
/// These make the server release the locks of a dead connection. A limit on idle time would end a slow embedding too.
const KEEPALIVES: &str =
    "SET LOCAL tcp_keepalives_idle = 10; SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3";
/// This gives -1 for a column that takes vectors of any length.
const DIMENSION: &str =
    "SELECT atttypmod FROM pg_attribute WHERE attrelid = 'langchain_pg_embedding'::regclass AND attname = 'embedding'";
const TABLES: [(&str, &str); 3] = [
    (
        "langchain_pg_collection",
        "CREATE TABLE langchain_pg_collection (uuid uuid PRIMARY KEY, name varchar NOT NULL UNIQUE, cmetadata json)",
    ),
    (
        "langchain_pg_embedding",
        "CREATE EXTENSION IF NOT EXISTS vector; \
         CREATE TABLE langchain_pg_embedding (id varchar PRIMARY KEY, collection_id uuid REFERENCES langchain_pg_collection \
         ON DELETE CASCADE, embedding vector, document varchar, cmetadata jsonb); \
         CREATE INDEX ix_cmetadata_gin ON langchain_pg_embedding USING gin (cmetadata jsonb_path_ops)",
    ),
    (
        "ferrule_document_ledger",
        "CREATE TABLE ferrule_document_ledger (collection_id uuid REFERENCES langchain_pg_collection ON DELETE CASCADE, \
         id text, source_table text NOT NULL, note text NOT NULL, PRIMARY KEY (collection_id, id))",
    ),
];

pub struct PgVector {
    endpoint: Endpoint,
    client: Option<PostgresClient>,
    /// The collection's name, as a literal.
    name: String,
    /// The collection's uuid, as SQL. It is empty until the first connection.
    collection: String,
    /// The length of the vectors, if the table's column fixes it.
    dimension: Option<usize>,
}

fn literal(text: &str) -> String {
    PostgresQuoting.literal(text)
}

/// Each column becomes one array. Returns `None` if there are no rows.
fn statement<'a, const N: usize>(sql: String, rows: &'a [[String; N]]) -> Option<Statement<'a>> {
    let arrays = (0..N).map(|at| rows.iter().map(|row| Some(row[at].as_str())).collect()).collect();
    (!rows.is_empty()).then_some(Statement { sql, arrays })
}

/// The parameters of one commit's statements.
#[derive(Default)]
struct Rows {
    notes: Vec<[String; 3]>,
    removed: Vec<[String; 1]>,
    updated: Vec<[String; 2]>,
    embedded: Vec<[String; 4]>,
}

impl Rows {
    /// The statement for `embedded` comes last. It skips each id that belongs to another collection.
    fn statements(&self, collection: &str) -> Vec<Statement<'_>> {
        let note = format!(
            "INSERT INTO ferrule_document_ledger SELECT {collection}, * FROM unnest($1, $2, $3) \
             ON CONFLICT (collection_id, id) DO UPDATE SET source_table = excluded.source_table, note = excluded.note"
        );
        let remove = format!("DELETE FROM langchain_pg_embedding WHERE collection_id = {collection} AND id = ANY($1)");
        let update = format!(
            "UPDATE langchain_pg_embedding e SET cmetadata = w.metadata::jsonb FROM unnest($1, $2) w(id, metadata) \
             WHERE e.id = w.id AND collection_id = {collection}"
        );
        let embed = format!(
            "INSERT INTO langchain_pg_embedding AS e (id, collection_id, embedding, document, cmetadata) \
             SELECT id, {collection}, numbers::vector, content, metadata::jsonb FROM unnest($1, $2, $3, $4) w(id, numbers, content, metadata) \
             ON CONFLICT (id) DO UPDATE SET embedding = excluded.embedding, document = excluded.document, \
             cmetadata = excluded.cmetadata WHERE e.collection_id = excluded.collection_id"
        );
        let all = [
            statement(note, &self.notes),
            statement(remove, &self.removed),
            statement(update, &self.updated),
            statement(embed, &self.embedded),
        ];
        all.into_iter().flatten().collect()
    }
}

impl PgVector {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let form = format!("write it as postgresql://HOST:PORT/DATABASE, with the login in {USER} and {PASSWORD}");
        let is_known = |(scheme, rest): &(&str, &str)| {
            let (hosts, database) = rest.split_once('/').unwrap_or_default();
            POSTGRES_SCHEMES.contains(&&*scheme.to_ascii_lowercase())
                && !hosts.contains(['@', ','])
                && !database.is_empty()
        };
        let address = config.given(STORE_URL).unwrap_or_default().split_once("://").filter(is_known).ok_or(form);
        let endpoint = address.and_then(|(_, rest)| {
            Endpoint::from_url(&format!("jdbc:postgresql://{rest}"), config.given(USER), config.text(PASSWORD))
        });
        let mut endpoint = endpoint.map_err(|reason| Problem::new(STORE_URL, format!("{STORE_URL}: {reason}")))?;
        // What is read under the lock must be what its last holder wrote.
        endpoint.session.push(("default_transaction_isolation", "read committed".into()));
        Ok(Self {
            endpoint,
            client: None,
            name: literal(config.given(COLLECTION).unwrap_or_default()),
            collection: String::new(),
            dimension: None,
        })
    }

    /// Creates only what is missing, so that a user who may create nothing can use what exists.
    /// Returns the collection's uuid, as SQL.
    fn set_up(&self, client: &mut PostgresClient) -> SqlResult<String> {
        client.query(&format!("BEGIN; {SETUP_LOCK}"))?;
        for (table, script) in TABLES {
            if client.value(&format!("SELECT to_regclass('{table}')"))?.is_empty() {
                client.query(script)?;
            }
        }
        let name = &self.name;
        let find = format!("SELECT uuid FROM langchain_pg_collection WHERE name = {name}");
        if client.value(&find)?.is_empty() {
            client.query(&format!(
                "INSERT INTO langchain_pg_collection VALUES (gen_random_uuid(), {name}, NULL) ON CONFLICT DO NOTHING"
            ))?;
        }
        client.value(&format!("COMMIT; {find}")).map(|uuid| format!("{}::uuid", literal(&uuid)))
    }

    /// After any error the connection is dropped, and with it its transaction.
    fn with_client<T>(&mut self, work: impl FnOnce(&mut PostgresClient, &str) -> SqlResult<T>) -> Result<T> {
        let mut client = self.client.take().map_or_else(|| self.endpoint.connect_to_postgres(), Ok)?;
        if self.collection.is_empty() {
            let collection = self.set_up(&mut client)?;
            self.dimension = client.value(DIMENSION)?.parse().ok();
            self.collection = collection;
        }
        let done = work(&mut client, &self.collection);
        self.client = done.is_ok().then_some(client);
        done.map_err(|error| match error.fault {
            Fault::BadRow => Error::bad_record(error.message),
            _ => error.into(),
        })
    }
}

impl Store for PgVector {
    fn begin(&mut self) -> Result<()> {
        let found = self.with_client(|client, collection| {
            client.value(&format!(
                "BEGIN; {KEEPALIVES}; SELECT 1 FROM langchain_pg_collection WHERE uuid = {collection} FOR NO KEY UPDATE"
            ))
        })?;
        if found.is_empty() {
            return Err(Error::fatal(
                "the collection has been deleted. To fill a new one, reset the offsets and restart",
            ));
        }
        Ok(())
    }

    fn read(&mut self, ids: &[String]) -> Result<Entries> {
        let ids = Vec::from_iter(ids.iter().map(|id| literal(id))).join(", ");
        let (documents, notes) = self.with_client(|client, collection| {
            let condition = format!("collection_id = {collection} AND id IN ({ids})");
            let documents = format!("SELECT id, document, cmetadata FROM langchain_pg_embedding WHERE {condition}");
            let documents = client.rows(&documents)?;
            let notes = client.rows(&format!("SELECT id, note FROM ferrule_document_ledger WHERE {condition}"))?;
            Ok((documents, notes))
        })?;
        let mut entries = Entries::new();
        for [id, content, metadata] in documents {
            entries.entry(id).or_default().document =
                Some(Document { content, metadata: metadata.parse().unwrap_or_default() });
        }
        for [id, note] in notes {
            entries.entry(id).or_default().note = Note::parse(&note)?;
        }
        Ok(entries)
    }

    fn has_documents(&mut self) -> Result<bool> {
        let any = |client: &mut PostgresClient, collection: &str| {
            client.value(&format!("SELECT 1 FROM langchain_pg_embedding WHERE collection_id = {collection} LIMIT 1"))
        };
        Ok(!self.with_client(any)?.is_empty())
    }

    fn commit(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let mut rows = Rows::default();
        for write @ Write { id, new, vector, .. } in writes {
            rows.notes.push([id.to_string(), new.note.table.clone(), new.note.to_text()]);
            match (&new.document, vector) {
                (_, Some(vector)) if self.dimension.is_some_and(|dimension| dimension != vector.len()) => {
                    return Err(wrong_dimension());
                }
                (Some(Document { content, metadata }), Some(vector)) => {
                    let vector = serde_json::to_string(vector).map_err(Error::fatal)?;
                    rows.embedded.push([id.to_string(), vector, content.clone(), json!(metadata).to_string()]);
                }
                (Some(document), None) if write.changes_only_metadata() => {
                    rows.updated.push([id.to_string(), json!(document.metadata).to_string()]);
                }
                _ if write.is_removal() => rows.removed.push([id.to_string()]),
                _ => {}
            }
        }
        let is_committed = self.with_client(|client, collection| {
            let count = client.execute(&rows.statements(collection))?;
            let is_complete = rows.embedded.is_empty() || count == rows.embedded.len() as u64;
            client.query(if is_complete { "COMMIT" } else { "ROLLBACK" })?;
            Ok(is_complete)
        })?;
        if !is_committed {
            return Err(Error::bad_config(format!(
                "another collection has a document with the same id, and LangChain's table holds each id once. Set {ID_PREFIX}"
            )));
        }
        Ok(())
    }

    fn next_ids(&mut self, table: &str, cursor: &mut String) -> Result<Vec<String>> {
        let rows = self.with_client(|client, collection| {
            client.rows(&format!(
                "SELECT id FROM ferrule_document_ledger WHERE collection_id = {collection} AND id > {} AND source_table = {} \
                 ORDER BY id LIMIT {PAGE_SIZE}",
                literal(cursor),
                literal(table)
            ))
        })?;
        if let Some([last]) = rows.last() {
            cursor.clone_from(last);
        }
        Ok(rows.into_flattened())
    }
}
