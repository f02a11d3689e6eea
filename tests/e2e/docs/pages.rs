//! The commands in the `sh` blocks of the README and of `docs/`.

use std::fs;

const FENCES: [&str; 4] = ["```sh", "```bash", "```shell", "```console"];

pub fn all() -> Vec<String> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    docs.filter(|path| path.ends_with(".md")).chain(["README.md".into()]).collect()
}

/// In order. A command goes on over the end of a line for as long as bash says that it is unfinished.
pub fn commands(page: &str) -> Vec<String> {
    let (text, mut commands, mut command, mut is_inside) =
        (fs::read_to_string(page).unwrap(), Vec::new(), String::new(), false);
    for line in text.lines() {
        if line.trim_start().starts_with("```") {
            assert_eq!(command, "", "{page} has an unfinished command");
            is_inside = FENCES.contains(&line.trim());
        } else if is_inside && !(command.is_empty() && line.trim().chars().next().is_none_or(|first| first == '#')) {
            command = command + line + "\n";
            if !line.ends_with('\\') && is_whole(&command) {
                commands.push(std::mem::take(&mut command).trim().to_owned());
            }
        }
    }
    commands
}

fn is_whole(command: &str) -> bool {
    let parsed = std::process::Command::new("bash").args(["-n", "-c", command]).output().unwrap();
    // An open here-document gets only a warning.
    parsed.status.success() && parsed.stderr.is_empty()
}
