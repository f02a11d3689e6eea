//! Gives each table a topic of its own.
//!
//! Debezium's name for a topic replaces each character that Kafka forbids, and Kafka takes `.` and `_` for the same. So
//! several tables may want one topic. One of them gets it, and the others get it with a suffix that is made of their names.
//! The choice is stored with the offset, so a table that comes later never takes or joins another's topic.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_events::{is_in_snapshot, names};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{NewCheckpoint, Position};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::settings::EventRules;

const STATE_PREFIX: &str = "topic:";
/// Kafka's limit.
const MAX_TOPIC_LEN: usize = 249;
const SUFFIX_BYTES: usize = 6;
/// Dropped tables count too.
const MAX_TABLES: usize = 200_000;

/// A database or schema, and a table in it.
pub type TableId = (String, String);

/// It is stored, so a field may be added but never renamed.
#[derive(Serialize, Deserialize)]
struct Assignment {
    /// Debezium's name for the topic.
    wanted: String,
    has_suffix: bool,
}

#[derive(Default)]
pub struct Topics {
    assignments: BTreeMap<TableId, Assignment>,
    /// Every name that a table has or has wanted, as Kafka compares it.
    taken: BTreeSet<String>,
    /// The tables whose assignments the next checkpoint must store.
    unstored: BTreeSet<TableId>,
    /// The offset came without assignments, so the tables that exist now may have consumers under Debezium's names.
    is_inherited: bool,
    /// In a reader of a parallel snapshot: the tables to which its task has given a suffix.
    suffixed_by_task: Option<BTreeSet<TableId>>,
}

fn wanted(rules: &EventRules, (namespace, table): &TableId) -> String {
    names::topic(&[&rules.prefix, namespace, table], &rules.delimiter)
}

fn as_kafka_compares(topic: &str) -> String {
    topic.replace('.', "_")
}

fn with_suffix(wanted: &str, id: &TableId) -> String {
    let suffix = hex::encode(&Sha256::digest(json!(id).to_string())[..SUFFIX_BYTES]);
    let kept = wanted.len().min(MAX_TOPIC_LEN - suffix.len() - 1);
    format!("{}_{suffix}", &wanted[..kept])
}

/// Which of the tables that want one topic gets it: the one whose name needs no change and has the fewest dots.
fn most_ordinary(candidates: &[TableId]) -> Option<&TableId> {
    if let [only] = candidates {
        return Some(only);
    }
    let spelled = |(namespace, table): &TableId| format!("{namespace}{table}");
    let unchanged = candidates.iter().filter(|id| spelled(id).chars().all(names::is_topic_character));
    unchanged.min_by_key(|id| spelled(id).matches('.').count())
}

impl Assignment {
    fn topic(&self, id: &TableId) -> String {
        if self.has_suffix { with_suffix(&self.wanted, id) } else { self.wanted.clone() }
    }
}

impl Topics {
    /// Assignments hold even if an operator has moved the offset, since the topics keep their records.
    pub fn load(stored: &Position) -> Result<Self> {
        let mut topics = Self::default();
        let unreadable = |_| Error::fatal("the stored topics are from a newer release. Run that, or reset the offsets");
        for (key, value) in &stored.state {
            if let Some(id) = key.strip_prefix(STATE_PREFIX) {
                let id = serde_json::from_str(id).map_err(unreadable)?;
                topics.insert(id, serde_json::from_slice(value).map_err(unreadable)?);
            }
        }
        if !stored.stale {
            topics.unstored.clear();
        }
        topics.is_inherited = topics.assignments.is_empty() && !is_in_snapshot(&stored.offset);
        Ok(topics)
    }

    pub fn has_changes(&self) -> bool {
        !self.unstored.is_empty()
    }

    pub fn store_changes<'a>(&mut self, mut checkpoint: NewCheckpoint<'a>) -> NewCheckpoint<'a> {
        for id in std::mem::take(&mut self.unstored) {
            checkpoint =
                checkpoint.put(&format!("{STATE_PREFIX}{}", json!(id)), json!(self.assignments[&id]).to_string());
        }
        checkpoint
    }

    fn insert(&mut self, id: TableId, assignment: Assignment) {
        self.taken.extend([as_kafka_compares(&assignment.wanted), as_kafka_compares(&assignment.topic(&id))]);
        self.unstored.insert(id.clone());
        self.assignments.insert(id, assignment);
    }

    /// Gives a topic to each table that has none.
    pub fn assign(&mut self, rules: &EventRules, tables: BTreeSet<TableId>) -> Result<()> {
        if !rules.is_strict || self.suffixed_by_task.is_some() {
            return Ok(());
        }
        let is_inherited = std::mem::take(&mut self.is_inherited);
        let mut candidates = BTreeMap::<String, Vec<TableId>>::new();
        for id in tables {
            let wanted = wanted(rules, &id);
            if self.assignments.get(&id).is_none_or(|assignment| assignment.wanted != wanted) {
                // Embedded topics tell `.` from `_`, so both such topics may be in use already.
                let name = if is_inherited { wanted } else { as_kafka_compares(&wanted) };
                candidates.entry(name).or_default().push(id);
            }
        }
        let was_taken = Vec::from_iter(candidates.keys().map(|name| self.taken.contains(name)));
        for ((name, tables), was_taken) in candidates.iter().zip(was_taken) {
            let holder = most_ordinary(tables).filter(|_| !was_taken && name.len() <= MAX_TOPIC_LEN);
            for id in tables {
                self.add(id, Assignment { wanted: wanted(rules, id), has_suffix: holder != Some(id) })?;
            }
        }
        Ok(())
    }

    fn add(&mut self, id: &TableId, assignment: Assignment) -> Result<()> {
        let name = format!("{}.{}", id.0, id.1);
        if self.assignments.len() >= MAX_TABLES {
            return Err(Error::fatal(format!(
                "{name} gets no topic, since the connector has seen {MAX_TABLES} tables. Exclude the tables that come and go"
            )));
        }
        if assignment.has_suffix {
            let topic = assignment.topic(id);
            if self.taken.contains(&as_kafka_compares(&topic)) {
                return Err(Error::fatal(format!(
                    "another table has the topic of {name}, {topic}. Exclude or rename one"
                )));
            }
            let reason = if assignment.wanted.len() > MAX_TOPIC_LEN { "is too long" } else { "would be shared" };
            runtime::log(Level::Info, format!("{name} has the topic {topic}, since {} {reason}", assignment.wanted));
        }
        self.insert(id.clone(), assignment);
        Ok(())
    }

    pub fn topic(&mut self, rules: &EventRules, id: TableId) -> Result<String> {
        self.assign(rules, BTreeSet::from([id.clone()]))?;
        let has_suffix = match &self.suffixed_by_task {
            Some(suffixed) => suffixed.contains(&id),
            None => rules.is_strict && self.assignments[&id].has_suffix,
        };
        Ok(Assignment { wanted: wanted(rules, &id), has_suffix }.topic(&id))
    }

    pub fn suffixed(&self, rules: &EventRules) -> BTreeSet<TableId> {
        self.assignments
            .iter()
            .filter(|(_, assignment)| rules.is_strict && assignment.has_suffix)
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Makes a reader use its task's assignments.
    pub fn follow_task(&mut self, suffixed: BTreeSet<TableId>) {
        self.suffixed_by_task = Some(suffixed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> EventRules {
        let config = Config::new(&EventRules::keys(), [("topic.prefix".into(), "p".into())].into()).unwrap();
        EventRules::new("mysql", &config).unwrap()
    }

    fn id(table: &str) -> TableId {
        ("db".into(), table.into())
    }

    fn named<const N: usize>(topics: &mut Topics, tables: [&str; N]) -> [String; N] {
        topics.assign(&rules(), tables.map(id).into()).unwrap();
        tables.map(|table| topics.topic(&rules(), id(table)).unwrap())
    }

    fn restarted(topics: &Topics) -> Topics {
        let entry =
            |(id, assignment)| (format!("{STATE_PREFIX}{}", json!(id)), json!(assignment).to_string().into_bytes());
        let state = topics.assignments.iter().map(entry).collect();
        Topics::load(&Position { offset: json!({}), state, stale: false }).unwrap()
    }

    #[test]
    fn the_most_ordinary_name_keeps_debeziums_topic() {
        let [spaced, dotted, plain, alone] = named(&mut Topics::default(), ["a b", "a.b", "a_b", "c d"]);
        assert_eq!([plain, alone], ["p.db.a_b", "p.db.c_d"]);
        assert!(spaced.starts_with("p.db.a_b_") && dotted.starts_with("p.db.a.b_"), "{spaced} {dotted}");
    }

    #[test]
    fn an_offset_without_assignments_moves_only_the_tables_that_shared_a_topic() {
        let [dotted, plain, orders, users] = named(&mut restarted(&Topics::default()), ["a.b", "a_b", "订单", "用户"]);
        assert_eq!([dotted, plain], ["p.db.a.b", "p.db.a_b"]);
        assert!(orders != users && orders != "p.db.__" && users != "p.db.__");
    }

    #[test]
    fn no_table_shares_or_changes_its_topic() {
        let rules = rules();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut topics = Topics::default();
            let mut given = BTreeMap::new();
            for _ in 0..10 {
                let mut name = || {
                    let start = "x".repeat(random.choice([0, 0, 0, 122]).unwrap());
                    let end = (0..random.usize(1..3)).filter_map(|_| random.choice(['a', '.', '_', '订']));
                    start + &String::from_iter(end)
                };
                let tables = BTreeSet::from_iter((0..8).map(|_| (name(), name())));
                topics.assign(&rules, tables.clone()).unwrap();
                for id in tables {
                    let topic = topics.topic(&rules, id.clone()).unwrap();
                    assert!(topic.len() <= MAX_TOPIC_LEN && topic.chars().all(names::is_topic_character));
                    assert_eq!(*given.entry(id).or_insert(topic.clone()), topic);
                }
                topics = restarted(&topics);
            }
            assert_eq!(BTreeSet::from_iter(given.values().map(|topic| as_kafka_compares(topic))).len(), given.len());
        }
    }
}
