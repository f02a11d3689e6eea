//! Brings the store into line with each batch: reads what it holds, embeds what is new, and writes the difference.
//!
//! All of it can be done again. A record that is already there is neither embedded nor written.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_common::counters;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::changes::{Change, ChangeReader, Operation};
use crate::embedder::Embedder;
use crate::plan::{self, WritePlan};
use crate::store::{Entries, Entry, Note, Store, Write};

/// The id of the note that says which model made the collection's vectors.
const MODEL_ID: &str = "model";
/// This many changes are written together, unless the embedder takes more at once.
const CHANGES_PER_WRITE: usize = 256;
const MAX_CACHED_OWNERS: usize = 10_000;

pub struct Writer {
    store: Box<dyn Store>,
    embedder: Embedder,
    /// The topic that owns each short prefix of ids. An owner never changes.
    owners: BTreeMap<String, String>,
}

/// Returns the wanted content, unless the store already has its vector.
fn new_content<'a>(id: &str, wanted: &'a Entry, stored: &Entries) -> Option<&'a str> {
    let old = stored.get(id).and_then(|entry| entry.document.as_ref());
    wanted.document.as_ref().map(|new| new.content.as_str()).filter(|new| old.is_none_or(|old| old.content != *new))
}

fn count_outdated(count: u64) {
    if count > 0 {
        let what = format_args!("{count} records are older than what the store holds");
        counters::add("outdated_changes", count, Level::Info, what);
    }
}

impl Writer {
    pub fn start(store: Box<dyn Store>, embedder: Embedder) -> Result<Self> {
        let model = embedder.model();
        let mut writer = Self { store, embedder, owners: BTreeMap::new() };
        let stored = writer.begin([MODEL_ID.into()].into())?;
        // Only a document fixes the model, so a name that was mistyped can be corrected.
        if let Some(known) = stored.get(MODEL_ID).and_then(|entry| entry.note.values.get(MODEL_ID))
            && *known != model
            && writer.store.has_documents()?
        {
            return Err(Error::bad_config(format!(
                "the collection's vectors are from {known}, and cannot be compared with those of {model}. Name another store.collection"
            )));
        }
        let note = Note { values: [(MODEL_ID.into(), model)].into(), ..Note::default() };
        writer.commit_note(&stored, MODEL_ID.into(), note)?;
        Ok(writer)
    }

    pub fn put(&mut self, reader: &mut ChangeReader, batch: &SinkBatch) -> Result<()> {
        let mut pending = Vec::new();
        for record in batch.iter() {
            let mut changes = match reader.read(record) {
                Err(error) if error.kind == ErrorKind::BadRecord => {
                    record.reject(error);
                    continue;
                }
                changes => changes?,
            };
            for change in &mut changes {
                change.prefixes.owns_short = self.owner(change)? == record.topic();
            }
            if let [truncate @ Change { operation: Operation::Truncate, .. }] = &changes[..] {
                self.write_or_reject(&mut std::mem::take(&mut pending))?;
                self.truncate(truncate)?;
            } else {
                pending.extend(changes);
            }
            if pending.len() >= CHANGES_PER_WRITE.max(self.embedder.batch_size) {
                self.write_or_reject(&mut std::mem::take(&mut pending))?;
            }
        }
        self.write_or_reject(&mut pending)?;
        self.embedder.forget_all();
        Ok(())
    }

    /// Starts a transaction, and reads these ids in it.
    fn begin(&mut self, ids: BTreeSet<String>) -> Result<Entries> {
        self.store.begin()?;
        self.store.read(&Vec::from_iter(ids))
    }

    /// Writes the entries that differ from the stored ones, and ends the transaction.
    fn commit(&mut self, stored: &Entries, wanted: &Entries) -> Result<()> {
        let changed = wanted.iter().filter(|(id, new)| stored.get(*id) != Some(new));
        let writes = Vec::from_iter(changed.map(|(id, new)| Write {
            id,
            old: stored.get(id).and_then(|entry| entry.document.as_ref()),
            new,
            vector: new_content(id, new, stored).and_then(|content| self.embedder.vector(content)),
        }));
        self.store.commit(&writes)?;
        let count = |is_counted: fn(&Write<'_>) -> bool| writes.iter().filter(|write| is_counted(write)).count() as u64;
        runtime::count("documents_embedded", count(|write| write.vector.is_some()));
        runtime::count("embeddings_kept", count(|write| write.changes_only_metadata()));
        runtime::count("documents_removed", count(|write| write.is_removal()));
        Ok(())
    }

    /// Commits a note that has no document.
    fn commit_note(&mut self, stored: &Entries, id: String, note: Note) -> Result<()> {
        self.commit(stored, &[(id, Entry { document: None, note })].into())
    }

    /// Returns the topic that owns the change's short prefix.
    fn owner(&mut self, change: &Change<'_>) -> Result<&str> {
        let prefix = &change.prefixes.short;
        if !self.owners.contains_key(prefix) {
            let owner = self.read_or_become_owner(change)?;
            if self.owners.len() >= MAX_CACHED_OWNERS {
                self.owners.clear();
            }
            self.owners.insert(prefix.clone(), owner);
        }
        Ok(&self.owners[prefix])
    }

    /// The change's topic becomes the owner, unless another has stored documents under the prefix.
    fn read_or_become_owner(&mut self, change: &Change<'_>) -> Result<String> {
        let id = change.prefixes.owner_note_id();
        let stored = self.begin([id.clone()].into())?;
        if let Some(known) = stored.get(&id) {
            self.store.commit(&[])?;
            return Ok(known.note.topic.clone());
        }
        // Version 0.1 stored documents without naming an owner.
        let ids = self.store.next_ids(&change.prefixes.short, &mut String::new())?;
        let earlier = if ids.is_empty() || change.is_routed() { Entries::new() } else { self.store.read(&ids)? };
        let mut topics = earlier.into_values().map(|entry| entry.note.origin.topic);
        let owner = topics.find(|topic| !topic.is_empty()).unwrap_or_else(|| change.record.topic().into());
        self.commit_note(&stored, id, Note { topic: owner.clone(), ..Note::default() })?;
        Ok(owner)
    }

    /// Halves what the store refuses until it is one change. That one is then rejected, and only its note is written.
    fn write_or_reject(&mut self, changes: &mut [Change<'_>]) -> Result<()> {
        let error = match self.write(changes) {
            Err(error) if error.kind == ErrorKind::BadRecord => error,
            written => return written,
        };
        match changes {
            [_, _, ..] => {
                let (first, second) = changes.split_at_mut(changes.len() / 2);
                self.write_or_reject(first)?;
                return self.write_or_reject(second);
            }
            [only] if only.refusal.is_none() => only.refusal = Some(error.message),
            [only] if !only.is_too_large_for_ledger => only.is_too_large_for_ledger = true,
            _ => return Err(error),
        }
        self.write_or_reject(changes)
    }

    /// No lock is held while the embedding endpoint works, so the store is read again after it.
    fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        loop {
            let stored = self.begin(changes.iter().flat_map(Change::ids_to_read).collect())?;
            let WritePlan { wanted, rejections, outdated, .. } = WritePlan::new(changes, &stored, &self.embedder);
            let contents = BTreeSet::from_iter(wanted.iter().filter_map(|(id, new)| new_content(id, new, &stored)));
            let missing =
                Vec::from_iter(contents.iter().copied().filter(|content| self.embedder.vector(content).is_none()));
            if !missing.is_empty() {
                self.store.commit(&[])?;
                self.embedder.embed(&missing)?;
                continue;
            }
            self.commit(&stored, &wanted)?;
            for content in contents {
                self.embedder.forget(content);
            }
            for (index, reason) in rejections {
                changes[index].record.reject(reason);
            }
            count_outdated(outdated);
            return Ok(());
        }
    }

    /// The note is written first. From then on every task removes the older rows that it has yet to write.
    fn truncate(&mut self, change: &Change<'_>) -> Result<()> {
        let id = change.prefixes.truncate_note_id();
        let stored = self.begin([id.clone()].into())?;
        if let Some(Entry { note: last, .. }) = stored.get(&id)
            && change.has_topic_of(last)
            && (change.is_outdated(last) || change.origin.moment.is_before(last.origin.moment))
        {
            count_outdated(1);
            return self.store.commit(&[]);
        }
        let note = Note { origin: change.origin.clone(), topic: change.record.topic().into(), ..Note::default() };
        self.commit_note(&stored, id, note)?;
        for prefix in change.prefixes.both() {
            self.remove_older(prefix, change)?;
        }
        Ok(())
    }

    fn remove_older(&mut self, prefix: &str, truncate: &Change<'_>) -> Result<()> {
        let is_removed =
            |note: &Note| note.is_live && truncate.has_topic_of(note) && note.origin.is_removed_by(&truncate.origin);
        let mut cursor = String::new();
        loop {
            let page = self.store.next_ids(prefix, &mut cursor)?;
            if page.is_empty() {
                return Ok(());
            }
            let stored = self.begin(page.into_iter().collect())?;
            let mut wanted = stored.clone();
            for entry in wanted.values_mut().filter(|entry| is_removed(&entry.note)) {
                entry.note.values.clear();
                plan::delete(entry, &truncate.policy, truncate.op, truncate.ts_ms);
            }
            self.commit(&stored, &wanted)?;
        }
    }
}
