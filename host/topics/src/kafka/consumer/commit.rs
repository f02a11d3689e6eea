//! A group's committed offset, with what its metadata says of it.

use rdkafka::Offset;

const FORMAT: &str = "ferrule:1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// This lies past the last record that was written, as Connect commits it.
    pub offset: i64,
    /// The id is empty if another program has committed it, or if the broker gives topics no ids.
    pub topic_id: String,
    /// From `offset` up to here lie only transaction markers and aborted records, so retention may remove them.
    pub resume_at: i64,
}

impl Commit {
    pub fn read(offset: i64, metadata: &str) -> Self {
        let known = || {
            let mut words = metadata.strip_prefix(FORMAT)?.strip_prefix(' ')?.splitn(3, ' ');
            // A tool that moves an offset may keep its metadata.
            let is_unmoved = words.next()?.parse() == Ok(offset);
            let resume_at = words.next()?.parse().ok()?;
            let topic_id = words.next()?.into();
            is_unmoved.then_some(Self { offset, topic_id, resume_at })
        };
        known().unwrap_or(Self { offset, topic_id: String::new(), resume_at: offset })
    }

    pub fn metadata(&self) -> String {
        format!("{FORMAT} {} {} {}", self.offset, self.resume_at, self.topic_id)
    }

    pub fn is_of(&self, topic_id: &str) -> bool {
        self.topic_id.is_empty() || topic_id.is_empty() || self.topic_id == topic_id
    }
}

/// Says where to read a partition from. `seek` is what the sink asks for, and `unread` is for a group that has no offset.
pub fn first_offset(seek: Option<i64>, commit: Option<&Commit>, topic_id: &str, unread: Offset) -> Offset {
    match (seek, commit) {
        (_, Some(commit)) if commit.is_of(topic_id) && seek.is_none_or(|seek| seek == commit.offset) => {
            Offset::Offset(commit.resume_at)
        }
        (Some(seek), _) => Offset::Offset(seek),
        (None, Some(_of_an_earlier_topic)) => Offset::Beginning,
        (None, None) => unread,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_commit_resumes_only_in_its_own_topic(offset in 0..1i64 << 60, markers in 0..9i64, id in "[A-Za-z0-9+/]{22}") {
            let written = Commit { offset, topic_id: id.clone(), resume_at: offset + markers };
            let commit = Commit::read(offset, &written.metadata());
            prop_assert_eq!(&commit, &written);
            prop_assert_eq!(first_offset(None, Some(&commit), &id, Offset::End), Offset::Offset(offset + markers));
            prop_assert_eq!(first_offset(Some(offset), Some(&commit), &id, Offset::End), Offset::Offset(offset + markers));
            prop_assert_eq!(first_offset(Some(offset + 20), Some(&commit), &id, Offset::End), Offset::Offset(offset + 20));
            prop_assert_eq!(first_offset(None, Some(&commit), "another", Offset::End), Offset::Beginning);
            prop_assert_eq!(first_offset(Some(offset), Some(&commit), "another", Offset::End), Offset::Offset(offset));

            let moved = Commit::read(offset + 20, &written.metadata());
            prop_assert_eq!(first_offset(None, Some(&moved), "another", Offset::End), Offset::Offset(offset + 20));
        }

        #[test]
        fn a_commit_with_foreign_metadata_resumes_at_its_offset(offset in 0..1i64 << 60, metadata in "(ferrule:[2-9] 1 2 )?.{0,9}") {
            let commit = Commit::read(offset, &metadata);
            prop_assert_eq!(first_offset(None, Some(&commit), "id", Offset::End), Offset::Offset(offset));
        }
    }
}
