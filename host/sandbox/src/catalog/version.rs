//! Plugin versions and ranges, ordered and written as in Maven.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Version {
    text: String,
    segments: Vec<Segment>,
}

/// The variants are in ascending order, so 1.0-rc sorts before 1.0, and that before 1.0.1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Segment {
    Alpha,
    Beta,
    Milestone,
    ReleaseCandidate,
    Snapshot,
    /// A shorter version is padded with this for a comparison.
    Release,
    ServicePack,
    OtherWord(String),
    Number(u128),
}

impl Segment {
    fn parse(word: &str) -> Self {
        match word {
            "alpha" | "a" => Self::Alpha,
            "beta" | "b" => Self::Beta,
            "milestone" | "m" => Self::Milestone,
            "rc" | "cr" => Self::ReleaseCandidate,
            "snapshot" => Self::Snapshot,
            "ga" | "final" | "release" => Self::Release,
            "sp" => Self::ServicePack,
            _ => word.parse().map_or_else(|_| Self::OtherWord(word.into()), Self::Number),
        }
    }
}

impl Version {
    pub fn new(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        // A change between digits and letters starts a new segment too, as in rc2.
        let words = lower
            .split(['.', '-'])
            .flat_map(|word| word.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
        let mut segments = Vec::new();
        for word in words {
            let segment = Segment::parse(&String::from_utf8_lossy(word));
            if !matches!(segment, Segment::Number(_)) {
                drop_trailing_zeros(&mut segments);
            }
            segments.push(segment);
        }
        drop_trailing_zeros(&mut segments);
        Self { text: text.into(), segments }
    }

    fn padded(&self, len: usize) -> impl Iterator<Item = &Segment> {
        self.segments.iter().chain(std::iter::repeat(&Segment::Release)).take(len)
    }
}

/// This makes 1.0 equal to 1, and 1.0-rc equal to 1-rc.
fn drop_trailing_zeros(segments: &mut Vec<Segment>) {
    while matches!(segments.last(), Some(Segment::Number(0) | Segment::Release)) {
        segments.pop();
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let len = self.segments.len().max(other.segments.len());
        self.padded(len).cmp(other.padded(len))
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
    /// An empty list allows any version.
    intervals: Vec<Interval>,
}

type Interval = (Bound<Version>, Bound<Version>);

impl VersionRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.intervals.is_empty() || self.intervals.iter().any(|interval| interval.contains(version))
    }
}

impl FromStr for VersionRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let intervals = match text.trim() {
            "" | "latest" => Some(Vec::new()),
            ranges if ranges.contains(['[', '(', ')', ']']) => {
                ranges.split_inclusive([']', ')']).map(parse_interval).collect()
            }
            exact => parse_interval(&format!("[{exact}]")).map(|only| vec![only]),
        };
        intervals.map(|intervals| Self { intervals }).ok_or_else(|| format!("Invalid version specification: {text}"))
    }
}

fn parse_interval(text: &str) -> Option<Interval> {
    let text = text.trim_start_matches([',', ' ']);
    let inner = text.strip_prefix(['[', '('])?.strip_suffix([']', ')'])?;
    let includes_low = text.starts_with('[');
    let includes_high = text.ends_with(']');
    let (low, high) = match inner.split_once(',') {
        Some(ends) => ends,
        None if includes_low && includes_high => (inner, inner),
        None => return None,
    };
    let bound = |version: &str, is_included: bool| match version.trim() {
        "" => Bound::Unbounded,
        version if is_included => Bound::Included(Version::new(version)),
        version => Bound::Excluded(Version::new(version)),
    };
    Some((bound(low, includes_low), bound(high, includes_high)))
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |bound: &Bound<Version>, closed: char, open: char| match bound {
            Bound::Included(version) => (closed, version.to_string()),
            Bound::Excluded(version) => (open, version.to_string()),
            Bound::Unbounded => (open, String::new()),
        };
        let intervals = self.intervals.iter().map(|(low, high)| {
            let (open, low) = side(low, '[', '(');
            let (close, high) = side(high, ']', ')');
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
