//! A partition's commit object, which says how far it is written. That makes each record visible exactly once.
//!
//! Objects are first uploaded in parts, which keeps them invisible. One conditional write of the commit object then
//! lists these uploads and moves the offset. Only after that are they completed, by this task or by the next one.

use std::rc::Rc;

use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::files::FileSet;
use crate::io::bucket::{Bucket, Upload, header};
use crate::io::{jobs, random_bytes};

const FORMAT: u32 = 1;
const FILES_AT_ONCE: usize = 16;
const RESET: &str = "stop the connector and DELETE its offsets";

/// What all partitions' ledgers share.
pub struct Store {
    pub bucket: Bucket,
    /// The folder of this consumer group's commit objects.
    pub commits_dir: String,
    pub is_conditional: bool,
    pub is_tagged: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Commit {
    format: u32,
    /// This is random for each time that a task opens the partition.
    writer: String,
    topic_id: Option<String>,
    /// The uploads hold the records from here to `next_offset`.
    first_offset: i64,
    next_offset: i64,
    uploads: Vec<Upload>,
}

pub enum Outcome {
    Written,
    /// The records that this task holds no longer follow those in the bucket.
    Stale(&'static str),
}

pub struct Ledger {
    store: Rc<Store>,
    key: String,
    writer: String,
    topic_id: Option<String>,
    commit: Commit,
    /// There is no commit object if this is `None`.
    etag: Option<String>,
    /// A write of the commit object, or what follows it, has failed.
    is_uncertain: bool,
}

/// What a task must know of a partition before it takes records.
pub struct Written {
    pub before_offset: i64,
    /// If a record from this range comes again, some of its objects are there, and the named one is not.
    pub gap: Option<(std::ops::Range<i64>, String)>,
}

impl Ledger {
    pub async fn load(store: Rc<Store>, partition: &TopicPartition, topic_id: Option<String>) -> Result<Self> {
        let key = format!("{}/{}/{}.json", store.commits_dir, partition.topic, partition.partition);
        let writer = hex::encode(random_bytes::<16>());
        let mut ledger =
            Self { store, key, writer, topic_id, commit: Commit::default(), etag: None, is_uncertain: false };
        ledger.reload().await?;
        Ok(ledger)
    }

    async fn reload(&mut self) -> Result<()> {
        let response = self.store.bucket.get(&self.key).send(&[404]).await?;
        if response.status == 404 {
            self.commit = Commit::default();
            self.etag = None;
            return Ok(());
        }
        let commit = serde_json::from_slice::<Commit>(&response.body).ok().filter(|commit| commit.format == FORMAT);
        self.commit = commit
            .ok_or_else(|| Error::fatal(format!("{} is damaged, or a newer Ferrule has written it", self.key)))?;
        self.etag = Some(header(&response, "etag").unwrap_or_default().into());
        Ok(())
    }

    /// Returns false if another task has written the commit object since this one read it.
    async fn replace(&mut self, commit: Commit) -> Result<bool> {
        let commit = Commit { format: FORMAT, writer: self.writer.clone(), ..commit };
        let mut call = self.store.bucket.put(&self.key).body(serde_json::to_vec(&commit).map_err(Error::fatal)?);
        if self.store.is_conditional {
            call = match &self.etag {
                Some(etag) => call.header("if-match", etag),
                None => call.header("if-none-match", "*"),
            };
        }
        let response = call.send(&[404, 412, 501]).await?;
        if response.status == 501 {
            return Err(Error::bad_config("the store has no conditional writes. Set s3.conditional.writes=false"));
        }
        if response.status < 300 {
            self.commit = commit;
            self.etag = Some(header(&response, "etag").unwrap_or_default().into());
        }
        Ok(response.status < 300)
    }

    /// Returns the keys of the objects that are lost, as when a rule of the bucket has aborted their uploads.
    async fn complete_uploads(&self) -> Result<Vec<&str>> {
        let bucket = &self.store.bucket;
        let is_there = async |upload: &Upload| {
            if bucket.complete(upload).await? {
                return Ok(true);
            }
            // Another task may be completing it right now.
            bucket.abort(&upload.key, &upload.id).await?;
            Ok(bucket.size_of(&upload.key).await? == Some(upload.size))
        };
        let uploads = &self.commit.uploads;
        let are_there = jobs::all(FILES_AT_ONCE, uploads.iter().map(&is_there)).await?;
        Ok(uploads.iter().zip(are_there).filter(|(_, is_there)| !is_there).map(|(upload, _)| &*upload.key).collect())
    }

    /// Finishes what the last task began. `uploads` are this partition's, and were listed before the ledger was loaded.
    pub async fn recover(&mut self, uploads: &[&(String, String)]) -> Result<Written> {
        let Commit { first_offset, next_offset, .. } = self.commit;
        if self.commit.topic_id.as_ref().zip(self.topic_id.as_ref()).is_some_and(|(stored, current)| stored != current)
        {
            return Err(Error::fatal(format!(
                "{} is for an earlier topic of this name, whose objects the new one's would replace. Choose another \
                 topics.dir. Or, to accept that, {RESET}",
                self.key
            )));
        }
        let written = match self.complete_uploads().await?[..] {
            [] => Written { before_offset: next_offset, gap: None },
            ref lost if lost.len() == self.commit.uploads.len() => Written { before_offset: first_offset, gap: None },
            [lost, ..] => Written { before_offset: next_offset, gap: Some((first_offset..next_offset, lost.into())) },
        };
        let abandoned =
            Vec::from_iter(uploads.iter().filter(|(_, id)| self.commit.uploads.iter().all(|own| own.id != *id)));
        if !abandoned.is_empty() {
            // After this write, the task that began them can no longer commit them.
            if !self.replace(self.commit.clone()).await? {
                return Err(Error::retriable(format!("another task is still writing {}", self.key)));
            }
            jobs::all(FILES_AT_ONCE, abandoned.iter().map(|(key, id)| self.store.bucket.abort(key, id))).await?;
            runtime::count("uploads_aborted", abandoned.len() as u64);
        }
        Ok(written)
    }

    /// Makes the task write the partition again from this offset.
    pub async fn rewind(&mut self, offset: i64) -> Result<()> {
        self.complete_uploads().await?;
        let commit =
            Commit { first_offset: offset, next_offset: offset, topic_id: self.topic_id.clone(), ..Commit::default() };
        if self.etag.is_none() || self.replace(commit).await? {
            return Ok(());
        }
        Err(Error::retriable(format!("a task is still writing {}", self.key)))
    }

    /// Completes the committed uploads, and drops their sets.
    async fn publish(&mut self, sets: &mut Vec<FileSet>) -> Result<Outcome> {
        if !self.complete_uploads().await?.is_empty() {
            return Ok(Outcome::Stale("an upload was aborted after its commit"));
        }
        self.is_uncertain = false;
        for set in sets.extract_if(.., |set| set.next_offset <= self.commit.next_offset) {
            runtime::count("objects_written", set.files.len() as u64);
            runtime::count("bytes_written", set.files.iter().map(|file| file.content.len()).sum());
        }
        Ok(Outcome::Written)
    }

    /// Makes sets visible, and removes those. After an error it can be called again.
    pub async fn write(&mut self, sets: &mut Vec<FileSet>) -> Result<Outcome> {
        if self.is_uncertain {
            let earlier_etag = self.etag.clone();
            self.reload().await?;
            let first_upload = sets[0].files[0].upload.as_ref();
            if self.commit.writer == self.writer && self.commit.uploads.first() == first_upload {
                return self.publish(sets).await;
            }
            if self.etag != earlier_etag {
                self.etag = earlier_etag;
                return Ok(Outcome::Stale("another task has taken over a partition"));
            }
        }
        for file in sets.iter_mut().flat_map(|set| &mut set.files) {
            file.finish().await?;
        }
        let Store { bucket, is_tagged, .. } = &*self.store;
        let files = sets.iter_mut().flat_map(|set| &mut set.files);
        jobs::all(FILES_AT_ONCE, files.map(|file| file.upload(bucket, *is_tagged))).await?;
        let commit = Commit {
            topic_id: self.topic_id.clone(),
            first_offset: sets[0].first_offset,
            next_offset: sets[sets.len() - 1].next_offset,
            uploads: sets.iter().flat_map(|set| &set.files).filter_map(|file| file.upload.clone()).collect(),
            ..Commit::default()
        };
        self.is_uncertain = true;
        if self.replace(commit).await? {
            return self.publish(sets).await;
        }
        // The write that has won may be an earlier attempt of this one.
        Err(Error::retriable(format!("{} has changed", self.key)))
    }
}
