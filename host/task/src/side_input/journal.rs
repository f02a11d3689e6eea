//! A side input's saved state: one file that is only appended to, until a whole new one replaces it.
//!
//! It starts with `FRS1`, whose last byte is the format's version, and the SHA-256 of the state's identity. Frames follow:
//! the body's length and CRC-32 as big-endian u32, then a [`Frame`] in MessagePack with named fields. The file up to any
//! frame with a bookmark is a complete state, so whatever follows damage can be read from the topics again.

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

/// How far the topics had been read when the entries up to here were written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub topics: BTreeMap<String, TopicBookmark>,
    /// No tombstone that is yet to be read can have begun to expire before this time.
    pub complete_at_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicBookmark {
    pub id: String,
    /// The offset of the next record to read, by partition.
    pub offsets: Vec<i64>,
}

impl Bookmark {
    pub fn positions(&self) -> Offsets {
        let of_topic = |(topic, bookmark): (&String, &TopicBookmark)| {
            let at = |partition| TopicPartition { topic: topic.clone(), partition };
            Vec::from_iter((0..).map(at).zip(bookmark.offsets.iter().copied()))
        };
        self.topics.iter().flat_map(of_topic).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Frame {
    #[serde(with = "serde_bytes")]
    entry: Vec<u8>,
    /// Among the frames of a dump, only the last has a bookmark.
    #[serde(rename = "mark")]
    bookmark: Option<Bookmark>,
}

async fn blocking<T: Send + 'static>(call: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(call).await?
}

/// Also returns the position of the next frame.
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

/// The part of a file up to its last undamaged bookmark.
pub struct SavedState {
    file: Arc<File>,
    position: u64,
    end: u64,
    pub bookmark: Bookmark,
    /// This says what is wrong with the rest of the file, if anything is.
    pub damage: Option<String>,
}

pub enum OpenError {
    Damaged(String),
    Incompatible(&'static str),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl SavedState {
    pub async fn open(path: PathBuf, identity: Identity) -> Result<Self, OpenError> {
        tokio::task::spawn_blocking(move || Self::scan(&path, &identity)).await.map_err(io::Error::from)?
    }

    fn scan(path: &Path, identity: &Identity) -> Result<Self, OpenError> {
        let file = File::open(path)?;
        let mut head = [0; HEAD_BYTES as usize];
        file.read_exact_at(&mut head, 0)?;
        let (magic, saved_identity) = head.split_at(MAGIC.len());
        if magic[..3] != MAGIC[..3] {
            return Err(OpenError::Damaged("it does not start as one should".into()));
        }
        if magic != MAGIC {
            return Err(OpenError::Incompatible("it is in a newer release's format"));
        }
        if saved_identity != identity {
            return Err(OpenError::Incompatible("it was built under other settings"));
        }
        let len = file.metadata()?.len();
        let mut position = HEAD_BYTES;
        let mut last_bookmark = None;
        let mut damage = None;
        while position < len && damage.is_none() {
            match read_frame(&file, position) {
                Ok((frame, next)) => {
                    position = next;
                    if let Some(bookmark) = frame.bookmark {
                        last_bookmark = Some((bookmark, position));
                    }
                }
                Err(error) => damage = Some(format!("at byte {position}, {error}")),
            }
        }
        match last_bookmark {
            Some((bookmark, end)) => Ok(Self { file: file.into(), position: HEAD_BYTES, end, bookmark, damage }),
            None => Err(OpenError::Damaged(damage.unwrap_or_else(|| "it is cut short".into()))),
        }
    }

    pub async fn next_entry(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.position >= self.end {
            return Ok(None);
        }
        let file = self.file.clone();
        let position = self.position;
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
    /// Starts a new file, which replaces the one at `path` only in `publish`.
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

    pub async fn append(&mut self, entry: Vec<u8>, bookmark: Option<Bookmark>) -> io::Result<()> {
        if self.len > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it may take at most {MAX_FILE_BYTES} bytes")));
        }
        let file = self.file.clone();
        let write = move || {
            let body = rmp_serde::to_vec_named(&Frame { entry, bookmark }).map_err(io::Error::other)?;
            (&*file).write_all([body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes).as_flattened())?;
            (&*file).write_all(&body)?;
            Ok(8 + body.len() as u64)
        };
        self.is_synced = false;
        self.len += blocking(write).await?;
        Ok(())
    }

    /// Ends the dump that the file starts with.
    pub async fn publish(&mut self, bookmark: Bookmark) -> io::Result<()> {
        self.append(Vec::new(), Some(bookmark)).await?;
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
        if self.is_synced {
            return Ok(());
        }
        self.is_synced = true;
        let file = self.file.clone();
        blocking(move || file.sync_data()).await
    }

    /// Whether a new dump of a state this large would take at most half as much space as the file does.
    pub fn is_worth_replacing(&self, state_bytes: u64) -> bool {
        self.len / 2 > state_bytes.max(self.len_of_dump).max(SMALL_FILE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// A dump of "a", and then the entries "b" at offset 7 and "c" at offset 9.
    const FIRST_FORMAT: &[u8] = include_bytes!("first_format.bin");

    fn bookmark(offset: i64) -> Bookmark {
        Bookmark {
            topics: [("t".into(), TopicBookmark { id: "id".into(), offsets: vec![offset] })].into(),
            complete_at_ms: 5,
        }
    }

    async fn read(path: &Path, bytes: &[u8]) -> Option<(Vec<u8>, Bookmark, bool)> {
        fs::write(path, bytes).unwrap();
        let mut saved = SavedState::open(path.into(), [1; 32]).await.ok()?;
        let mut entries = Vec::new();
        while let Some(entry) = saved.next_entry().await.unwrap() {
            entries.extend(entry);
        }
        Some((entries, saved.bookmark, saved.damage.is_some()))
    }

    #[tokio::test]
    async fn the_first_format_is_what_is_written_and_reads_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/b/c/0");
        let mut journal = Journal::begin(path.clone(), [1; 32]).await.unwrap();
        journal.append(b"a".into(), None).await.unwrap();
        assert!(!path.exists());
        for created in path.ancestors().skip(1).take(3) {
            assert_eq!(created.metadata().unwrap().mode() & 0o777, 0o700, "others could read the saved rows");
        }
        journal.publish(bookmark(3)).await.unwrap();
        journal.append(b"b".into(), Some(bookmark(7))).await.unwrap();
        journal.append(b"c".into(), Some(bookmark(9))).await.unwrap();
        assert_eq!(fs::read(&path).unwrap(), FIRST_FORMAT);
        assert_eq!(read(&path, FIRST_FORMAT).await, Some((b"abc".into(), bookmark(9), false)));
    }

    #[tokio::test]
    async fn any_cut_or_changed_byte_leaves_an_earlier_whole_state_or_none() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for at in 0..FIRST_FORMAT.len() {
            let mut changed = FIRST_FORMAT.to_vec();
            changed[at] ^= 0x41;
            for (bytes, must_notice) in [(&FIRST_FORMAT[..at], false), (&changed, true)] {
                if let Some((entries, found, is_damaged)) = read(file.path(), bytes).await {
                    assert!(
                        [(b"a".into(), bookmark(3)), (b"ab".into(), bookmark(7))].contains(&(entries, found)),
                        "{at}"
                    );
                    assert!(is_damaged || !must_notice, "{at}");
                }
            }
        }
    }
}
