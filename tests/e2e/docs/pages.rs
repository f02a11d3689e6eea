//! Reads the README, the changelog and the pages under `docs/`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const SHELL_LANGUAGES: [&str; 4] = ["sh", "bash", "shell", "console"];

pub fn all() -> Vec<String> {
    let found = output_of(Command::new("find").args(["README.md", "CHANGELOG.md", "docs", "-name", "*.md"]));
    found.lines().map(Into::into).collect()
}

/// The page's text without its fenced blocks.
pub fn prose(page: impl AsRef<Path>) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// One command of a shell block.
pub struct Step {
    pub command: String,
    /// The text of an `output` block that follows. Such a command is repeated until it prints that text.
    pub output: Option<String>,
}

/// The page's commands, in order.
pub fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for block in fs::read_to_string(page).unwrap().split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if SHELL_LANGUAGES.contains(&language) {
            steps.extend(commands(text).into_iter().map(|command| Step { command, output: None }));
        } else if language == "output" {
            steps.last_mut().unwrap().output = Some(text.trim().into());
        }
    }
    steps
}

/// A command continues on the next line for as long as bash says that it is unfinished.
fn commands(script: &str) -> Vec<String> {
    let mut commands = Vec::new();
    let mut command = String::new();
    for line in script.lines() {
        let is_blank_or_comment = line.trim().is_empty() || line.trim().starts_with('#');
        if command.is_empty() && is_blank_or_comment {
            continue;
        }
        command = command + line + "\n";
        if !line.ends_with('\\') && is_complete(&command) {
            commands.push(std::mem::take(&mut command).trim().to_owned());
        }
    }
    assert_eq!(command, "", "a block ends with an unfinished command");
    commands
}

fn is_complete(command: &str) -> bool {
    let parsed = Command::new("bash").args(["-n", "-c", command]).output().unwrap();
    // An open here-document gets only a warning.
    parsed.status.success() && parsed.stderr.is_empty()
}
