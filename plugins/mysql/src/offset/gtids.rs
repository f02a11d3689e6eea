//! Global transaction ids, and sets of them.

use std::collections::BTreeMap;
use std::fmt;

use uuid::Uuid;

use crate::wire::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gtid {
    MySql { source: Uuid, number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtids {
    /// Each source has ranges with both ends included, in order, and with gaps between them.
    MySql(BTreeMap<Uuid, Vec<(u64, u64)>>),
    /// The last server and number of each domain.
    MariaDb(BTreeMap<u32, (u32, u64)>),
}

impl Gtid {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some((source, number)) = text.trim().split_once(':') {
            return Some(Self::MySql { source: source.parse().ok()?, number: number.parse().ok()? });
        }
        let [domain, server, number] = text.trim().split('-').collect::<Vec<_>>()[..] else { return None };
        Some(Self::MariaDb { domain: domain.parse().ok()?, server: server.parse().ok()?, number: number.parse().ok()? })
    }

    /// Whether it is `other`, or a later one of the same source.
    pub fn follows(self, other: Self) -> bool {
        let number = |gtid| match gtid {
            Self::MySql { number, .. } | Self::MariaDb { number, .. } => number,
        };
        self.source() == other.source() && number(self) >= number(other)
    }

    /// Returns the text that the `gtid.source` lists are matched against.
    pub fn source(self) -> String {
        match self {
            Self::MySql { source, .. } => source.to_string(),
            Self::MariaDb { domain, server, .. } => format!("{domain}-{server}"),
        }
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { source, number } => write!(f, "{source}:{number}"),
            Self::MariaDb { domain, server, number } => write!(f, "{domain}-{server}-{number}"),
        }
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |(first, last): &(u64, u64)| format!(":{first}-{last}");
        let parts: Vec<_> = match self {
            Self::MySql(sources) => sources
                .iter()
                .map(|(source, ranges)| source.to_string() + &ranges.iter().map(span).collect::<String>())
                .collect(),
            Self::MariaDb(domains) => {
                domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}")).collect()
            }
        };
        f.write_str(&parts.join(","))
    }
}

fn add_range(ranges: &mut Vec<(u64, u64)>, (first, last): (u64, u64)) {
    let touched = ranges.partition_point(|range| range.1.saturating_add(1) < first)
        ..ranges.partition_point(|range| range.0 <= last.saturating_add(1));
    let merged = ranges[touched.clone()]
        .iter()
        .fold((first, last), |(first, last), range| (first.min(range.0), last.max(range.1)));
    ranges.splice(touched, [merged]);
}

impl Gtids {
    /// Returns `None` if the text is empty, has tags, or is no set.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = text.split(',').map(str::trim);
        if !text.contains(':') {
            let domain = |part: &str| match part.split('-').collect::<Vec<_>>()[..] {
                [domain, server, number] => Some((domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?))),
                _ => None,
            };
            return parts.map(domain).collect::<Option<_>>().map(Self::MariaDb);
        }
        let mut sources = BTreeMap::new();
        for mut pieces in parts.map(|part| part.split(':')) {
            let ranges = sources.entry(pieces.next()?.parse().ok()?).or_default();
            for (first, last) in pieces.map(|range| range.split_once('-').unwrap_or((range, range))) {
                add_range(
                    ranges,
                    Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)?,
                );
            }
        }
        Some(Self::MySql(sources))
    }

    /// The set of a server that has logged nothing yet. GTIDs of either kind can be added to it.
    pub const EMPTY: Self = Self::MySql(BTreeMap::new());

    pub fn add(&mut self, gtid: Gtid) {
        if matches!(gtid, Gtid::MariaDb { .. }) && *self == Self::EMPTY {
            *self = Self::MariaDb(BTreeMap::new());
        }
        match (self, gtid) {
            (Self::MySql(sources), Gtid::MySql { source, number }) => {
                add_range(sources.entry(source).or_default(), (number, number))
            }
            (Self::MariaDb(domains), Gtid::MariaDb { domain, server, number }) => {
                domains.insert(domain, (server, number));
            }
            _ => {}
        }
    }

    /// Adds the GTIDs that `other` has from the `chosen` MySQL sources.
    pub fn adopt(&mut self, other: &Self, chosen: impl Fn(&str) -> bool) {
        let (Self::MySql(own), Self::MySql(others)) = (self, other) else { return };
        for (source, ranges) in others.iter().filter(|(source, _)| chosen(&source.to_string())) {
            for range in ranges {
                add_range(own.entry(*source).or_default(), *range);
            }
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::MySql(own), Self::MySql(others)) => others.iter().all(|(source, ranges)| {
                let own = own.get(source).map_or(&[][..], Vec::as_slice);
                ranges.iter().all(|(first, last)| own.iter().any(|range| range.0 <= *first && *last <= range.1))
            }),
            (Self::MariaDb(own), Self::MariaDb(others)) => {
                others.iter().all(|(domain, (_, number))| own.get(domain).is_some_and(|(_, own)| own >= number))
            }
            _ => *other == Self::EMPTY,
        }
    }

    /// Encodes a set for MySQL's request for the log.
    pub fn encode(sources: &BTreeMap<Uuid, Vec<(u64, u64)>>) -> Vec<u8> {
        let mut bytes = (sources.len() as u64).to_le_bytes().to_vec();
        for (source, ranges) in sources {
            bytes.extend(source.as_bytes());
            let ends = ranges.iter().flat_map(|(first, last)| [*first, last.saturating_add(1)]);
            bytes.extend([ranges.len() as u64].into_iter().chain(ends).flat_map(u64::to_le_bytes));
        }
        bytes
    }

    /// Decodes the set in the event that starts a file. Returns `None` if it is empty or has tags.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let mut sources = BTreeMap::new();
        for _ in 0..input.number(8).ok().filter(|count| (1..1 << 56).contains(count))? {
            let ranges = sources.entry(Uuid::from_slice(input.take(16).ok()?).ok()?).or_default();
            for _ in 0..input.number(8).ok()? {
                let range = (input.number(8).ok()?, input.number(8).ok()?.checked_sub(1)?);
                add_range(ranges, Some(range).filter(|(first, last)| first <= last)?);
            }
        }
        Some(Self::MySql(sources))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn set(numbers: &[(u8, u64)]) -> Gtids {
        let mut set = Gtids::MySql(BTreeMap::new());
        numbers.iter().for_each(|(source, number)| {
            set.add(Gtid::MySql { source: Uuid::from_u128((*source).into()), number: *number })
        });
        set
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_set_holds_what_was_added_in_any_order(
            a in prop::collection::vec((0..2u8, 1..20u64), 1..60), b in prop::collection::vec((0..2u8, 1..20u64), 1..4),
        ) {
            let sorted: BTreeSet<_> = a.iter().copied().collect();
            prop_assert_eq!(set(&a), set(&Vec::from_iter(sorted.clone())));
            prop_assert_eq!(set(&a).covers(&set(&b)), b.iter().all(|one| sorted.contains(one)));
            prop_assert_eq!(Gtids::parse(&set(&a).to_string().replace(',', ",\n")), Some(set(&a)));
            let Gtids::MySql(sources) = set(&a) else { unreachable!() };
            prop_assert_eq!(Gtids::decode(&Gtids::encode(&sources)), Some(set(&a)));
        }
    }
}
