//! What the machine or container gives a worker. Rust's own count of cores already follows a container's limit.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The first version of control groups has a number near this for no limit.
const NO_LIMIT: usize = 1 << 60;

/// Gives the most bytes that the process's control group allows, if it has a limit.
pub fn memory_limit() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        lowest_limit(Path::new("/sys/fs/cgroup"), &groups)
    });
    *LIMIT
}

/// Gives `wanted` bytes, or one of `parts` equal parts of the memory limit if that is less.
pub fn memory_share(wanted: usize, parts: usize) -> usize {
    memory_limit().map_or(wanted, |limit| wanted.min(limit / parts))
}

/// A limit may be on any group above the process's own, and a container may see only the end of their path.
fn lowest_limit(root: &Path, groups: &str) -> Option<usize> {
    let mut files = Vec::new();
    for line in groups.lines() {
        let (folder, file, group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => ("", "memory.max", group),
            [_, "memory", group] => ("memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups_above = Path::new(group.trim_start_matches('/')).ancestors();
        files.extend(groups_above.map(|group| root.join(folder).join(group).join(file)));
    }
    let limits = files.iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|limit| *limit < NO_LIMIT).min()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Other containers cannot resolve a container's name, but its own `/etc/hosts` has its address.
pub fn own_address() -> Option<IpAddr> {
    let addresses = (host_name(), 0).to_socket_addrs().ok()?.map(|address| address.ip());
    addresses.filter(|address| !address.is_loopback()).min()
}

/// The folder in which the commands keep the plugins that they have compiled.
pub fn user_cache_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let root = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))).filter(|root| root.is_absolute())?;
    Some(root.join("ferrule/compiled"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("memory.max", "max\n"),
            ("pods/memory.max", "1000\n"),
            ("pods/own/memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/own/memory.limit_in_bytes", "3000\n"),
        ];
        for (file, content) in files {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), content).unwrap();
        }
        let cases = [
            ("0::/pods/own\n", Some(1000)),
            ("0::/\n", None),
            ("4:memory:/own\n3:cpu:/pods\n", Some(3000)),
            ("4:memory:/other\n", None),
        ];
        for (groups, expected) in cases {
            assert_eq!(lowest_limit(root.path(), groups), expected, "{groups}");
        }
    }
}
