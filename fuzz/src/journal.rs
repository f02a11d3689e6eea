//! A side input's journal. The parts are the damage, and then entries, or the bodies of frames with right checksums.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use self::borrowed::{Journal, Mark, SavedState};

#[allow(dead_code, reason = "the target never replaces a journal")]
#[path = "../../host/worker/src/task/side_input/journal.rs"]
mod borrowed;

const IDENTITY: [u8; 32] = [1; 32];
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// A file that opens can be read to its mark.
async fn read(path: &Path) -> Option<(Vec<Vec<u8>>, Mark)> {
    let (mut saved, mut entries) = (SavedState::open(path.into(), IDENTITY).await.ok()?, Vec::new());
    while let Some(entry) = saved.next_entry().await.unwrap() {
        entries.push(entry);
    }
    saved.mark.positions();
    Some((entries, saved.mark))
}

pub fn run(input: &[u8]) {
    let ((choice, parts), path) = (crate::split(input), crate::empty_folder().join("0"));
    let (is_forged, mark) = (choice & 1 == 1, |count| Mark { complete_at_ms: count, ..Mark::default() });
    RUNTIME.block_on(async {
        let mut journal = Journal::begin(path.clone(), IDENTITY).await.unwrap();
        journal.publish(mark(0)).await.unwrap();
        for (count, entry) in (1..).zip(&parts[1..]).filter(|_| !is_forged) {
            journal.append(entry.to_vec(), Some(mark(count))).await.unwrap();
        }
        let mut bytes = fs::read(&path).unwrap();
        for body in parts[1..].iter().filter(|_| is_forged) {
            bytes.extend(
                [[body.len() as u32, crc32fast::hash(body)].map(u32::to_be_bytes).as_flattened(), body].concat(),
            );
        }
        crate::damage(&mut bytes, parts[0]);
        fs::write(&path, bytes).unwrap();
        if let (Some((entries, mark)), false) = (read(&path).await, is_forged) {
            assert_eq!(entries[1..], parts[1..=mark.complete_at_ms as usize], "it is not the state at its mark");
        }
    });
}
