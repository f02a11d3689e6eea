//! The history of a server's timelines, which tells whether a stored position is in its WAL.

use ferrule_lib_sql::{Client, SqlError, SqlResult};

use super::Server;
use crate::offset::{Lsn, Timeline};

const NO_SUCH_FILE: &str = "58P01";

#[derive(Debug, PartialEq, Eq)]
pub struct TimelineHistory {
    pub current: Timeline,
    /// The earlier timelines, oldest first, each with the position where the next one forked from it.
    earlier: Vec<(Timeline, Lsn)>,
}

/// How a timeline relates to the server's current one.
#[derive(Debug, PartialEq, Eq)]
pub enum Ancestry {
    Same,
    /// The server has the timeline's WAL up to this position.
    Forked(Lsn),
    OtherBranch,
    OtherSystem,
}

impl TimelineHistory {
    /// `server` must be a replication connection.
    pub fn read(server: &mut Server) -> SqlResult<Self> {
        let [system, timeline] = server.client.rows("IDENTIFY_SYSTEM")?.pop().unwrap_or_default();
        let system = system.parse().map_err(SqlError::protocol)?;
        let timeline = timeline.parse().map_err(SqlError::protocol)?;
        if timeline == 1 {
            return Self::parse(system, timeline, "");
        }
        let [_, file] = match server.client.rows(&format!("TIMELINE_HISTORY {timeline}")) {
            // A server can run without that file. No earlier timeline is then known.
            Err(error) if error.message.contains(NO_SUCH_FILE) => Default::default(),
            rows => rows?.pop().unwrap_or_default(),
        };
        Self::parse(system, timeline, &file)
    }

    /// Each line of the file has a timeline, where it ended, and why.
    fn parse(system: u64, timeline: u32, file: &str) -> SqlResult<Self> {
        let mut earlier = Vec::new();
        let mut start = Lsn(0);
        for line in file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let mut words = line.split_whitespace();
            let timeline = words.next().unwrap_or_default().parse().map_err(SqlError::protocol)?;
            let end = Lsn::parse(words.next().unwrap_or_default())?;
            earlier.push((Timeline { system, id: timeline, start }, end));
            start = end;
        }
        Ok(Self { current: Timeline { system, id: timeline, start }, earlier })
    }

    pub fn ancestry(&self, from: Timeline) -> Ancestry {
        if from == self.current {
            return Ancestry::Same;
        } else if from.system != self.current.system {
            return Ancestry::OtherSystem;
        }
        // A restore may go back to before the timeline that follows began.
        let later = self.earlier.iter().skip_while(|(timeline, _)| *timeline != from);
        later.map(|(_, end)| *end).min().map_or(Ancestry::OtherBranch, Ancestry::Forked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_is_known_by_its_system_its_number_and_its_start() {
        let file = "1\t0/100\tno recovery target specified\n\n# A note\n3\t0/200\tat restore point \"a b\"\n";
        let history = TimelineHistory::parse(7, 4, file).unwrap();
        let ancestry = |system, timeline, start| history.ancestry(Timeline { system, id: timeline, start: Lsn(start) });
        assert_eq!(ancestry(7, 4, 0x200), Ancestry::Same);
        assert_eq!(ancestry(7, 1, 0), Ancestry::Forked(Lsn(0x100)));
        assert_eq!(ancestry(7, 3, 0x100), Ancestry::Forked(Lsn(0x200)));
        assert_eq!(ancestry(7, 2, 0x100), Ancestry::OtherBranch);
        assert_eq!(ancestry(7, 4, 0x180), Ancestry::OtherBranch);
        assert_eq!(ancestry(8, 4, 0x200), Ancestry::OtherSystem);
    }
}
