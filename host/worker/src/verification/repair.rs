//! Mends differences by having the source's task send their rows again. The task never sends one over a newer change.

use std::collections::HashSet;

use ferrule_model::verification::Verdict;

use super::catch_up::{await_both, signal};
use super::plan::CopiedTable;
use super::route::{Route, key_values, keys_of};
use super::run::{Outcome, Run, Stop};
use super::suspects::Confirmed;

/// One signal has this many keys at most, and their text this many bytes.
const MAX_KEYS: usize = 500;
const MAX_KEY_BYTES: usize = 8 << 10;
/// A row that changes just after its repair may look wrong at the first check.
const CHECKS: usize = 2;

/// Splits the differences into those of one signal each.
fn portions<'a>(differences: &[&'a Confirmed]) -> Vec<Vec<&'a Confirmed>> {
    let mut portions = Vec::<Vec<&Confirmed>>::new();
    let mut bytes = 0;
    for difference in differences {
        let own_bytes: usize = difference.finding.key.iter().map(|(_, value)| value.len()).sum();
        bytes += own_bytes;
        let fits = |portion: &&mut Vec<&Confirmed>| {
            portion[0].collection == difference.collection && portion.len() < MAX_KEYS && bytes <= MAX_KEY_BYTES
        };
        match portions.last_mut().filter(fits) {
            Some(portion) => portion.push(difference),
            None => {
                portions.push(vec![difference]);
                bytes = own_bytes;
            }
        }
    }
    portions
}

/// Asks for only those rows that the copy's key is seen to lead back to. Any other key might delete a row that is right.
async fn resend(run: &Run, route: &mut Route, portion: &[&Confirmed]) -> Outcome<()> {
    let collection = &portion[0].collection;
    let (records, _) = route.look_up(collection, &keys_of(portion.iter().map(|one| &one.finding))).await?;
    let found: HashSet<_> = records.iter().map(|record| record.key().bytes).collect();
    let keys = keys_of(portion.iter().filter(|one| found.contains(&one.record_key[..])).map(|one| &one.finding));
    if keys.values.is_empty() {
        return Err(Stop::Table("the pipeline changes its keys".into()));
    }
    signal(run, &route.source.reader.resend_signal(collection, &keys).await?).await
}

/// Returns the keys that are right afterwards.
pub async fn repair(
    run: &Run,
    route: &mut Route,
    table: &CopiedTable,
    differences: &[Confirmed],
) -> Outcome<HashSet<Vec<String>>> {
    let is_repairable = |one: &&Confirmed| one.may_be_repaired && one.finding.verdict != Verdict::Refused;
    let mut unchecked = Vec::new();
    for portion in portions(&Vec::from_iter(differences.iter().filter(is_repairable))) {
        match resend(run, route, &portion).await {
            Ok(()) => unchecked.extend(portion),
            Err(Stop::Table(reason)) => {
                run.report().add_note(&portion[0].collection, &format!("It is not repaired: {}", run.redact(&reason)));
            }
            Err(stop) => return Err(stop),
        }
    }
    let mut repaired = HashSet::new();
    for _ in 0..CHECKS {
        if unchecked.is_empty() {
            break;
        }
        await_both(run, &mut route.source, &table.topics).await?;
        for portion in portions(&unchecked) {
            let keys = keys_of(portion.iter().map(|one| &one.finding));
            let (_, findings) = route.look_up(&portion[0].collection, &keys).await?;
            let right = findings.iter().filter(|finding| matches!(finding.verdict, Verdict::Same | Verdict::Absent));
            repaired.extend(right.map(key_values));
        }
        unchecked.retain(|one| !repaired.contains(&key_values(&one.finding)));
    }
    Ok(repaired)
}
