//! The files that a branch has. What was read for one snapshot is kept for the next.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use roaring::RoaringBitmap;

use super::deletes::delete_columns;
use crate::iceberg::catalog::Table;
use crate::iceberg::format::manifest::{self, Content, ContentFile, Entry};
use crate::iceberg::format::manifest_list::{self, ManifestFile};
use crate::iceberg::format::metadata::Snapshot;
use crate::io::jobs;
use crate::rows;

/// The names of the sink's own manifests end so.
pub const MANIFEST_SUFFIX: &str = "-ferrule.avro";
const MAX_FILES: usize = 100_000;
/// A sink that only appends reads its newest manifests, up to this many files, and leaves the others alone.
const MAX_OWN_FILES: usize = 20_000;
pub const READS_AT_ONCE: usize = 8;

/// The positions that one delete file has, by data file.
pub type Positions = BTreeMap<Rc<str>, RoaringBitmap>;

#[derive(Default)]
pub struct Contents {
    /// The place of the list that `manifests` came from.
    pub list_path: String,
    pub manifests: Vec<Rc<ManifestFile>>,
    /// The live entries of the manifests that were read.
    pub entries: HashMap<Rc<str>, Vec<Entry>>,
    pub data_files: BTreeMap<Rc<str>, Rc<ContentFile>>,
    /// Whether `data_files` has all of them.
    pub is_whole: bool,
    pub delete_files: HashMap<Rc<str>, Positions>,
    /// The delete files of each data file.
    deleted_by: HashMap<Rc<str>, Vec<Rc<str>>>,
}

pub async fn read_list(table: &Table, snapshot: &Snapshot) -> Result<Vec<Rc<ManifestFile>>> {
    manifest_list::read(&table.storage.read(&snapshot.manifest_list, None).await?, &snapshot.manifest_list)
}

pub async fn read_manifest(table: &Table, file: &ManifestFile) -> Result<Vec<Entry>> {
    let bytes = table.storage.read(&file.path, None).await?;
    jobs::pause().await;
    manifest::read(&bytes, file)
}

async fn read_positions(table: &Table, file: &Rc<ContentFile>) -> Result<Positions> {
    let mut reader = table.read_rows(file, &delete_columns()).await?;
    let mut positions = Positions::new();
    let damaged = || Error::fatal(format!("{} is not a valid delete file", file.path));
    while let Some((_, row)) = reader.next_row().await? {
        let mut row = rows::reader(row);
        let (_, Item::Bytes(path), Item::Int64(position)) =
            (row.next(None, 0)?, row.next(None, 0)?, row.next(None, 0)?)
        else {
            return Err(damaged());
        };
        let position = position.try_into().map_err(|_| damaged())?;
        match positions.last_entry().filter(|last| last.key().as_bytes() == path) {
            Some(last) => last.into_mut().insert(position),
            None => positions.entry(String::from_utf8_lossy(path).into()).or_default().insert(position),
        };
    }
    Ok(positions)
}

impl Contents {
    /// With `is_whole`, it reads every manifest.
    pub async fn update(&mut self, table: &Table, branch: &str, is_whole: bool) -> Result<()> {
        let Some(head) = table.metadata.head(branch) else {
            *self = Self { is_whole: true, ..Self::default() };
            return Ok(());
        };
        if head.manifest_list != self.list_path {
            self.manifests = read_list(table, head).await?;
            self.list_path.clone_from(&head.manifest_list);
        }
        let mut own_files = 0;
        let mut is_wanted = |manifest: &ManifestFile| {
            let is_own = manifest.path.ends_with(MANIFEST_SUFFIX) && !manifest.has_deletes;
            own_files += if is_own { manifest.live_files() } else { 0 };
            is_whole || is_own && own_files <= MAX_OWN_FILES
        };
        let wanted =
            HashMap::<_, _>::from_iter(self.manifests.iter().filter(|one| is_wanted(one)).map(|one| (&one.path, one)));
        if wanted.values().map(|manifest| manifest.live_files()).sum::<usize>() > MAX_FILES {
            return Err(Error::fatal(format!(
                "a mirror may have {MAX_FILES} files. Give {} fewer partitions, or compact it",
                table.name
            )));
        }
        self.is_whole = wanted.len() == self.manifests.len();
        self.entries.retain(|path, _| wanted.contains_key(path));
        let missing =
            Vec::from_iter(wanted.into_values().filter(|manifest| !self.entries.contains_key(&manifest.path)));
        let read = jobs::all(READS_AT_ONCE, missing.iter().map(|manifest| read_manifest(table, manifest))).await?;
        self.entries.extend(missing.iter().map(|manifest| manifest.path.clone()).zip(read));
        self.data_files = self.files(Content::Data).map(|file| (file.path.clone(), file.clone())).collect();
        self.update_deletes(table).await
    }

    fn files(&self, content: Content) -> impl Iterator<Item = &Rc<ContentFile>> {
        self.entries.values().flatten().map(|entry| &entry.file).filter(move |file| file.content == content)
    }

    async fn update_deletes(&mut self, table: &Table) -> Result<()> {
        if self.files(Content::EqualityDeletes).next().is_some() {
            return Err(Error::bad_config(format!(
                "{} has equality deletes, which a mirror cannot build on. Rewrite its data files once, as with Spark's rewrite_data_files",
                table.name
            )));
        }
        let live = HashMap::<_, _>::from_iter(
            self.files(Content::PositionDeletes).map(|file| (file.path.clone(), file.clone())),
        );
        self.delete_files.retain(|path, _| live.contains_key(path));
        let missing = Vec::from_iter(live.values().filter(|file| !self.delete_files.contains_key(&file.path)));
        let read = jobs::all(READS_AT_ONCE, missing.iter().map(|file| read_positions(table, file))).await?;
        self.delete_files.extend(missing.iter().map(|file| file.path.clone()).zip(read));
        self.deleted_by.clear();
        for (delete_file, positions) in &self.delete_files {
            positions
                .keys()
                .for_each(|data_file| self.deleted_by.entry(data_file.clone()).or_default().push(delete_file.clone()));
        }
        Ok(())
    }

    /// Whether there are delete files that were not read.
    pub fn has_unknown_deletes(&self) -> bool {
        self.manifests.iter().any(|manifest| {
            manifest.has_deletes && manifest.live_files() > 0 && !self.entries.contains_key(&manifest.path)
        })
    }

    pub fn delete_files_of(&self, data_file: &str) -> &[Rc<str>] {
        self.deleted_by.get(data_file).map_or(&[], Vec::as_slice)
    }

    pub fn deleted_rows(&self, data_file: &str) -> RoaringBitmap {
        self.delete_files_of(data_file)
            .iter()
            .fold(RoaringBitmap::new(), |all, path| all | &self.delete_files[path][data_file])
    }
}
