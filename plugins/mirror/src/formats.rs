//! The records of MirrorMaker's internal topics. Numbers are big-endian, and a text follows its length in two bytes.

use ferrule_sdk::prelude::*;

const VERSION: [u8; 2] = [0, 0];

/// Says that the record at `upstream` in the source is at `downstream` in the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetPair {
    pub upstream: i64,
    pub downstream: i64,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn read_text(rest: &mut &[u8]) -> Option<String> {
    let len = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
    String::from_utf8(rest.split_off(..len.into())?.into()).ok()
}

fn partition(at: &TopicPartition) -> Vec<u8> {
    [&text(&at.topic)[..], &at.partition.to_be_bytes()].concat()
}

fn read_partition(mut rest: &[u8]) -> Option<TopicPartition> {
    Some(TopicPartition { topic: read_text(&mut rest)?, partition: i32::from_be_bytes(rest.try_into().ok()?) })
}

impl OffsetPair {
    fn to_bytes(self) -> Vec<u8> {
        [self.upstream, self.downstream].map(i64::to_be_bytes).concat()
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let ([upstream, downstream, ..], _) = bytes.as_chunks() else { return None };
        Some(Self { upstream: i64::from_be_bytes(*upstream), downstream: i64::from_be_bytes(*downstream) })
    }
}

/// Each of these returns a key and a value.
pub fn offset_sync(at: &TopicPartition, offsets: OffsetPair) -> [Vec<u8>; 2] {
    [partition(at), offsets.to_bytes()]
}

pub fn checkpoint(group: &str, at: &TopicPartition, offsets: OffsetPair) -> [Vec<u8>; 2] {
    [[text(group), partition(at)].concat(), [VERSION.into(), offsets.to_bytes(), text("")].concat()]
}

pub fn heartbeat(source: &str, target: &str, millis: i64) -> [Vec<u8>; 2] {
    [[text(source), text(target)].concat(), [&VERSION[..], &millis.to_be_bytes()].concat()]
}

pub fn read_offset_sync(key: &[u8], value: &[u8]) -> Option<(TopicPartition, OffsetPair)> {
    Some((read_partition(key)?, OffsetPair::read(value)?))
}

pub fn read_checkpoint(mut key: &[u8], value: &[u8]) -> Option<(String, TopicPartition, OffsetPair)> {
    Some((read_text(&mut key)?, read_partition(key)?, OffsetPair::read(value.strip_prefix(&VERSION)?)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_read_back_and_one_that_is_cut_short_is_not() {
        let at = TopicPartition { topic: "t".into(), partition: 3 };
        let offsets = OffsetPair { upstream: 1 << 40, downstream: 7 };
        let [key, value] = checkpoint("gruppe ü", &at, offsets);
        assert_eq!(read_checkpoint(&key, &value), Some(("gruppe ü".into(), at.clone(), offsets)));
        assert!((0..key.len()).all(|len| read_checkpoint(&key[..len], &value).is_none()));
        let [key, value] = offset_sync(&at, offsets);
        assert_eq!(read_offset_sync(&key, &value), Some((at, offsets)));
        assert!((0..value.len()).all(|len| read_offset_sync(&key, &value[..len]).is_none()));
    }
}
