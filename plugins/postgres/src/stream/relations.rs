//! The tables that the stream has described. Their names, types and keys come from the log, and all else from the
//! current catalogue.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_sql::SqlError;
use ferrule_sdk::prelude::*;

use super::generated::GeneratedColumns;
use super::lookup::await_visibility;
use super::pgoutput::{Relation, RelationColumn};
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::capture::publication_sync::sync_publication_if_changed;
use crate::catalogue::added_columns::find_fillings;
use crate::catalogue::routing::topic_owner;
use crate::catalogue::{
    Definition, ReplicaIdentity, TableInfo, data_type, define_table, find_table, forget_user_types, possible_parents,
};
use crate::columns::definition::{Attribute, DataType};
use crate::state::Backfill;

/// A table that is created and dropped again and again has a new id each time. A new connection forgets them.
const MAX_RELATIONS: usize = 200_000;

pub struct CapturedRelation {
    /// If the relation is a partition with no topic of its own, this decodes for its partitioned table.
    pub decoder: Decoder,
    pub relation: Relation,
    pub generated: Option<GeneratedColumns>,
}

#[derive(Default)]
pub struct Relations {
    /// A relation that is not captured has `None`.
    relations: BTreeMap<u32, Option<CapturedRelation>>,
    /// The relations that have had generated columns which the log lacks.
    with_generated_columns: BTreeSet<u32>,
    /// The built-in types that domains are based on.
    base_types: BTreeMap<u32, String>,
}

/// Chooses the key that the table had at the time of the change. The log names the columns of a primary key only under
/// the default identity, and never their order. So the current key, or the remembered one, is used if it fits.
fn choose_key(relation: &Relation, current: Option<&[String]>, remembered: Option<&[String]>) -> Vec<String> {
    let is_default = relation.identity == ReplicaIdentity::Default;
    let identity_columns =
        relation.columns.iter().filter(|column| column.is_identity && relation.identity != ReplicaIdentity::Full);
    let identity_columns = Vec::from_iter(identity_columns.map(|column| column.name.clone()));
    let is_column = |name: &String| relation.columns.iter().any(|column| column.name == *name);
    let fits = |key: &&[String]| {
        if is_default {
            key.len() == identity_columns.len() && key.iter().all(|name| identity_columns.contains(name))
        } else {
            !key.is_empty() && key.iter().all(is_column)
        }
    };
    let remembered = remembered.filter(|_| is_default || current.is_none_or(|key| !key.is_empty()));
    current.filter(fits).or(remembered.filter(fits)).unwrap_or(&identity_columns).to_vec()
}

/// Returns the table whose topic gets the relation's changes, with the names of all tables whose column rules apply.
fn find_owner(capture: &mut Capture, relation: &Relation, current: Option<&TableInfo>) -> Result<Option<TableInfo>> {
    let settings = capture.settings.clone();
    let mut own = TableInfo {
        oid: relation.oid,
        schema: relation.schema.clone(),
        table: relation.table.clone(),
        ..current.cloned().unwrap_or_default()
    };
    match capture.followed_tables.followed(relation.oid) {
        Some(followed) if own.parents.is_empty() => {
            own.parents = followed.parents.clone();
            own.ancestors = if current.is_none() { followed.ancestors.clone() } else { Vec::new() };
        }
        // The table was created and dropped between two syncs of the publication.
        None if current.is_none() && settings.rules.hides_columns() => {
            let columns = Vec::from_iter(relation.columns.iter().map(|column| column.name.as_str()));
            own.parents = possible_parents(capture.server()?, &columns)?;
        }
        _ => {}
    }
    let mut chain = vec![own.clone()];
    for ancestor in &own.ancestors {
        chain.extend(find_table(capture.server()?, *ancestor)?);
    }
    let Some(mut owner) = topic_owner(&settings, chain.iter()).cloned() else { return Ok(None) };
    owner.selection.has_stored_columns = true;
    owner.selection.has_virtual_columns = true;
    if owner.oid != own.oid {
        owner.selection.partitions = vec![own.name()];
    } else if let Some(known) = capture.routing.tables.get(&own.oid) {
        owner.selection.partitions = known.selection.partitions.clone();
    }
    Ok(Some(owner))
}

/// Returns the generated columns that the stream adds after the relation's own. A key cannot be added, since an old
/// row may lack the values that it is made of.
fn unpublished_columns(
    capture: &mut Capture,
    relation: &Relation,
    owner: &TableInfo,
    all: &[Attribute],
) -> Result<Vec<Attribute>> {
    let is_published = |name: &String| relation.columns.iter().any(|column| column.name == *name);
    let mut unpublished = Vec::from_iter(all.iter().filter(|attribute| attribute.is_generated).cloned());
    unpublished.retain(|attribute| !is_published(&attribute.name) && !owner.key.contains(&attribute.name));
    if unpublished.is_empty() || !capture.settings.is_strict {
        return Ok(Vec::new());
    }
    if !capture.routing.tables.contains_key(&owner.oid) {
        sync_publication_if_changed(capture)?;
    }
    // A column that the publication's column list leaves out must stay out.
    if capture.routing.tables.get(&owner.oid).is_none_or(|table| table.selection.columns.is_some()) {
        return Ok(Vec::new());
    }
    for (attribute, index) in unpublished.iter_mut().zip(relation.columns.len()..) {
        attribute.index = index;
        attribute.is_unpublished = true;
    }
    Ok(unpublished)
}

/// Returns the oldest table that stores rows of `owner`, with the number of columns that it had when it was first
/// followed. A younger partition may have been created with a column that was added to the others.
fn oldest_followed_leaf(capture: &Capture, owner: u32) -> Option<(u32, u16)> {
    let mut leaves = [&owner].into_iter().chain(capture.routing.partitions(owner));
    leaves.find_map(|oid| Some((*oid, capture.followed_tables.followed(*oid)?.first_attribute_count?)))
}

impl Relations {
    pub fn note_type(&mut self, oid: u32, schema: &str, name: &str) {
        if schema.is_empty() {
            self.base_types.insert(oid, name.into());
        }
    }

    #[inline]
    pub fn get(&mut self, oid: u32) -> Result<Option<&mut CapturedRelation>> {
        let captured =
            self.relations.get_mut(&oid).ok_or_else(|| SqlError::protocol("a change came before its table"))?;
        Ok(captured.as_mut())
    }

    #[inline]
    pub fn has_generated_columns(&self, oid: u32) -> bool {
        self.with_generated_columns.contains(&oid)
    }

    pub fn generated_columns(&mut self, oid: u32) -> Option<&mut GeneratedColumns> {
        self.relations.get_mut(&oid)?.as_mut()?.generated.as_mut()
    }

    pub fn describe(&mut self, capture: &mut Capture, relation: Relation) -> Result<()> {
        if self.relations.len() + self.base_types.len() >= MAX_RELATIONS {
            return Err(Error::retriable(format!(
                "the stream has described {MAX_RELATIONS} tables, and starts afresh"
            )));
        }
        let oid = relation.oid;
        let Some(definition) = self.define(capture, &relation)? else {
            self.relations.insert(oid, None);
            return Ok(());
        };
        let decoder = match self.relations.remove(&oid).flatten() {
            Some(earlier) if earlier.decoder.definition == definition => earlier.decoder,
            _ => {
                let name = definition.info.name();
                capture.events.forget_chunk(|table| table == name);
                capture.events.queue.remember_key(&name, &definition.info.key);
                Decoder::new(capture, definition)?
            }
        };
        let generated = GeneratedColumns::new(capture, &relation, &decoder)?;
        self.with_generated_columns.extend(generated.is_some().then_some(oid));
        self.relations.insert(oid, Some(CapturedRelation { decoder, relation, generated }));
        Ok(())
    }

    fn define(&self, capture: &mut Capture, relation: &Relation) -> Result<Option<Definition>> {
        let mut current = find_table(capture.server()?, relation.oid)?;
        // A table that this transaction has created must not be taken for one that is dropped.
        if current.is_none() {
            await_visibility(capture)?;
            current = find_table(capture.server()?, relation.oid)?;
        }
        let Some(info) = find_owner(capture, relation, current.as_ref())? else { return Ok(None) };
        // With no key, a consumer could not tell a change from the same row in the backfill that follows.
        if info.key.is_empty() && current.is_some() && capture.followed_tables.followed(relation.oid).is_none() {
            sync_publication_if_changed(capture)?;
        }
        if info.key.is_empty() && capture.followed_tables.backfills().get(&relation.oid) == Some(&Backfill::Rows) {
            return Ok(None);
        }
        let server = capture.server()?;
        forget_user_types(server);
        let mut definition = define_table(server, &info)?;
        let known = std::mem::take(&mut definition.attributes);
        let position_of = |name: &str| known.iter().position(|attribute| attribute.name == name);
        for (index, RelationColumn { name, type_oid, modifier, is_identity }) in relation.columns.iter().enumerate() {
            let mut attribute = position_of(name).map(|at| known[at].clone()).unwrap_or_default();
            attribute.is_required |= *is_identity && relation.identity != ReplicaIdentity::Full;
            if attribute.type_oid != *type_oid {
                attribute.default = None;
            }
            let data_type = data_type(server, *type_oid)?.unwrap_or_else(|| self.dropped_type(*type_oid).into());
            definition.attributes.push(Attribute {
                name: name.clone(),
                type_oid: *type_oid,
                modifier: *modifier,
                index,
                data_type,
                ..attribute
            });
        }
        let unpublished = unpublished_columns(capture, relation, &info, &known)?;
        let has_other_order = info.oid != relation.oid || !unpublished.is_empty();
        definition.attributes.extend(unpublished);
        if let Some((leaf, count)) = oldest_followed_leaf(capture, info.oid) {
            find_fillings(capture.server()?, leaf, count, &mut definition.attributes)?;
        }
        if has_other_order {
            definition.attributes.sort_by_key(|attribute| position_of(&attribute.name).unwrap_or(usize::MAX));
        }
        if info.oid == relation.oid {
            definition.info.key = choose_key(
                relation,
                current.as_ref().map(|current| &current.key[..]),
                capture.events.queue.remembered_key(&info.name()),
            );
        }
        // The identity in the log decides what an old row has, whatever the table's is today.
        if relation.identity != ReplicaIdentity::Full {
            definition.info.identity = relation.identity;
        }
        definition.info.estimated_rows = 0;
        Ok(Some(definition))
    }

    /// Most dropped types are enums, so any but a domain over a built-in type is sent as text.
    fn dropped_type(&self, oid: u32) -> DataType {
        DataType { name: self.base_types.get(&oid).map_or("text", String::as_str).into(), ..DataType::default() }
    }

    /// Returns one of the truncated relations for each topic, and whether that topic's whole table is now empty.
    pub fn truncated_topics(&mut self, capture: &mut Capture, oids: &[u32]) -> Result<Vec<(u32, bool)>> {
        let mut seen = BTreeSet::new();
        let mut truncated = Vec::new();
        for oid in oids {
            let Some(captured) = self.get(*oid)? else { continue };
            let owner = captured.decoder.definition.info.oid;
            if !seen.insert(owner) {
                continue;
            }
            let is_whole = owner == *oid || {
                let sql = format!("SELECT relid::oid::int8 FROM pg_partition_tree({owner}) WHERE isleaf");
                let leaves: Vec<Json> = capture.server()?.select(&sql)?;
                leaves.iter().all(|leaf| oids.iter().any(|oid| leaf["relid"] == *oid))
            };
            truncated.push((*oid, is_whole));
        }
        Ok(truncated)
    }
}
