//! Works out what some changes make of the stored entries. It does no I/O, so it can be repeated as more is known.

use std::collections::BTreeMap;

use crate::changes::{Change, Fields, Operation, document_id, schema_and_table};
use crate::document::{self, Rendered};
use crate::embedder::Embedder;
use crate::policy::{Field, Policy};
use crate::store::{Entries, Entry};

pub fn delete(entry: &mut Entry, policy: &Policy, op: &str, ts_ms: Option<i64>) {
    if policy.soft_delete { entry.mark_deleted(op, ts_ms) } else { entry.remove_document() }
}

pub struct WritePlan<'a> {
    stored: &'a Entries,
    embedder: &'a Embedder,
    /// What each id that a change has touched is to hold.
    pub wanted: Entries,
    /// The reason for each rejection, by the index of its change.
    pub rejections: BTreeMap<usize, String>,
    pub outdated: u64,
}

impl<'a> WritePlan<'a> {
    pub fn new(changes: &[Change<'_>], stored: &'a Entries, embedder: &'a Embedder) -> Self {
        let mut plan = Self { stored, embedder, wanted: Entries::new(), rejections: BTreeMap::new(), outdated: 0 };
        for (index, change) in changes.iter().enumerate() {
            plan.add(index, change);
        }
        plan
    }

    fn current(&self, id: &str) -> Option<&Entry> {
        self.wanted.get(id).or(self.stored.get(id))
    }

    fn add(&mut self, index: usize, change: &Change<'_>) {
        let prefix = change.prefix_for(&change.key, |id| self.current(id));
        let id = document_id(prefix, &change.key);
        let mut entry = self.current(&id).cloned().unwrap_or_default();
        if change.is_outdated(&entry.note) {
            self.outdated += 1;
            return;
        }
        let applied = match &change.operation {
            Operation::Upsert { fields, old_key } => self
                .complete_row(change, fields, old_key.as_deref(), &mut entry)
                .and_then(|row| self.upsert(change, &id, &row, &mut entry)),
            _ => apply_delete(change, &mut entry),
        };
        match applied {
            Ok(()) => entry.note.origin = change.origin.clone(),
            Err(reason) => _ = self.rejections.insert(index, reason),
        }
        entry.note.table = prefix.into();
        entry.note.topic = change.record.topic().into();
        if change.is_too_large_for_ledger {
            entry.note.values.clear();
        }
        self.wanted.insert(id, entry);
    }

    /// Takes the values that the source has left out from the ledger, and puts the row's texts there in turn.
    fn complete_row<'f>(
        &mut self,
        change: &Change<'_>,
        fields: &Fields<'f>,
        old_key: Option<&str>,
        entry: &mut Entry,
    ) -> Result<Vec<(Field<'f>, Rendered)>, String> {
        let old_id = old_key.map(|key| document_id(change.prefix_for(key, |id| self.current(id)), key));
        let old_entry = old_id.as_ref().and_then(|id| self.current(id)).cloned();
        let earlier = |name: &str| {
            let text = entry.note.values.get(name).or_else(|| old_entry.as_ref()?.note.values.get(name));
            text.cloned().map(Rendered::from)
        };
        let row =
            Vec::from_iter(fields.iter().map(|(field, value)| (*field, value.clone().or_else(|| earlier(field.name)))));
        // The texts are kept even if the change is rejected, since the next one may leave out what this one has changed.
        let texts =
            row.iter().filter_map(|(field, value)| Some((field.name.into(), value.as_ref()?.scalar.as_str()?.into())));
        entry.note.values = texts.collect();
        if let Some((id, mut old_entry)) = old_id.zip(old_entry)
            && !old_entry.note.is_live
        {
            old_entry.note.values.clear();
            self.wanted.insert(id, old_entry);
        }
        let unknown = |Field { name, .. }| {
            format!(
                "'{name}' is only the placeholder for a large value, and no earlier value is known. \
                 Give the table REPLICA IDENTITY FULL, or take a snapshot of it"
            )
        };
        row.into_iter().map(|(field, value)| Ok((field, value.ok_or_else(|| unknown(field))?))).collect()
    }

    fn upsert(
        &self,
        change: &Change<'_>,
        id: &str,
        row: &[(Field<'_>, Rendered)],
        entry: &mut Entry,
    ) -> Result<(), String> {
        let mut document = document::build(&change.policy, row)?;
        if let Some(reason) = change.refusal.as_deref().or(self.embedder.refusal(&document.content)) {
            return Err(reason.into());
        }
        let (schema, table) = schema_and_table(change.record.topic());
        let system = [("_table", table), ("_schema", schema), ("_doc_id", id)];
        document.metadata.extend(system.map(|(name, text)| (name.into(), text.into())));
        document.set_last_change(change.op, change.ts_ms);
        entry.document = Some(document);
        entry.note.is_live = true;
        // A later truncate may have come first, through another partition.
        if let Some(truncate) = self.stored.get(&change.prefixes.truncate_note_id())
            && change.has_topic_of(&truncate.note)
            && change.origin.is_removed_by(&truncate.note.origin)
        {
            entry.note.values.clear();
            delete(entry, &change.policy, "t", None);
        }
        Ok(())
    }
}

fn apply_delete(change: &Change<'_>, entry: &mut Entry) -> Result<(), String> {
    if let Some(reason) = &change.refusal {
        return Err(reason.clone());
    }
    // After a change of the key, the new row may need these values. The tombstone that follows must leave them too.
    if entry.note.is_live && !matches!(change.operation, Operation::Delete { has_moved: true }) {
        entry.note.values.clear();
    }
    delete(entry, &change.policy, change.op, change.ts_ms);
    Ok(())
}
