//! What the pages refer to must exist: other pages, their headings, source files and error messages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::pages;
use crate::support::*;

/// The folders of the product's own code.
const SOURCE_FOLDERS: [&str; 6] = ["host", "model", "plugins", "rest-api", "sdk", "src"];

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        anchor
    };
    pages::prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn resolves(page: &str, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { PathBuf::from(page) } else { Path::new(page).with_file_name(file) };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|found| found == anchor))
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages::all() {
        let text = pages::prose(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        let dead_links = links.filter(|link| !link.contains("://") && !resolves(&page, link));
        broken.extend(dead_links.map(|link| format!("{page}: {link}")));
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn every_source_path_exists() {
    let is_source_path = |text: &str| {
        let top = text.split_once('/').map_or("", |(top, _)| top);
        let is_in_tree = SOURCE_FOLDERS.contains(&top) || ["bench", "fuzz", "tests", "wit"].contains(&top);
        // A capital letter marks a placeholder, and `src/lib.rs` is in a plugin author's own project.
        is_in_tree && !text.contains(char::is_uppercase) && text != "src/lib.rs"
    };
    let mut missing = Vec::new();
    for page in pages::all() {
        let text = pages::prose(&page);
        let paths = text.split('`').skip(1).step_by(2).filter(|code| is_source_path(code));
        missing.extend(paths.filter(|path| !Path::new(path).exists()).map(|path| format!("{page}: {path}")));
    }
    assert!(missing.is_empty(), "missing paths: {missing:#?}");
}

#[test]
fn every_message_in_the_troubleshooting_guide_is_in_the_source() {
    let files = output_of(Command::new("find").args(SOURCE_FOLDERS).args(["-name", "*.rs"]));
    let source: String = files.lines().map(|file| fs::read_to_string(file).unwrap()).collect();
    // This joins the string literals that continue on the next line.
    let source: String = source.split("\\\n").map(str::trim_start).collect();

    let guide = pages::prose("docs/guides/troubleshooting.md");
    let messages = guide.lines().filter_map(|row| Some(row.strip_prefix("| \"")?.split_once("\" |")?.0));
    let fixed_parts = Vec::from_iter(messages.flat_map(|message| message.split('…')).map(str::trim));
    let unknown = Vec::from_iter(fixed_parts.iter().filter(|part| !source.contains(**part)));
    assert!(!fixed_parts.is_empty(), "the guide quotes no message");
    assert!(unknown.is_empty(), "no message has these words: {unknown:#?}");
}
