//! A side input's saved state: one file that is only appended to, until a whole new one replaces it.
//!
//! It starts with `FRS1`, whose last byte is the format's version, and the SHA-256 of the state's identity. Frames follow:
//! the body's length and CRC-32 as big-endian u32, then a [`Frame`] in MessagePack with named fields. The file up to any
//! frame with a mark is a whole state, so what follows damage is only read from the topics again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_model::plugin::{Offsets, TopicPartition};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 4] = b"FRS1";
const HEAD_BYTES: u64 = 36;
const MAX_BODY_BYTES: u64 = 80 << 20;
const MAX_FILE_BYTES: u64 = 16 << 30;
/// A smaller file is never worth replacing.
const SMALL_FILE_BYTES: u64 = 1 << 20;

pub type Identity = [u8; 32];

/// What the entries so far were built from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub topics: BTreeMap<String, TopicMark>,
    /// No tombstone that is yet to be read can have begun to expire before this time.
    pub complete_at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicMark {
    pub id: String,
    /// By partition, of the next record to read.
    pub offsets: Vec<i64>,
}

impl Mark {
    pub fn positions(&self) -> Offsets {
        let of_topic = |(topic, mark): (&String, &TopicMark)| {
            let at = |partition| TopicPartition { topic: topic.clone(), partition };
            Vec::from_iter((0..).map(at).zip(mark.offsets.iter().copied()))
        };
        self.topics.iter().flat_map(of_topic).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Frame {
    #[serde(with = "serde_bytes")]
    entry: Vec<u8>,
    /// Of a dump's frames, only the last has one.
    mark: Option<Mark>,
}

async fn blocking<T: Send + 'static>(call: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(call).await?
}

/// With the position of the next frame.
fn read_frame(file: &File, position: u64) -> io::Result<(Frame, u64)> {
    let mut head = [[0; 4]; 2];
    file.read_exact_at(head.as_flattened_mut(), position)?;
    let [len, crc] = head.map(u32::from_be_bytes);
    if u64::from(len) > MAX_BODY_BYTES {
        return Err(io::Error::other("a frame's length is wrong"));
    }
    let mut body = vec![0; len as usize];
    file.read_exact_at(&mut body, position + 8)?;
    if crc32fast::hash(&body) != crc {
        return Err(io::Error::other("a frame's checksum is wrong"));
    }
    Ok((rmp_serde::from_slice(&body).map_err(io::Error::other)?, position + 8 + u64::from(len)))
}

/// The sound part of a file.
pub struct SavedState {
    file: Arc<File>,
    position: u64,
    end: u64,
    pub mark: Mark,
    /// What is wrong with the rest.
    pub damage: Option<String>,
}

pub enum Unusable {
    Damaged(String),
    Foreign(&'static str),
}

impl SavedState {
    pub async fn open(path: PathBuf, identity: Identity) -> Result<Self, Unusable> {
        let checked = blocking(move || Self::check(&path, &identity)).await;
        checked.unwrap_or_else(|error| Err(Unusable::Damaged(error.to_string())))
    }

    fn check(path: &Path, identity: &Identity) -> io::Result<Result<Self, Unusable>> {
        let (file, mut head) = (File::open(path)?, [0; HEAD_BYTES as usize]);
        file.read_exact_at(&mut head, 0)?;
        match head.split_at(MAGIC.len()) {
            (magic, _) if magic[..3] != MAGIC[..3] => return Err(io::Error::other("it does not start as one should")),
            (magic, _) if magic != MAGIC => return Ok(Err(Unusable::Foreign("it is in a newer release's format"))),
            (_, saved) if saved != identity => return Ok(Err(Unusable::Foreign("it was built under other settings"))),
            _ => {}
        }
        let (len, mut position, mut last, mut damage) = (file.metadata()?.len(), HEAD_BYTES, None, None);
        while position < len && damage.is_none() {
            match read_frame(&file, position) {
                Ok((frame, next)) => (last, position) = (frame.mark.map(|mark| (mark, next)).or(last), next),
                Err(error) => damage = Some(format!("at byte {position}, {error}")),
            }
        }
        Ok(match last {
            Some((mark, end)) => Ok(Self { file: file.into(), position: HEAD_BYTES, end, mark, damage }),
            None => Err(Unusable::Damaged(damage.unwrap_or_else(|| "it is cut short".into()))),
        })
    }

    pub async fn next_entry(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.position >= self.end {
            return Ok(None);
        }
        let (file, position) = (self.file.clone(), self.position);
        let (frame, next) = blocking(move || read_frame(&file, position)).await?;
        self.position = next;
        Ok(Some(frame.entry))
    }
}

pub struct Journal {
    file: Arc<File>,
    path: PathBuf,
    len: u64,
    len_of_dump: u64,
    is_synced: bool,
}

impl Journal {
    /// It takes the place of the file at `path` only in `publish`.
    pub async fn begin(path: PathBuf, identity: Identity) -> io::Result<Self> {
        blocking(move || {
            let unfinished = path.with_extension("new");
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
            let mut file = File::create(unfinished)?;
            file.write_all(&[&MAGIC[..], &identity].concat())?;
            Ok(Self { file: file.into(), path, len: HEAD_BYTES, len_of_dump: 0, is_synced: false })
        })
        .await
    }

    pub async fn append(&mut self, entry: Vec<u8>, mark: Option<Mark>) -> io::Result<()> {
        if self.len > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it may take at most {MAX_FILE_BYTES} bytes")));
        }
        let file = self.file.clone();
        let write = move || {
            let body = rmp_serde::to_vec_named(&Frame { entry, mark }).map_err(io::Error::other)?;
            (&*file).write_all([body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes).as_flattened())?;
            (&*file).write_all(&body).map(|()| 8 + body.len() as u64)
        };
        self.is_synced = false;
        self.len += blocking(write).await?;
        Ok(())
    }

    /// Ends the dump that the file starts with.
    pub async fn publish(&mut self, mark: Mark) -> io::Result<()> {
        self.append(Vec::new(), Some(mark)).await?;
        self.sync().await?;
        self.len_of_dump = self.len;
        let path = self.path.clone();
        blocking(move || {
            fs::rename(path.with_extension("new"), &path)?;
            path.ancestors().skip(1).take(4).try_for_each(ferrule_store::sync_folder)
        })
        .await
    }

    pub async fn sync(&mut self) -> io::Result<()> {
        let (file, was_synced) = (self.file.clone(), std::mem::replace(&mut self.is_synced, true));
        if was_synced { Ok(()) } else { blocking(move || file.sync_data()).await }
    }

    /// Whether a new dump would take at most half as much.
    pub fn is_bloated(&self, whole_bytes: u64) -> bool {
        self.len / 2 > whole_bytes.max(self.len_of_dump).max(SMALL_FILE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A dump of "a", and then the entries "b" at offset 7 and "c" at offset 9.
    const FIRST_FORMAT: &[u8] = include_bytes!("first_format.bin");

    fn mark(offset: i64) -> Mark {
        Mark { topics: [("t".into(), TopicMark { id: "id".into(), offsets: vec![offset] })].into(), complete_at_ms: 5 }
    }

    async fn read(path: &Path, bytes: &[u8]) -> Option<(Vec<u8>, Mark, bool)> {
        fs::write(path, bytes).unwrap();
        let (mut saved, mut entries) = (SavedState::open(path.into(), [1; 32]).await.ok()?, Vec::new());
        while let Some(entry) = saved.next_entry().await.unwrap() {
            entries.extend(entry);
        }
        Some((entries, saved.mark, saved.damage.is_some()))
    }

    #[tokio::test]
    async fn the_first_format_is_what_is_written_and_reads_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/b/c/0");
        let mut journal = Journal::begin(path.clone(), [1; 32]).await.unwrap();
        journal.append(b"a".into(), None).await.unwrap();
        assert!(!path.exists());
        journal.publish(mark(3)).await.unwrap();
        journal.append(b"b".into(), Some(mark(7))).await.unwrap();
        journal.append(b"c".into(), Some(mark(9))).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), FIRST_FORMAT);
        assert_eq!(read(&path, FIRST_FORMAT).await, Some((b"abc".into(), mark(9), false)));
    }

    #[tokio::test]
    async fn any_cut_or_changed_byte_leaves_an_earlier_whole_state_or_none() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for at in 0..FIRST_FORMAT.len() {
            let mut changed = FIRST_FORMAT.to_vec();
            changed[at] ^= 0x41;
            for (bytes, must_notice) in [(&FIRST_FORMAT[..at], false), (&changed, true)] {
                if let Some((entries, found, is_damaged)) = read(file.path(), bytes).await {
                    assert!([(b"a".into(), mark(3)), (b"ab".into(), mark(7))].contains(&(entries, found)), "{at}");
                    assert!(is_damaged || !must_notice, "{at}");
                }
            }
        }
    }
}
