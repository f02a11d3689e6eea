//! A side input's journal. The parts are the damage, and then entries, or the bodies of frames with right checksums.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use self::borrowed::{Bookmark, Journal, SavedState};

#[allow(dead_code, reason = "the target never replaces a journal")]
#[path = "../../host/task/src/side_input/journal.rs"]
mod borrowed;

const IDENTITY: [u8; 32] = [1; 32];
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// A file that opens can be read to its bookmark.
async fn read(path: &Path) -> Option<(Vec<Vec<u8>>, Bookmark)> {
    let mut saved = SavedState::open(path.into(), IDENTITY).await.ok()?;
    let mut entries = Vec::new();
    while let Some(entry) = saved.next_entry().await.unwrap() {
        entries.push(entry);
    }
    saved.bookmark.positions();
    Some((entries, saved.bookmark))
}

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let path = crate::empty_folder().join("0");
    let is_forged = choice & 1 == 1;
    let bookmark = |count| Bookmark { complete_at_ms: count, ..Bookmark::default() };
    RUNTIME.block_on(async {
        let mut journal = Journal::begin(path.clone(), IDENTITY).await.unwrap();
        journal.publish(bookmark(0)).await.unwrap();
        for (count, entry) in (1..).zip(&parts[1..]).filter(|_| !is_forged) {
            journal.append(entry.to_vec(), Some(bookmark(count))).await.unwrap();
        }
        let mut bytes = fs::read(&path).unwrap();
        for body in parts[1..].iter().filter(|_| is_forged) {
            bytes.extend(
                [[body.len() as u32, crc32fast::hash(body)].map(u32::to_be_bytes).as_flattened(), body].concat(),
            );
        }
        crate::damage(&mut bytes, parts[0]);
        fs::write(&path, bytes).unwrap();
        if let (Some((entries, bookmark)), false) = (read(&path).await, is_forged) {
            assert_eq!(
                entries[1..],
                parts[1..=bookmark.complete_at_ms as usize],
                "it is not the state at its bookmark"
            );
        }
    });
}
