//! The configs that a connector has had, and who gave them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

type Config = IndexMap<String, String>;

const MAX_REVISIONS: usize = 50;
/// The newest two are kept even if they are larger.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Rest,
    File,
    Rollback,
    /// The config came from outside, as from a Java worker.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// There is no user if the worker has no logins.
    pub user: Option<String>,
    pub via: Via,
    pub time_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Revisions are numbered from 1.
    pub number: u64,
    pub author: Author,
    pub config: Config,
}

/// A connector's revisions, oldest first.
#[derive(Clone, Debug, Default)]
pub struct History(pub Vec<Revision>);

/// What is to be written for a new config.
pub struct HistoryChange {
    pub added: Vec<Revision>,
    pub dropped: Vec<u64>,
}

impl History {
    fn push(&mut self, config: &Config, author: Author) {
        if self.0.last().is_none_or(|last| last.config != *config) {
            let number = self.0.last().map_or(1, |last| last.number + 1);
            self.0.push(Revision { number, author, config: config.clone() });
        }
    }

    /// Makes the history end with the current config, even if no revision was stored for it.
    pub fn up_to(mut self, current: Option<&Config>) -> Self {
        if let Some(current) = current {
            self.push(current, Author::default());
        }
        self
    }

    pub fn amend(self, current: Option<&Config>, new: &Config, author: Author) -> HistoryChange {
        let stored = self.0.last().map_or(0, |last| last.number);
        let mut all = self.up_to(current);
        all.push(new, author);
        let mut bytes = 0;
        let fits = |(age, revision): &(usize, &Revision)| {
            bytes += revision.config.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            *age < 2 || (*age < MAX_REVISIONS && bytes <= MAX_BYTES)
        };
        let oldest = all.0.len() - all.0.iter().rev().enumerate().take_while(fits).count();
        let dropped = all.0.drain(..oldest).map(|revision| revision.number).collect();
        HistoryChange { added: all.0.into_iter().filter(|revision| revision.number > stored).collect(), dropped }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(value: &str) -> Config {
        [("k".into(), value.into())].into()
    }

    fn put(history: &mut History, current: Option<&str>, new: &str) {
        let author = Author { via: Via::Rest, ..Author::default() };
        let HistoryChange { added, dropped } =
            history.clone().amend(current.map(config).as_ref(), &config(new), author);
        history.0.retain(|revision| !dropped.contains(&revision.number));
        history.0.extend(added);
    }

    fn numbers(history: &History) -> Vec<u64> {
        history.0.iter().map(|revision| revision.number).collect()
    }

    #[test]
    fn the_same_config_adds_nothing_and_a_foreign_one_is_kept() {
        let mut history = History::default();
        put(&mut history, None, "a");
        put(&mut history, Some("a"), "a");
        put(&mut history, Some("from Java"), "b");
        let kept = history.0.iter().map(|revision| (revision.number, revision.author.via, &*revision.config["k"]));
        assert!(kept.eq([(1, Via::Rest, "a"), (2, Via::Unknown, "from Java"), (3, Via::Rest, "b")]));
    }

    #[test]
    fn the_oldest_go_past_the_limits_but_one_rollback_stays_possible() {
        let mut history = History::default();
        (0..60).for_each(|number| put(&mut history, None, &number.to_string()));
        assert_eq!(numbers(&history), Vec::from_iter(11..=60));
        ["x", "y", "z"].iter().for_each(|letter| put(&mut history, None, &letter.repeat(MAX_BYTES)));
        assert_eq!(numbers(&history), [62, 63]);
    }
}
