//! Finds the rows that have certain keys.
//!
//! The index has a hash of each row's key, in the order of its file, in scratch space. It is a cache of the table's key
//! columns. One pass over it finds all the keys of a commit.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use twox_hash::XxHash3_128;

use super::catalog::Table;
use super::commit::Contents;
use super::layout::Layout;
use crate::io::spool::Spool;
use crate::io::{jobs, random_bytes};
use crate::rows;

const HASH_BYTES: usize = 16;
const BLOCK_ROWS: u64 = 16_384;

// With a secret seed, nobody can choose two keys that have one hash.
thread_local!(static SEED: u64 = u64::from_le_bytes(random_bytes()));

pub type KeyHash = [u8; HASH_BYTES];

#[derive(Clone, Copy)]
pub struct KeyDigest {
    pub hash: KeyHash,
    /// This follows the order of the key's first column, so that a search can leave out blocks of other keys.
    pub rank: u64,
}

impl KeyDigest {
    /// `key` is a row of the key's columns.
    pub fn of(key: &[u8]) -> Self {
        let rank = match rows::cell_at(key, &[0]).and_then(rows::item) {
            Ok(Item::Int64(number)) => number as u64 ^ 1 << 63,
            Ok(Item::Bytes(bytes)) => {
                (0..8).fold(0, |rank, at| rank << 8 | u64::from(bytes.get(at).copied().unwrap_or_default()))
            }
            _ => 0,
        };
        Self { hash: XxHash3_128::oneshot_with_seed(SEED.with(|seed| *seed), key).to_le_bytes(), rank }
    }
}

#[derive(Clone, Copy)]
struct Ranks {
    lowest: u64,
    highest: u64,
}

impl Default for Ranks {
    fn default() -> Self {
        Self { lowest: u64::MAX, highest: 0 }
    }
}

impl Ranks {
    fn add(&mut self, rank: u64) {
        self.lowest = self.lowest.min(rank);
        self.highest = self.highest.max(rank);
    }
}

fn leading_bits(hash: &KeyHash) -> u32 {
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

/// Keys, each with a number that says when it was added.
#[derive(Clone, Default)]
pub struct KeyList {
    keys: Vec<(KeyHash, u32)>,
    ranks: Ranks,
}

impl KeyList {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Returns the key's number.
    pub fn push(&mut self, key: KeyDigest) -> u32 {
        self.ranks.add(key.rank);
        self.keys.push((key.hash, self.keys.len() as u32));
        self.keys.len() as u32 - 1
    }

    pub fn into_set(self) -> KeySet {
        let Self { mut keys, ranks } = self;
        keys.sort_unstable_by_key(|(hash, number)| (u128::from_be_bytes(*hash), *number));
        let slot_bits = keys.len().next_power_of_two().ilog2().max(2);
        let mut set =
            KeySet { keys, ranks, slot_bits, starts: vec![0; 1 << slot_bits], filter: vec![0; 1 << slot_bits] };
        for at in (0..set.keys.len()).rev() {
            let (slot, bit) = set.slot_and_bit(&set.keys[at].0);
            set.starts[slot] = at as u32;
            set.filter[slot] |= bit;
        }
        set
    }
}

pub struct KeySet {
    /// These are sorted, so those of one slot are together.
    keys: Vec<(KeyHash, u32)>,
    ranks: Ranks,
    slot_bits: u32,
    starts: Vec<u32>,
    /// This fits the processor's cache, and rules out most other keys.
    filter: Vec<u16>,
}

impl KeySet {
    #[inline]
    fn slot_and_bit(&self, hash: &KeyHash) -> (usize, u16) {
        ((leading_bits(hash) >> (32 - self.slot_bits)) as usize, 1 << (hash[HASH_BYTES - 1] & 15))
    }

    /// Gives each number that the key has, from the lowest.
    #[inline]
    pub fn numbers(&self, hash: &KeyHash) -> impl Iterator<Item = u32> {
        let (slot, bit) = self.slot_and_bit(hash);
        let candidates = if self.filter[slot] & bit == 0 { &[][..] } else { &self.keys[self.starts[slot] as usize..] };
        let leading = leading_bits(hash);
        let near = candidates.iter().take_while(move |(own, _)| leading_bits(own) <= leading);
        near.filter(move |(own, _)| u128::from_ne_bytes(*own) == u128::from_ne_bytes(*hash)).map(|(_, number)| *number)
    }

    /// Says for each number whether it is its key's last.
    pub fn last_numbers(&self) -> Vec<bool> {
        let mut is_last = vec![false; self.keys.len()];
        for same in self.keys.chunk_by(|(a, _), (b, _)| u128::from_ne_bytes(*a) == u128::from_ne_bytes(*b)) {
            is_last[same[same.len() - 1].1 as usize] = true;
        }
        is_last
    }
}

/// The keys of one data file.
#[derive(Default)]
pub struct FileKeys {
    hashes: Spool,
    blocks: Vec<Ranks>,
}

impl FileKeys {
    pub fn push(&mut self, key: KeyDigest) -> Result<()> {
        if self.hashes.len().is_multiple_of(BLOCK_ROWS * HASH_BYTES as u64) {
            self.blocks.push(Ranks::default());
        }
        self.blocks.last_mut().expect("there is a block").add(key.rank);
        self.hashes.append(&key.hash)
    }

    pub fn seal(&mut self) -> Result<()> {
        self.hashes.seal()
    }
}

#[derive(Default)]
pub struct KeyIndex(pub HashMap<Rc<str>, FileKeys>);

impl KeyIndex {
    /// Reads the keys of the files that other writers have added, and forgets those that are gone.
    pub async fn update(&mut self, table: &Table, contents: &Contents, layout: &Layout) -> Result<()> {
        self.0.retain(|path, _| contents.data_files.contains_key(path));
        let columns = Vec::from_iter(layout.key_columns().cloned());
        let missing = Vec::from_iter(contents.data_files.values().filter(|file| !self.0.contains_key(&file.path)));
        for (done, some) in missing.chunks(8).enumerate() {
            let readers = jobs::all(some.len(), some.iter().map(|file| table.read_rows(file, &columns))).await?;
            for (file, mut reader) in some.iter().zip(readers) {
                let mut keys = FileKeys::default();
                while let Some((_, key)) = reader.next_row().await? {
                    keys.push(KeyDigest::of(key))?;
                }
                keys.seal()?;
                self.0.insert(file.path.clone(), keys);
            }
            runtime::set_gauge(
                "files_to_index",
                &table.name.to_string(),
                (missing.len() - done * 8 - some.len()) as f64,
            );
        }
        Ok(())
    }

    /// Passes on the file, the position and the hash of each row that has one of the keys and is not deleted.
    pub async fn find(
        &self,
        keys: &KeySet,
        contents: &Contents,
        mut found: impl FnMut(&Rc<str>, u32, &KeyHash),
    ) -> Result<()> {
        let block_bytes = BLOCK_ROWS * HASH_BYTES as u64;
        for (path, FileKeys { hashes, blocks }) in &self.0 {
            let deleted = contents.deleted_rows(path);
            for (block, ranks) in (0..).zip(blocks) {
                if ranks.highest < keys.ranks.lowest || ranks.lowest > keys.ranks.highest {
                    continue;
                }
                let bytes = hashes.read(block * block_bytes, block_bytes as usize)?;
                for (position, hash) in ((block * BLOCK_ROWS) as u32..).zip(bytes.as_chunks().0) {
                    if keys.numbers(hash).next().is_some() && !deleted.contains(position) {
                        found(path, position, hash);
                    }
                }
                jobs::pause().await;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_gives_each_keys_numbers_and_none_for_other_keys() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [0, 1, 5, 3000] {
            let added = Vec::from_iter((0..len).map(|_| random.u16(..2000)));
            let digest = |key: u16| KeyDigest::of(&key.to_le_bytes());
            let mut list = KeyList::default();
            added.iter().for_each(|key| _ = list.push(digest(*key)));
            let set = list.into_set();
            let is_last = set.last_numbers();
            for key in 0..2000 {
                let numbers =
                    Vec::from_iter((0..).zip(&added).filter(|(_, own)| **own == key).map(|(number, _)| number));
                assert!(set.numbers(&digest(key).hash).eq(numbers.iter().copied()));
                assert!(numbers.iter().all(|number| is_last[*number as usize] == (Some(number) == numbers.last())));
            }
        }
    }
}
