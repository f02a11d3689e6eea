//! A catalog that is only a folder, laid out as Java's `HadoopCatalog` does it.
//!
//! A table's versions are `metadata/v1.metadata.json` and so on. A commit creates the next one, which only one writer can.

use ferrule_lib_events::random_uuid;
use ferrule_sdk::prelude::*;

use super::{NewTable, Table, TableName};
use crate::iceberg::Properties;
use crate::iceberg::format::metadata::MAIN;
use crate::iceberg::storage::{Storage, local_path};
use crate::io::folder;
use crate::io::spool::Spool;

const KEPT_VERSIONS: u64 = 100;
const MAX_METADATA_BYTES: u64 = 64 << 20;

pub struct FileCatalog {
    root: String,
}

fn version_path(folder: &str, version: u64) -> String {
    format!("{folder}/metadata/v{version}.metadata.json")
}

/// The hint that readers use can lag, so this goes by the files.
fn latest_version(folder: &str) -> Result<Option<u64>> {
    let number = |(name, _): &(String, bool)| name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok();
    Ok(folder::list(&format!("{folder}/metadata"))?.iter().filter_map(number).max())
}

fn read_latest(folder: &str) -> Result<Option<(u64, Json)>> {
    let Some(version) = latest_version(folder)? else { return Ok(None) };
    let path = version_path(folder, version);
    let text =
        folder::read(&path, 0, MAX_METADATA_BYTES)?.ok_or_else(|| Error::retriable(format!("{path} was removed")))?;
    let metadata = serde_json::from_slice(&text).ok().filter(Json::is_object);
    Ok(Some((version, metadata.ok_or_else(|| Error::fatal(format!("{path} is not a table's metadata")))?)))
}

/// Returns false if another writer has written this version.
fn write_version(folder: &str, version: u64, metadata: &Json) -> Result<bool> {
    if !folder::write(&version_path(folder, version), &Spool::of(metadata.to_string().as_bytes())?, false)? {
        return Ok(false);
    }
    // A writer that was frozen may have found its number free only because that version is long removed.
    if version > 1 && folder::read(&version_path(folder, version - 1), 0, 0)?.is_none() {
        folder::delete(&version_path(folder, version))?;
        return Err(Error::retriable("the table has had many commits meanwhile"));
    }
    folder::write(&format!("{folder}/metadata/version-hint.text"), &Spool::of(version.to_string().as_bytes())?, true)?;
    if let Some(oldest) = version.checked_sub(KEPT_VERSIONS) {
        folder::delete(&version_path(folder, oldest))?;
    }
    Ok(true)
}

fn is_met(metadata: &Json, requirement: &Json) -> bool {
    let (current, member) = match requirement["type"].as_str().unwrap_or_default() {
        "assert-table-uuid" => (&metadata["table-uuid"], "uuid"),
        "assert-ref-snapshot-id" => {
            (&metadata["refs"][requirement["ref"].as_str().unwrap_or_default()]["snapshot-id"], "snapshot-id")
        }
        "assert-current-schema-id" => (&metadata["current-schema-id"], "current-schema-id"),
        "assert-last-assigned-field-id" => (&metadata["last-column-id"], "last-assigned-field-id"),
        other => unreachable!("the sink has no requirement {other}"),
    };
    *current == requirement[member]
}

fn list<'a>(metadata: &'a mut Json, name: &str) -> &'a mut Vec<Json> {
    if !metadata[name].is_array() {
        metadata[name] = json!([]);
    }
    metadata[name].as_array_mut().expect("it is an array")
}

/// Returns false if the update no longer fits.
fn apply(metadata: &mut Json, update: &Json, now_ms: i64) -> bool {
    match update["action"].as_str().unwrap_or_default() {
        "add-schema" => {
            list(metadata, "schemas").push(update["schema"].clone());
            metadata["last-column-id"] = update["last-column-id"].clone();
        }
        "set-current-schema" => {
            metadata["current-schema-id"] =
                list(metadata, "schemas").last().map(|last| last["schema-id"].clone()).into()
        }
        "add-snapshot" => {
            let number = &update["snapshot"]["sequence-number"];
            // A commit to another branch may have taken the number.
            if number.as_i64() <= metadata["last-sequence-number"].as_i64() {
                return false;
            }
            metadata["last-sequence-number"] = number.clone();
            list(metadata, "snapshots").push(update["snapshot"].clone());
        }
        "set-snapshot-ref" => {
            let (name, id) = (update["ref-name"].as_str().unwrap_or_default(), &update["snapshot-id"]);
            metadata["refs"][name]["type"] = "branch".into();
            metadata["refs"][name]["snapshot-id"] = id.clone();
            if name == MAIN {
                metadata["current-snapshot-id"] = id.clone();
                list(metadata, "snapshot-log").push(json!({ "timestamp-ms": now_ms, "snapshot-id": id }));
            }
        }
        "set-properties" => {
            for (name, value) in update["updates"].as_object().into_iter().flatten() {
                metadata["properties"][name] = value.clone();
            }
        }
        "remove-snapshots" => {
            let is_removed =
                |entry: &Json| update["snapshot-ids"].as_array().is_some_and(|ids| ids.contains(&entry["snapshot-id"]));
            if metadata["refs"].as_object().is_some_and(|refs| refs.values().any(is_removed)) {
                return false;
            }
            for name in ["snapshots", "statistics", "partition-statistics"] {
                list(metadata, name).retain(|entry| !is_removed(entry));
            }
            // With a gap in the log, a query for a past time would get the wrong snapshot.
            let log = list(metadata, "snapshot-log");
            log.drain(..log.iter().rposition(is_removed).map_or(0, |last| last + 1));
        }
        other => unreachable!("the sink has no update {other}"),
    }
    true
}

impl FileCatalog {
    pub fn new(properties: &Properties) -> Result<Self> {
        let unusable = || {
            Error::bad_config(
                "iceberg.catalog.warehouse must be an absolute path, since a hadoop catalog is safe only in a folder",
            )
        };
        let root =
            properties.get("warehouse").and_then(|warehouse| local_path(warehouse.trim())).ok_or_else(unusable)?;
        let root = root.trim_end_matches('/');
        folder::list(root).map(|_| Self { root: root.into() })
    }

    fn folder(&self, name: &TableName) -> String {
        format!("{}/{}/{}", self.root, name.namespace.join("/"), name.name)
    }

    pub fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let storage = Storage { properties: Properties::new(), vended: Vec::new(), remote_signer: None };
        read_latest(&self.folder(name))?.map(|(_, metadata)| Table::new(name, &metadata, storage)).transpose()
    }

    pub fn create(&self, name: &TableName, mut table: NewTable) -> Result<()> {
        let folder = self.folder(name);
        table.properties.remove("format-version");
        let metadata = json!({
            "format-version": 2, "table-uuid": random_uuid(), "location": format!("file://{folder}"),
            "last-sequence-number": 0, "last-updated-ms": runtime::now_ms(), "last-column-id": table.last_column_id,
            "current-schema-id": 0, "schemas": [table.schema.json()],
            "default-spec-id": 0, "partition-specs": [table.spec], "last-partition-id": 999 + table.spec.fields.len(),
            "default-sort-order-id": 0, "sort-orders": [{ "order-id": 0, "fields": [] }],
            "properties": table.properties, "refs": {}, "snapshots": [], "snapshot-log": [], "metadata-log": [],
        });
        if latest_version(&folder)?.is_none() {
            write_version(&folder, 1, &metadata)?;
        }
        Ok(())
    }

    pub fn commit(&self, name: &TableName, requirements: &[Json], updates: &[Json]) -> Result<bool> {
        let folder = self.folder(name);
        let Some((version, mut metadata)) = read_latest(&folder)? else { return Ok(false) };
        let last_updated = metadata["last-updated-ms"].as_i64().unwrap_or_default();
        let now_ms = runtime::now_ms().max(last_updated);
        if !requirements.iter().all(|requirement| is_met(&metadata, requirement))
            || !updates.iter().all(|update| apply(&mut metadata, update, now_ms))
        {
            return Ok(false);
        }
        metadata["last-updated-ms"] = now_ms.into();
        let log = list(&mut metadata, "metadata-log");
        log.push(json!({ "timestamp-ms": last_updated, "metadata-file": format!("file://{}", version_path(&folder, version)) }));
        log.drain(..log.len().saturating_sub(KEPT_VERSIONS as usize - 1));
        write_version(&folder, version + 1, &metadata)
    }

    /// Gives the names of the namespaces and of the tables in a namespace.
    pub fn list(&self, parent: &[String]) -> Result<(Vec<String>, Vec<String>)> {
        let path = [std::slice::from_ref(&self.root), parent].concat().join("/");
        let (mut namespaces, mut tables) = (Vec::new(), Vec::new());
        for (name, _) in folder::list(&path)?.into_iter().filter(|(_, is_folder)| *is_folder) {
            let is_table = latest_version(&format!("{path}/{name}"))?.is_some();
            if is_table { tables.push(name) } else { namespaces.push(name) }
        }
        Ok((namespaces, tables))
    }
}
