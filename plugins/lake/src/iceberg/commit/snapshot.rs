//! Makes a snapshot of a change to a branch's files, and commits it.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::contents::{Contents, MANIFEST_SUFFIX, Positions};
use super::files::Target;
use crate::iceberg::Properties;
use crate::iceberg::catalog::Catalog;
use crate::iceberg::format::manifest::{self, Content, ContentFile, Entry, Status};
use crate::iceberg::format::manifest_list::{self, ManifestFile};
use crate::iceberg::format::metadata::Snapshot;
use crate::iceberg::offsets::{StoredOffsets, property_name};
use crate::io::spool::Spool;
use crate::io::{jobs, random_bytes};

const MAX_MANIFEST_ENTRIES: usize = 2000;
/// Once a branch has this many manifests that are under a quarter full, they are merged.
const MAX_SMALL_MANIFESTS: usize = 10;

pub fn new_snapshot_id() -> i64 {
    i64::from_le_bytes(random_bytes()) & i64::MAX
}

#[derive(Default)]
pub struct SnapshotChange {
    pub added: Vec<Rc<ContentFile>>,
    pub removed: HashSet<Rc<str>>,
    /// What the added delete files hold.
    pub positions: Vec<(Rc<str>, Positions)>,
    /// The change leaves the rows as they are.
    pub is_compaction: bool,
}

/// A commit that the catalog has refused, with the files that only that attempt had.
pub struct Conflict(pub Vec<Rc<str>>);

fn summary(change: &SnapshotChange, removed: &[&ContentFile], parent: Option<&Snapshot>) -> Properties {
    let added = Vec::from_iter(change.added.iter().map(|file| &**file));
    let has_data = |files: &[&ContentFile]| files.iter().any(|file| file.content == Content::Data);
    let only_adds_rows = removed.is_empty() && added.iter().all(|file| file.content == Content::Data);
    let operation = match (change.is_compaction, only_adds_rows, has_data(&added)) {
        (true, ..) => "replace",
        (_, true, _) => "append",
        (.., true) => "overwrite",
        _ => "delete",
    };
    let mut summary =
        Properties::from([("operation".into(), operation.into()), ("engine-name".into(), "ferrule".into())]);
    type Measure = fn(&ContentFile) -> u64;
    let measures: [(&str, &str, Measure); 6] = [
        ("data-files", "deleted", |file| (file.content == Content::Data).into()),
        ("records", "deleted", |file| if file.content == Content::Data { file.rows } else { 0 }),
        ("delete-files", "removed", |file| (file.content != Content::Data).into()),
        ("position-deletes", "removed", |file| if file.content == Content::PositionDeletes { file.rows } else { 0 }),
        ("equality-deletes", "removed", |_| 0),
        ("files-size", "removed", |file| file.size),
    ];
    for (name, verb, measure) in measures {
        let [more, less] = [&added[..], removed].map(|files| files.iter().map(|file| measure(file)).sum::<u64>());
        let changes = [("added", more), (verb, less)].into_iter().filter(|(_, count)| *count > 0);
        summary.extend(changes.map(|(verb, count)| (format!("{verb}-{name}"), count.to_string())));
        let total = format!("total-{name}");
        let before = parent.map_or(Some(0), |parent| parent.summary.get(&total)?.parse::<u64>().ok());
        summary.extend(before.map(|before| (total, (before + more).saturating_sub(less).to_string())));
    }
    summary
}

/// The entries of the new manifests, by whether they are of deletes and by their spec, and the manifests that stay.
type Rearranged = (BTreeMap<(bool, i32), Vec<Entry>>, Vec<Rc<ManifestFile>>);

fn rearrange(contents: &Contents, change: &SnapshotChange, snapshot: &Snapshot) -> Rearranged {
    let Snapshot { snapshot_id, sequence_number, .. } = *snapshot;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut add =
        |entry: Entry| groups.entry((entry.file.content != Content::Data, entry.file.spec_id)).or_default().push(entry);
    for file in &change.added {
        add(Entry {
            status: Status::Added,
            snapshot_id,
            sequence_number,
            file_sequence_number: sequence_number,
            file: file.clone(),
        });
    }
    let is_small = |entries: &[Entry]| entries.len() < MAX_MANIFEST_ENTRIES / 4;
    let merges = contents.entries.values().filter(|entries| is_small(entries)).count() >= MAX_SMALL_MANIFESTS;
    let is_removed = |entry: &Entry| change.removed.contains(&entry.file.path);
    let mut kept = Vec::new();
    for manifest in contents.manifests.iter().filter(|manifest| manifest.live_files() > 0) {
        match contents
            .entries
            .get(&manifest.path)
            .filter(|entries| merges && is_small(entries) || entries.iter().any(is_removed))
        {
            None => kept.push(manifest.clone()),
            Some(entries) => entries.iter().cloned().for_each(|entry| match is_removed(&entry) {
                true => add(Entry { status: Status::Deleted, snapshot_id, ..entry }),
                false => add(entry),
            }),
        }
    }
    (groups, kept)
}

/// After a commit, `contents` has what the next update would otherwise read.
pub async fn commit(
    catalog: &Catalog,
    target: Target<'_>,
    contents: &mut Contents,
    snapshot_id: i64,
    change: SnapshotChange,
    offsets: &StoredOffsets,
) -> Result<Result<(), Conflict>> {
    let (table, branch) = (target.table, target.branch());
    let parent = table.metadata.head(branch);
    let removed = Vec::from_iter(
        contents
            .entries
            .values()
            .flatten()
            .map(|entry| &*entry.file)
            .filter(|file| change.removed.contains(&file.path)),
    );
    let offsets = Properties::from([(property_name(&target.settings.group, branch), offsets.text())]);
    let snapshot = Snapshot {
        snapshot_id,
        parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
        sequence_number: table.metadata.last_sequence_number + 1,
        timestamp_ms: runtime::now_ms().max(parent.map_or(0, |parent| parent.timestamp_ms)),
        manifest_list: table.new_location("metadata", "-list.avro").to_string(),
        summary: summary(&change, &removed, parent).into_iter().chain(offsets.clone()).collect(),
        schema_id: Some(table.schema.id),
    };

    let (groups, kept) = rearrange(contents, &change, &snapshot);
    let mut manifests = Vec::new();
    let mut files = Vec::<(Rc<str>, Spool)>::new();
    let mut live_entries = Vec::new();
    for ((_, spec_id), entries) in groups {
        let spec = table.spec(spec_id)?;
        for entries in entries.chunks(MAX_MANIFEST_ENTRIES) {
            let path = table.new_location("metadata", MANIFEST_SUFFIX);
            let content = manifest::write(entries, &table.schema, &spec)?;
            manifests.push(Rc::new(ManifestFile::new(path.clone(), content.len(), entries, &spec, &snapshot)?));
            let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
            live_entries
                .push((path.clone(), live.map(|entry| Entry { status: Status::Existing, ..entry.clone() }).collect()));
            files.push((path, content));
            jobs::pause().await;
        }
    }
    manifests.extend(kept);
    files.push((snapshot.manifest_list.as_str().into(), manifest_list::write(&manifests, &snapshot)?));
    jobs::all(8, files.iter().map(|(path, content)| table.storage.write(path, content))).await?;

    let requirement =
        json!({ "type": "assert-ref-snapshot-id", "ref": branch, "snapshot-id": table.metadata.target_of(branch) });
    // The branch keeps its rules for retention.
    let mut move_branch = table
        .metadata
        .refs
        .get(branch)
        .filter(|reference| reference.is_object())
        .cloned()
        .unwrap_or(json!({ "type": "branch" }));
    move_branch["action"] = "set-snapshot-ref".into();
    move_branch["ref-name"] = branch.into();
    move_branch["snapshot-id"] = snapshot_id.into();
    let updates = vec![
        json!({ "action": "add-snapshot", "snapshot": snapshot }),
        move_branch,
        json!({ "action": "set-properties", "updates": offsets }),
    ];
    if !catalog.commit(table, vec![requirement], updates).await? {
        runtime::count("commit_conflicts", 1);
        let delete_files = change.positions.into_iter().map(|(path, _)| path);
        return Ok(Err(Conflict(files.into_iter().map(|(path, _)| path).chain(delete_files).collect())));
    }
    contents.list_path = snapshot.manifest_list;
    contents.manifests = manifests;
    contents.entries.extend(live_entries);
    contents.delete_files.extend(change.positions);
    Ok(Ok(()))
}
