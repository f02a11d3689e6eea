//! What the commands that operate a worker share: their options, and their connection.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::Value;

use super::print;
use crate::command::{self, Result};
use crate::remote::{Address, RestClient, escaped};

/// The exit code when the worker does not answer.
const UNREACHABLE: u8 = 4;

/// A command's own arguments, and those that all share.
#[derive(clap::Args)]
pub struct WithSession<T: clap::Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    address: Address,
    /// Prints JSON.
    #[arg(long)]
    json: bool,
}

pub struct Session {
    pub worker: RestClient,
    pub json: bool,
}

impl<T: clap::Args> WithSession<T> {
    pub fn run(self, command: impl AsyncFnOnce(&Session, T) -> Result<ExitCode>) -> ExitCode {
        command::block_on(async {
            match self.address.connect().await {
                Ok(worker) if worker.is_ferrule => command(&Session { worker, json: self.json }, self.own).await,
                Ok(other) => Err(format!("{other} is Kafka Connect, and not Ferrule. Check --url")),
                Err(reason) => {
                    eprintln!("error: {reason}");
                    Ok(UNREACHABLE.into())
                }
            }
        })
    }
}

impl Session {
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.worker.request(Method::GET, path, Value::Null).await
    }

    /// Sends a request to one of Ferrule's own routes about a connector.
    pub async fn request(&self, method: Method, connector: &str, route: &str, body: Value) -> Result<Value> {
        self.worker.request(method, &format!("/ferrule/v1/connectors/{}/{route}", escaped(connector)), body).await
    }

    /// Prints a response as JSON if `--json` was given, and otherwise with `print_text`.
    pub fn show(&self, response: &Value, print_text: impl FnOnce(&Value)) {
        if self.json { print::json(response) } else { print_text(response) }
    }
}
