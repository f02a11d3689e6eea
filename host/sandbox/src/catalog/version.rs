//! Plugin versions and ranges, ordered and written as in Maven.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Version {
    text: String,
    parts: Vec<Part>,
}

/// In ascending order. `RELEASE` is what a shorter version is padded with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Qualifier(u8, String),
    Number(u128),
}

const RELEASE: Part = Part::Qualifier(5, String::new());

impl Version {
    pub fn new(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        let words = lower.split(['.', '-']).map(str::as_bytes);
        let mut parts = Vec::new();
        for word in words.flat_map(|word| word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())) {
            let word = String::from_utf8_lossy(word);
            let rank = match &*word {
                "alpha" | "a" => 0,
                "beta" | "b" => 1,
                "milestone" | "m" => 2,
                "rc" | "cr" => 3,
                "snapshot" => 4,
                "ga" | "final" | "release" => 5,
                "sp" => 6,
                _ => 7,
            };
            let part = word.parse().map(Part::Number);
            let part =
                part.unwrap_or_else(|_| Part::Qualifier(rank, if rank == 7 { word.into() } else { String::new() }));
            if matches!(part, Part::Qualifier(..)) {
                drop_zeros(&mut parts);
            }
            parts.push(part);
        }
        drop_zeros(&mut parts);
        Self { text: text.into(), parts }
    }
}

/// 1.0 is 1, and 1.0-rc is 1-rc.
fn drop_zeros(parts: &mut Vec<Part>) {
    while parts.pop_if(|part| *part == Part::Number(0) || *part == RELEASE).is_some() {}
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let len = self.parts.len().max(other.parts.len());
        let padded =
            |parts: &[Part]| parts.iter().cloned().chain(std::iter::repeat(RELEASE)).take(len).collect::<Vec<_>>();
        padded(&self.parts).cmp(&padded(&other.parts))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `latest`, one version, or intervals such as `[1.0,2.0),[3.0,)`.
#[derive(Clone, Debug, Default)]
pub struct VersionRange {
    /// Empty allows any.
    intervals: Vec<(Bound<Version>, Bound<Version>)>,
}

impl VersionRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.intervals.is_empty() || self.intervals.iter().any(|interval| interval.contains(version))
    }
}

impl FromStr for VersionRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let interval = |part: &str| {
            let part = part.trim_start_matches([',', ' ']);
            let inner = part.strip_prefix(['[', '('])?.strip_suffix([']', ')'])?;
            let closed = (part.starts_with('['), part.ends_with(']'));
            let (low, high) = inner.split_once(',').or((closed == (true, true)).then_some((inner, inner)))?;
            let bound = |version: &str, closed: bool| match version.trim() {
                "" => Bound::Unbounded,
                version if closed => Bound::Included(Version::new(version)),
                version => Bound::Excluded(Version::new(version)),
            };
            Some((bound(low, closed.0), bound(high, closed.1)))
        };
        let intervals = match text.trim() {
            "" | "latest" => Some(Vec::new()),
            ranges if ranges.contains(['[', '(', ')', ']']) => {
                ranges.split_inclusive([']', ')']).map(interval).collect()
            }
            exact => interval(&format!("[{exact}]")).map(|only| vec![only]),
        };
        intervals.map(|intervals| Self { intervals }).ok_or_else(|| format!("Invalid version specification: {text}"))
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |bound: &Bound<Version>, closed: char, open: char| match bound {
            Bound::Included(version) => (closed, version.to_string()),
            Bound::Excluded(version) => (open, version.to_string()),
            Bound::Unbounded => (open, String::new()),
        };
        let intervals = self.intervals.iter().map(|(low, high)| {
            let ((open, low), (close, high)) = (side(low, '[', '('), side(high, ']', ')'));
            format!("{open}{low},{high}{close}")
        });
        f.write_str(&intervals.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_in_maven() {
        let ascending =
            ["0.9", "1-alpha1", "1.0-RC2", "1.0-rc10", "1.0-SNAPSHOT", "1.0", "1-sp", "1.0.1", "1.9", "1.10"];
        assert!(ascending.map(Version::new).is_sorted_by(|a, b| a < b));
        assert_eq!(Version::new("3.7.0.Final"), Version::new("3.7"));
    }

    #[test]
    fn ranges_hold_what_their_brackets_say() {
        let held = |range: &str| {
            let range: VersionRange = range.parse().unwrap();
            ["1", "1.5", "2", "3"].into_iter().filter(|v| range.contains(&Version::new(v))).collect::<Vec<_>>()
        };
        assert_eq!(held("latest"), ["1", "1.5", "2", "3"]);
        assert_eq!(held("2.0"), ["2"]);
        assert_eq!(held("[1.0,2.0)"), ["1", "1.5"]);
        assert_eq!(held("(,1], (2,)"), ["1", "3"]);
        assert!("[1".parse::<VersionRange>().is_err() && "(1)".parse::<VersionRange>().is_err());
    }
}
