//! Chooses the data files to compact.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::iceberg::commit::Contents;
use crate::iceberg::format::manifest::{ContentFile, PARQUET};
use crate::iceberg::format::statistics::Statistics;
use crate::rows::columns::Column;

/// A file is rewritten once this share of its rows is deleted.
const DELETED_SHARE: f64 = 0.1;
/// While no records come, a rewrite holds nothing up, and it is not undone by the next deletes.
const QUIET_DELETED_SHARE: f64 = 0.01;
/// Small files are merged once a partition has this many of about one size, so each row is rewritten only a few times.
const FILES_OF_ONE_SIZE: usize = 5;
/// While records come, files wait until they make a full one if this many would. Their rows are then rewritten once.
const MEDIUM_FILES: u64 = 64;
const SMALLEST_SIZE_CLASS: u64 = 64 << 10;
const MAX_FILES_OF_A_ROUND: usize = 500;

struct Candidate {
    file: Rc<ContentFile>,
    deleted_share: f64,
    /// It is worth rewriting even by itself.
    is_due: bool,
}

impl Candidate {
    fn live_bytes(&self) -> u64 {
        (self.file.size as f64 * (1.0 - self.deleted_share)) as u64
    }

    fn by_urgency(&self, other: &Self) -> Ordering {
        other.is_due.cmp(&self.is_due).then(other.deleted_share.total_cmp(&self.deleted_share))
    }

    fn size_class(&self) -> u32 {
        (self.live_bytes() / SMALLEST_SIZE_CLASS).checked_ilog(4).map_or(0, |class| class + 1)
    }
}

/// Gives a partition's files that should become one, the worst first.
fn group(mut files: Vec<Candidate>, file_bytes: u64, is_quiet: bool) -> Vec<Candidate> {
    let mut counts = BTreeMap::<_, usize>::new();
    let small_bytes: u64 = files.iter().map(Candidate::live_bytes).filter(|bytes| *bytes < file_bytes / 2).sum();
    let limit = if is_quiet || small_bytes >= file_bytes { file_bytes / 2 } else { file_bytes / MEDIUM_FILES };
    let is_small = |one: &Candidate| one.live_bytes() < limit;
    files.iter().filter(|one| is_small(one)).for_each(|one| *counts.entry(one.size_class()).or_default() += 1);
    let crowded = counts.into_iter().filter(|(_, count)| *count >= FILES_OF_ONE_SIZE).map(|(class, _)| class).max();
    files.retain(|one| one.is_due || is_small(one) && Some(one.size_class()) <= crowded);
    files.sort_by(|a, b| a.by_urgency(b).then(a.file.size.cmp(&b.file.size)));
    let mut bytes = 0;
    let fitting = files.iter().take(MAX_FILES_OF_A_ROUND).take_while(|one| {
        bytes += one.live_bytes();
        bytes <= file_bytes
    });
    files.truncate(fitting.count().max(1));
    files
}

/// Each group becomes one file. Together they have about as many bytes as one full file.
pub fn groups(contents: &Contents, columns: &[Column], file_bytes: u64, is_quiet: bool) -> Vec<Vec<Rc<ContentFile>>> {
    let most_deleted = if is_quiet { QUIET_DELETED_SHARE } else { DELETED_SHARE };
    let filled = Vec::from_iter(columns.iter().filter(|column| column.initial_value.is_some()).map(Column::first_leaf));
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for file in contents.data_files.values().filter(|file| &*file.format == PARQUET) {
        let deleted_share = contents.deleted_rows(&file.path).len() as f64 / file.rows.max(1) as f64;
        let lacks_initial_value = filled.iter().any(|column| !Statistics::has_column(&file.statistics, column.id));
        let is_due = lacks_initial_value || deleted_share >= most_deleted;
        let candidate = Candidate { file: file.clone(), deleted_share, is_due };
        partitions.entry((file.spec_id, &file.partition)).or_default().push(candidate);
    }
    let is_useful = |group: &Vec<Candidate>| group.len() > 1 || group.iter().any(|one| one.is_due);
    let mut groups =
        Vec::from_iter(partitions.into_values().map(|files| group(files, file_bytes, is_quiet)).filter(is_useful));
    groups.sort_by(|a, b| a[0].by_urgency(&b[0]).then(b.len().cmp(&a.len())));
    let (mut files, mut bytes) = (0, 0);
    let has_room = |group: &Vec<Candidate>| {
        let has_room = files < MAX_FILES_OF_A_ROUND && bytes < file_bytes;
        files += group.len();
        bytes += group.iter().map(Candidate::live_bytes).sum::<u64>();
        has_room
    };
    groups.into_iter().take_while(has_room).map(|group| group.into_iter().map(|one| one.file).collect()).collect()
}
