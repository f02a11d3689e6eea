//! Expires the sink's own old snapshots, and removes the files that only they had.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use ferrule_sdk::prelude::*;

use crate::iceberg::catalog::{Catalog, Table};
use crate::iceberg::commit::{READS_AT_ONCE, Target, read_list, read_manifest};
use crate::iceberg::format::manifest_list::ManifestFile;
use crate::iceberg::format::metadata::Snapshot;
use crate::iceberg::offsets::property_name;
use crate::io::jobs;

/// This is Iceberg's default.
const MAX_AGE_MS: i64 = 5 * 86_400_000;
const MAX_EXPIRED_AT_ONCE: usize = 200;

fn expirable(target: Target<'_>) -> Vec<Snapshot> {
    let Target { table, settings } = target;
    let metadata = &table.metadata;
    let rule = |name: &str| {
        let own = metadata.refs.get(target.branch()).and_then(|branch| branch[name].as_i64());
        own.or_else(|| table.property(&format!("history.expire.{name}"))?.parse().ok())
    };
    let oldest_ms = runtime::now_ms().saturating_sub(rule("max-snapshot-age-ms").unwrap_or(MAX_AGE_MS));
    let mut protected = HashSet::<i64>::from_iter(metadata.refs.keys().filter_map(|name| metadata.target_of(name)));
    let newest = metadata.history(target.branch()).take(rule("min-snapshots-to-keep").unwrap_or(1).max(1) as usize);
    protected.extend(newest.map(|snapshot| snapshot.snapshot_id));
    let marker = property_name(&settings.group, target.branch());
    let mut own = Vec::from_iter(metadata.snapshots.iter().filter(|snapshot| snapshot.summary.contains_key(&marker)));
    own.sort_by_key(|snapshot| snapshot.sequence_number);
    let surplus =
        own.len().saturating_sub(settings.config.get("iceberg.maintenance.snapshots.max").unwrap_or(usize::MAX));
    let old = own.into_iter().enumerate().filter(|(at, snapshot)| *at < surplus || snapshot.timestamp_ms < oldest_ms);
    old.map(|(_, snapshot)| snapshot)
        .filter(|snapshot| !protected.contains(&snapshot.snapshot_id))
        .take(MAX_EXPIRED_AT_ONCE)
        .cloned()
        .collect()
}

async fn manifests_of(table: &Table, snapshots: &[Snapshot]) -> Result<BTreeMap<Rc<str>, Rc<ManifestFile>>> {
    let mut manifests = BTreeMap::new();
    for some in snapshots.chunks(READS_AT_ONCE) {
        let lists = jobs::all(some.len(), some.iter().map(|snapshot| read_list(table, snapshot))).await?;
        manifests.extend(lists.into_iter().flatten().map(|manifest| (manifest.path.clone(), manifest)));
        jobs::pause().await;
    }
    Ok(manifests)
}

async fn for_each_file(
    table: &Table,
    manifests: &BTreeMap<Rc<str>, Rc<ManifestFile>>,
    mut visit: impl FnMut(&Rc<str>),
) -> Result<()> {
    for some in Vec::from_iter(manifests.values()).chunks(READS_AT_ONCE) {
        let entries = jobs::all(some.len(), some.iter().map(|manifest| read_manifest(table, manifest))).await?;
        entries.iter().flatten().for_each(|entry| visit(&entry.file.path));
    }
    Ok(())
}

/// Returns whether it has expired any. It reads every snapshot that is left, whoever has written it.
pub async fn expire(catalog: &Catalog, target: Target<'_>, must_stop: &Cell<bool>) -> Result<bool> {
    let table = target.table;
    let mut expired = expirable(target);
    // That reading is worth it only for a good part of the history.
    let enough = (table.metadata.snapshots.len() / 5).clamp(1, MAX_EXPIRED_AT_ONCE);
    if expired.len() < enough
        || must_stop.get()
        || table.property("gc.enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("false"))
    {
        return Ok(false);
    }
    let unmoved = |name: &String| json!({ "type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": table.metadata.target_of(name) });
    let requirements = table.metadata.refs.keys().filter(|name| *name != target.branch()).map(unmoved).collect();
    let ids = Vec::from_iter(expired.iter().map(|snapshot| snapshot.snapshot_id));
    // Some catalogs take only one id in an update.
    let updates = ids.iter().map(|id| json!({ "action": "remove-snapshots", "snapshot-ids": [id] })).collect();
    if !catalog.commit(table, requirements, updates).await? {
        return Ok(false);
    }
    let table = &catalog.load_existing(&table.name).await?;
    expired.retain(|snapshot| table.metadata.snapshot(snapshot.snapshot_id).is_none());
    runtime::count("snapshots_expired", expired.len() as u64);

    let kept_manifests = manifests_of(table, &table.metadata.snapshots).await?;
    let mut unused_manifests = manifests_of(table, &expired).await?;
    unused_manifests.retain(|path, _| !kept_manifests.contains_key(path));
    let mut unused_files = HashSet::new();
    for_each_file(table, &unused_manifests, |path| _ = unused_files.insert(path.clone())).await?;
    if !unused_files.is_empty() {
        for_each_file(table, &kept_manifests, |path| _ = unused_files.remove(path)).await?;
    }
    // A file that was added from elsewhere may belong to others too.
    let data_folder = format!("{}/", table.folder("data"));
    unused_files.retain(|path| path.starts_with(&data_folder));
    let lists = expired.iter().map(|snapshot| snapshot.manifest_list.as_str().into());
    table.discard(unused_files.into_iter().chain(unused_manifests.into_keys()).chain(lists)).await;
    Ok(!expired.is_empty())
}
