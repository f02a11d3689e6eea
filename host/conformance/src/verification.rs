//! Checks a plugin's part in a verification. Each check returns `None` if the plugin takes none.

use ferrule_model::plugin::Origins;
use ferrule_model::verification::Verdict as RowVerdict;
use ferrule_model::{Batch, ErrorKind};
use ferrule_sandbox::{Fault, RowCheckerGuest, RowReaderGuest};

use crate::plugin::TestedPlugin;
use crate::source::{no_positions, stored_positions};
use crate::verdict::Verdict;

const MAX_COLLECTIONS: usize = 10;
/// A collection is read in chunks of one row and in one chunk, up to this many rows.
const MAX_ROWS: u32 = 50;

/// Turns a plugin's reason for leaving out one collection or table into `None`.
fn unless_declined<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(Fault::Plugin(error)) if error.kind == ErrorKind::BadRecord => Ok(None),
        other => other.map(Some),
    }
}

fn keys(batch: &Batch) -> impl Iterator<Item = Vec<u8>> {
    batch.iter().map(|record| record.key().bytes.to_vec())
}

/// A source's cursors must neither skip nor repeat a row.
pub async fn reads_rows(tested: &TestedPlugin) -> Result<Option<String>, Verdict> {
    let start = async |positions| {
        RowReaderGuest::start(tested.instantiate(Some(positions)).await?, &tested.connector_config).await
    };
    if start(no_positions()).await?.is_none() {
        return Ok(None);
    }
    let Some(mut reader) = start(stored_positions(tested).await?).await? else { return Ok(None) };
    let mut rows = 0;
    for name in reader.collections.clone().iter().take(MAX_COLLECTIONS) {
        if unless_declined(reader.sample(name).await)?.is_none() {
            continue;
        }
        let at_once = Vec::from_iter(keys(&reader.read(name, None, MAX_ROWS).await?.0));
        let mut one_by_one = Vec::new();
        let mut cursor = None;
        while one_by_one.len() < at_once.len() {
            let (batch, next) = reader.read(name, cursor.as_deref(), 1).await?;
            one_by_one.extend(keys(&batch));
            cursor = next;
            if cursor.is_none() {
                break;
            }
        }
        if !one_by_one.starts_with(&at_once) {
            return Err(Verdict::Failed(format!("in small chunks, {name} gives other rows than in one")));
        }
        rows += at_once.len();
    }
    Ok(Some(format!("{rows} rows, in small chunks and in one")))
}

/// The earlier checks have written these records, so each row that they name last must be there.
pub async fn finds_rows(tested: &TestedPlugin, batch: &Batch) -> Result<Option<String>, Verdict> {
    let checker = RowCheckerGuest::start(tested.instantiate(None).await?, &tested.connector_config).await?;
    let Some(mut checker) = checker else { return Ok(None) };
    let mut origins = Origins::default();
    for (offset, record) in (0..).zip(&batch.records) {
        origins.push(record.topic, 0, offset);
    }
    let Some(mut findings) = unless_declined(checker.compare(batch.clone(), origins, true).await)? else {
        return Ok(Some("it says that these rows cannot be verified".into()));
    };
    findings.sort_by_key(|finding| finding.index);
    for (at, finding) in findings.iter().enumerate() {
        let is_last =
            findings[at + 1..].iter().all(|later| (&later.table, &later.key) != (&finding.table, &finding.key));
        if is_last && !matches!(finding.verdict, RowVerdict::Same | RowVerdict::Absent) {
            return Err(Verdict::Failed(format!(
                "it has written record {}, but finds it {:?}",
                finding.index, finding.verdict
            )));
        }
    }
    Ok(Some(format!("it finds {} records as it wrote them", findings.len())))
}
