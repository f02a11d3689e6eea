//! `ferrule plugin list` and `ferrule plugin inspect`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

#[derive(clap::Args)]
pub struct List {
    /// Adds the transforms, converters and predicates that are part of Ferrule.
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct Inspect {
    /// The .wasm file.
    file: PathBuf,
    /// Prints JSON.
    #[arg(long)]
    json: bool,
}

pub async fn list(session: &Session, List { all }: List) -> Result<ExitCode> {
    let mut plugins = session.get("/connector-plugins?connectorsOnly=false").await?;
    let files = session.get("/ferrule/v1/plugin-files").await?;
    for plugin in plugins.as_array_mut().into_iter().flatten() {
        let file = items(&files).iter().find(|file| items(&file["plugins"]).contains(plugin));
        plugin["file"] = file.map_or(Value::Null, |file| file["path"].clone());
    }
    if let Some(plugins) = plugins.as_array_mut().filter(|_| !all) {
        plugins.retain(|plugin| plugin["type"] == "source" || plugin["type"] == "sink" || !plugin["file"].is_null());
    }
    session.show(&plugins, |plugins| {
        let row = |plugin: &Value| ["class", "type", "version", "file"].map(|name| text(&plugin[name]));
        print::table(["CLASS", "TYPE", "VERSION", "FILE"], items(plugins).iter().map(row));
    });
    for file in items(&files).iter().filter(|file| file["state"] == "failed") {
        eprintln!(
            "warning: {} is not loaded on {}: {}",
            text(&file["path"]),
            text(&file["worker_id"]),
            text(&file["error"])
        );
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn inspect(Inspect { file, json }: Inspect) -> Result<ExitCode> {
    let plugins = json!(ferrule_deploy::inspect(&file).await?);
    if json {
        print::json(&plugins);
    } else {
        describe(&plugins);
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the plugins of one file, and what each may be granted.
pub fn describe(plugins: &Value) {
    items(plugins).iter().for_each(show);
    print::line("The file imports these. They reach only what a connector's config grants:");
    for import in items(&plugins[0]["imports"]) {
        let unserved = if import["served"] == true { "" } else { " (not served: a call to it fails)" };
        print::line(format_args!("  {}{unserved}", text(&import["name"])));
    }
}

fn show(plugin: &Value) {
    let [class, version, kind] = ["class", "version", "type"].map(|name| text(&plugin[name]));
    let keys = items(&plugin["keys"]);
    print::line(format_args!("{class} {version}, a {kind}\n"));
    let row = |key: &Value| {
        let default = if key["required"] == true { "required".into() } else { text(&key["default_value"]) };
        [text(&key["name"]), text(&key["type"]).to_lowercase(), default, text(&key["documentation"])]
    };
    print::table(["KEY", "TYPE", "DEFAULT", "MEANING"], keys.iter().map(row));
    let grants = Vec::from_iter(keys.iter().filter_map(|key| {
        let what = match key["grant"].as_str()? {
            "host" => "connect to the host",
            "url" => "connect to the host of the URL",
            "read" => "read the file",
            _ => "write the file",
        };
        Some(format!("It asks to {what} in {}.", text(&key["name"])))
    }));
    let grants = if grants.is_empty() { "It asks for no host and no file.".into() } else { grants.join("\n") };
    print::line(format_args!("\n{grants}\n"));
}
