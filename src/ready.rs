//! `ferrule ready`: the health check of a container, which has no curl.

use std::time::Duration;

use ferrule_config::Environment;
use ferrule_credentials::tls::Verification;
use ferrule_credentials::{Certificates, http};

use crate::command::Result;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The worker's listener. By default it is the first that this environment gives a worker.
    url: Option<String>,
}

pub async fn run(Arguments { url }: Arguments) -> Result<()> {
    let url = url.map_or_else(|| Environment::of_process().local_url(), Ok)?;
    // The request carries nothing, and a certificate seldom has the name of loopback.
    let tls = Certificates::default().client_config(Verification::Nothing)?;
    let client = http::client(tls).timeout(TIMEOUT).build().map_err(http::root_cause)?;
    let answer = client.get(format!("{}/ferrule/v1/ready", url.trim_end_matches('/'))).send().await;
    match answer.map_err(|error| format!("{url} cannot be reached: {}", http::root_cause(error)))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("the worker is not ready: it answers {status}")),
    }
}
