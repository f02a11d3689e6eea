//! Follows the links in a path, so that grants are compared by where they lead.

use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// Works like `canonicalize`, but the end of the path need not exist yet. This call blocks.
pub fn real_path(path: &Path) -> Result<PathBuf, String> {
    let absolute =
        std::path::absolute(path).map_err(|error| format!("'{}' is not a valid path: {error}", path.display()))?;
    let mut real = PathBuf::new();
    let mut links_left = MAX_LINKS;
    follow(&absolute, &mut real, &mut links_left).ok_or_else(|| format!("{} is a loop of links", path.display()))?;
    Ok(real)
}

/// Appends `path` to `real`. Returns `None` if that takes too many links.
fn follow(path: &Path, real: &mut PathBuf, links_left: &mut usize) -> Option<()> {
    for component in path.components() {
        match component {
            Component::ParentDir => _ = real.pop(),
            Component::CurDir => {}
            other => real.push(other),
        }
        // Links under /proc may name pipes and sockets, and the policy refuses that folder anyway.
        if !real.starts_with("/proc")
            && let Ok(target) = real.read_link()
        {
            *links_left = links_left.checked_sub(1)?;
            real.pop();
            follow(&target, real, links_left)?;
        }
    }
    Some(())
}
