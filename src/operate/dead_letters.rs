//! `ferrule dead-letters`.

use std::process::ExitCode;

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::confirm::Consent;
use super::print::{self, escape_controls, text};
use super::session::{Session, WithSession};
use crate::command::Result;
use crate::remote::items;

const MAX_CAUSE_CHARS: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lists the dead letters that are waiting.
    List(WithSession<List>),
    /// Prints one dead letter, with its record and its cause.
    Show(WithSession<Show>),
    /// Gives a running sink its dead letters again.
    ///
    /// Exits with 1 if one fails again.
    Replay(WithSession<Replay>),
    /// Marks dead letters as discarded, so that they are never replayed.
    Discard(WithSession<Discard>),
}

impl Command {
    pub fn run(self) -> ExitCode {
        match self {
            Self::List(arguments) => arguments.run(list),
            Self::Show(arguments) => arguments.run(show),
            Self::Replay(arguments) => arguments.run(replay),
            Self::Discard(arguments) => arguments.run(discard),
        }
    }
}

/// A letter's place in the dead-letter topic.
#[derive(Clone, Copy, Serialize)]
struct Id {
    partition: u32,
    offset: u64,
}

fn id(text: &str) -> Result<Id, &'static str> {
    let (partition, offset) = text.trim().split_once(':').unwrap_or(("0", text.trim()));
    let parsed = partition.parse().ok().zip(offset.parse().ok());
    parsed.map(|(partition, offset)| Id { partition, offset }).ok_or("write an id as the list has it, such as 0:12")
}

#[derive(clap::Args)]
pub struct List {
    connector: String,
    /// Includes those that were replayed or discarded.
    #[arg(long)]
    all: bool,
    /// The most letters to list.
    #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    count: u16,
    /// Starts at this letter.
    #[arg(long, value_name = "ID", value_parser = id)]
    from: Option<Id>,
}

#[derive(clap::Args)]
pub struct Show {
    connector: String,
    #[arg(value_parser = id)]
    id: Id,
}

#[derive(clap::Args)]
pub struct Replay {
    connector: String,
    /// By default, all that are waiting.
    #[arg(value_parser = id)]
    ids: Vec<Id>,
    /// Accepts that an old record may overwrite a newer one, in a sink that cannot tell them apart.
    #[arg(long)]
    overwrite_newer: bool,
}

#[derive(clap::Args)]
pub struct Discard {
    connector: String,
    #[arg(value_parser = id, required_unless_present = "all")]
    ids: Vec<Id>,
    /// Discards all that are waiting.
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

fn id_of(place: &Value) -> String {
    format!("{}:{}", place["partition"], place["offset"])
}

fn state_of(letter: &Value) -> &'static str {
    ["replayed", "discarded"].into_iter().find(|state| letter[state] == true).unwrap_or("waiting")
}

fn origin_of(letter: &Value) -> String {
    let [topic, partition, offset] = ["topic", "partition", "offset"].map(|member| text(&letter["origin"][member]));
    if letter["origin"]["offset"].is_null() { topic } else { format!("{topic}-{partition} at {offset}") }
}

async fn page(session: &Session, connector: &str, from: &Value, limit: usize, all: bool) -> Result<Value> {
    let query = format!("partition={}&offset={}&limit={limit}&replayed={all}", from["partition"], from["offset"]);
    session.request(Method::GET, connector, &format!("dead-letters?{query}"), Value::Null).await
}

async fn list(session: &Session, List { connector, all, count, from }: List) -> Result<ExitCode> {
    let mut next = json!(from.unwrap_or(Id { partition: 0, offset: 0 }));
    let mut letters = Vec::new();
    // A page may end early, even with no letter, if the topic is shared with other connectors.
    let topic = loop {
        let mut found = page(session, &connector, &next, usize::from(count) - letters.len(), all).await?;
        letters.extend_from_slice(items(&found["dead_letters"]));
        next = found["next"].take();
        if next.is_null() || letters.len() >= count.into() {
            break found["topic"].take();
        }
    };
    session.show(&json!({ "topic": topic, "dead_letters": letters, "next": next }), |listed| {
        if letters.is_empty() {
            return print::line("No dead letters are waiting.");
        }
        let row = |letter: &Value| {
            let cause = text(&letter["cause"]["message"]).chars().take(MAX_CAUSE_CHARS).collect();
            [id_of(letter), state_of(letter).into(), print::time(&letter["timestamp"]), origin_of(letter), cause]
        };
        print::table(["ID", "STATE", "TIME", "ORIGIN", "CAUSE"], letters.iter().map(row));
        if !listed["next"].is_null() {
            print::line(format_args!("There may be more. Add --from {} to go on.", id_of(&listed["next"])));
        }
    });
    Ok(ExitCode::SUCCESS)
}

async fn show(session: &Session, Show { connector, id }: Show) -> Result<ExitCode> {
    let place = json!(id);
    let found = page(session, &connector, &place, 1, true).await?;
    let letter = items(&found["dead_letters"]).iter().find(|letter| id_of(letter) == id_of(&place));
    let letter =
        letter.ok_or_else(|| format!("{} has no dead letter {}", escape_controls(&connector), id_of(&place)))?;
    session.show(letter, |letter| {
        let [stage, class, message] = ["stage", "class", "message"].map(|member| text(&letter["cause"][member]));
        print::line(format_args!("State:  {}", state_of(letter)));
        print::line(format_args!("Origin: {}", origin_of(letter)));
        print::line(format_args!("Time:   {}", print::time(&letter["timestamp"])));
        print::line(format_args!("Stage:  {stage} ({class})"));
        print::line(format_args!("Cause:  {message}"));
        print::line(format_args!("Key:    {}", text(&letter["key"])));
        print::line(format_args!("Value:  {}", text(&letter["value"])));
        for header in items(&letter["headers"]) {
            print::line(format_args!("Header: {} = {}", text(&header["key"]), text(&header["value"])));
        }
    });
    Ok(ExitCode::SUCCESS)
}

async fn replay(session: &Session, Replay { connector, ids, overwrite_newer }: Replay) -> Result<ExitCode> {
    let body = json!({ "overwrite_newer": overwrite_newer, "letters": (!ids.is_empty()).then_some(ids) });
    let response = session.request(Method::POST, &connector, "dead-letters/replay", body).await;
    let response = response.map_err(|message| message.replace("(overwrite_newer)", "with --overwrite-newer"))?;
    session.show(&response, |response| {
        let [replayed, failed] = ["replayed", "failed_again"].map(|member| &response[member]);
        let rest = if response["finished"] == true { "" } else { " The replay goes on." };
        print::line(format_args!("Replayed {replayed}, of which {failed} failed again.{rest}"));
    });
    Ok(if response["failed_again"] == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn discard(session: &Session, Discard { connector, ids, all, consent }: Discard) -> Result<ExitCode> {
    if all {
        consent.require(&format!("Discard all waiting dead letters of {}?", escape_controls(&connector)))?;
    }
    let body = if all { json!({ "all": true }) } else { json!({ "letters": ids }) };
    session.request(Method::POST, &connector, "dead-letters/discard", body).await?;
    session
        .show(&json!({ "discarded": true }), |_| print::line("Discarded. The records stay in the dead-letter topic."));
    Ok(ExitCode::SUCCESS)
}
