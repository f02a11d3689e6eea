//! `ferrule plugin new`: writes a project that carries its own copy of an SDK.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use include_dir::{Dir, File, include_dir};

/// Parts of this repository under their own paths, as the build script has picked them.
static SOURCES: Dir<'_> = include_dir!("$OUT_DIR/scaffold");

const MAX_NAME_BYTES: usize = 64;
const PYTHON_PACKAGES: [&str; 3] = ["componentize-py", "msgpack", "tzdata"];
const RUST_CRATES: [&str; 2] = ["model", "sdk/rust"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to write. Its last part names the plugin: letters, digits, '-' and '_'.
    name: PathBuf,
    /// The language to write it in.
    #[arg(long, value_enum)]
    lang: Language,
    /// A source reads an outside system, a sink writes one, a transform changes records on their way, and a
    /// converter turns keys and values into the bytes of a topic. An http-source pages through an HTTP API.
    #[arg(long, value_enum)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Source,
    HttpSource,
    Sink,
    Transform,
    Converter,
}

/// The text of each file, by its path in the project.
type Project = BTreeMap<PathBuf, String>;

pub fn run(arguments: &Arguments) -> Result<(), String> {
    let folder = &arguments.name;
    let name = plugin_name(folder)?;
    check_empty(folder)?;
    write(folder, &project(name, arguments.lang, arguments.kind))?;
    println!(
        "Wrote {}. In that folder, ./build makes {name}.wasm, and README.md says how to run it.",
        folder.display()
    );
    Ok(())
}

/// The name becomes part of a file, a package, a class and a topic, so it must be valid for all of them.
fn plugin_name(folder: &Path) -> Result<&str, String> {
    let last = folder.file_name().unwrap_or_default();
    let is_valid = |name: &&str| {
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
    };
    last.to_str().filter(is_valid).ok_or_else(|| {
        let joined = words(&last.to_string_lossy()).collect::<Vec<_>>().join("-");
        let example = Some(joined.as_str()).filter(is_valid).unwrap_or("my-plugin");
        format!(
            "'{}' cannot name a plugin. Use up to {MAX_NAME_BYTES} ASCII letters, digits, '-' and '_', \
             with a letter or digit first, such as '{example}'",
            folder.display()
        )
    })
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// Names the class as Connect's are named: `ticket-feed` gives `example.TicketFeedSourceConnector`.
fn class(name: &str, kind: Kind) -> String {
    let stem: String = words(name).map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let connector = |role| format!("example.{}{role}Connector", stem.strip_suffix(role).unwrap_or(&stem));
    match kind {
        Kind::Source | Kind::HttpSource => connector("Source"),
        Kind::Sink => connector("Sink"),
        Kind::Transform => format!("example.{stem}"),
        Kind::Converter => format!("example.{}Converter", stem.strip_suffix("Converter").unwrap_or(&stem)),
    }
}

fn check_empty(folder: &Path) -> Result<(), String> {
    let shown = folder.display();
    match fs::read_dir(folder).map(|mut entries| entries.next().is_some()) {
        Ok(true) => Err(format!("{shown} is not empty. Choose another name, or move that folder away")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(format!("cannot use {shown} as a folder: {error}. Choose another name"))
        }
        _ => Ok(()),
    }
}

fn project(name: &str, language: Language, kind: Kind) -> Project {
    let (kind_name, connector_files) = match kind {
        Kind::Source => ("source", "connector.properties"),
        Kind::HttpSource => ("http_source", "connector.properties"),
        Kind::Sink => ("sink", "connector.properties feed.properties"),
        Kind::Transform => ("transform", "connector.properties"),
        Kind::Converter => ("converter", "connector.properties"),
    };
    let (language_name, extension, main_file, needs) = match language {
        Language::Rust => ("rust", "rs", "src/lib.rs", "Rust, installed by rustup"),
        Language::Python => ("python", "py", "plugin.py", "Python 3.10 or later"),
        Language::Js => ("js", "js", "plugin.js", "Node.js 20.19, or 22.12 or later"),
    };

    let mut project = Project::new();
    for templates in ["common", kind_name, &format!("{language_name}/project")] {
        copy(&format!("sdk/templates/{templates}"), "", &mut project);
    }
    project.insert(main_file.into(), source(&format!("sdk/templates/{language_name}/{kind_name}.{extension}")).into());
    let placeholders = [
        ("{{name}}", name),
        ("{{package}}", &format!("plugin-{}", name.to_lowercase().replace('_', "-"))),
        ("{{class}}", &class(name, kind)),
        ("{{kind}}", kind_name),
        ("{{main_file}}", main_file),
        ("{{needs}}", needs),
        ("{{connector_files}}", connector_files),
        ("{{pins}}", &entries_for(source("scripts/requirements.txt"), |name| PYTHON_PACKAGES.contains(&name))),
    ];
    for text in project.values_mut() {
        *text = placeholders.iter().fold(text.clone(), |text, (placeholder, value)| text.replace(placeholder, value));
    }
    add_sdk(language, &mut project);
    project
}

fn add_sdk(language: Language, project: &mut Project) {
    copy("wit", "ferrule/wit", project);
    project.insert("ferrule/LICENSE".into(), source("LICENSE").into());
    let folder = match language {
        Language::Rust => {
            for folder in RUST_CRATES {
                copy(folder, &format!("ferrule/{folder}"), project);
            }
            project.insert("ferrule/Cargo.toml".into(), rust_workspace());
            // The first build drops what it does not use, and keeps the versions that were tested.
            project.insert("Cargo.lock".into(), source("Cargo.lock").into());
            return;
        }
        Language::Python => "sdk/python/ferrule",
        Language::Js => "sdk/js/ferrule",
    };
    copy(folder, "ferrule", project);
    project.insert("ferrule/wit/sdk.wit".into(), source("sdk/world.wit").into());
}

/// Makes a manifest with what the SDK's crates inherit from this repository's workspace.
fn rust_workspace() -> String {
    let manifests = RUST_CRATES.map(|folder| source(&format!("{folder}/Cargo.toml"))).concat();
    let is_inherited = |name: &str| manifests.lines().any(|line| line.split(['.', ' ']).next() == Some(name));
    let tables = source("Cargo.toml").split("\n[").filter_map(|table| match table.split_once("]\n")? {
        (title @ "workspace.dependencies", body) => Some((title, entries_for(body, is_inherited))),
        (title, body) => title.starts_with("workspace.").then(|| (title, entries_for(body, |_| true))),
    });
    let tables: String = tables.map(|(title, body)| format!("\n[{title}]\n{body}\n")).collect();
    format!("[workspace]\nresolver = \"3\"\nmembers = {RUST_CRATES:?}\n{tables}")
}

/// Picks the `name = ...` and `name==...` lines whose names are wanted.
fn entries_for(text: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let lines = text.lines().filter(|line| line.split_once('=').is_some_and(|(name, _)| is_wanted(name.trim())));
    lines.collect::<Vec<_>>().join("\n")
}

fn source(path: &str) -> &'static str {
    text_of(SOURCES.get_file(path).expect("the build embeds it"))
}

fn text_of(file: &'static File<'static>) -> &'static str {
    file.contents_utf8().expect("the build embeds only text")
}

/// A name loses its `.in`, which keeps this repository's tools from acting on the template.
fn copy(from: &str, to: &str, project: &mut Project) {
    let mut folders = vec![SOURCES.get_dir(from).expect("the build embeds it")];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            let below = file.path().strip_prefix(from).expect("it is in the folder").to_string_lossy();
            project.insert(Path::new(to).join(below.trim_end_matches(".in")), text_of(file).into());
        }
    }
}

fn write(folder: &Path, project: &Project) -> Result<(), String> {
    project.iter().try_for_each(|(path, text)| {
        let path = folder.join(path);
        let mode = if text.starts_with("#!/") { 0o777 } else { 0o666 };
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::File::options().write(true).create_new(true).mode(mode).open(&path))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| format!("cannot write {}: {error}. Choose a place that you can write to", path.display()))
    })
}
