//! Checks what a Kafka client would reach against a plugin's grants.

use std::sync::Arc;

use ferrule_model::config::{split_list, trim};
use ferrule_topics::Client;

use super::addresses;
use super::io::{IoError, IoErrorKind, IoResult, blocking};
use crate::grants::{Access, Grants, HostPattern};

const KEY_STORES: [&str; 2] = ["ssl.truststore.location", "ssl.keystore.location"];

/// Opens no file and makes no connection.
pub async fn check_settings(grants: &Arc<Grants>, client: &Client) -> IoResult<()> {
    let setting = |key: &str| client.settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty());
    let brokers = setting("bootstrap.servers").ok_or_else(|| IoError::other("bootstrap.servers must be set"))?;
    let login = client.login_reach();

    let mut files = login.files;
    files.extend(KEY_STORES.into_iter().filter_map(setting).map(String::from));
    let granted = grants.clone();
    let check_file = move |file: &String| granted.check_path(file, Access::Read).map(drop).map_err(IoError::denied);
    blocking(move || files.iter().try_for_each(check_file)).await?;

    for server in hosts(split_list(brokers).chain(login.servers.iter().map(String::as_str)))? {
        let (host, port) = server.host_and_port();
        check_server(grants, host, port).await?;
    }
    if !login.uses_machine_identity {
        return Ok(());
    }
    if setting("sasl.mechanism").is_none_or(|mechanism| mechanism == "GSSAPI") {
        return Err(IoError::denied("a plugin may not use the machine's Kerberos tickets. Give the login a keytab"));
    }
    for broker in hosts(split_list(brokers))? {
        let (host, port) = broker.host_and_port();
        grants.check_aws_identity(host, port).map_err(IoError::denied)?;
    }
    Ok(())
}

/// A cluster names its other brokers, and the client would connect to them unasked.
pub async fn check_brokers(grants: &Grants, brokers: &[(String, u16)]) -> IoResult<()> {
    for (host, port) in brokers {
        let advertised = |error: IoError| IoError::denied(format!("Kafka advertises a broker, and {}", error.message));
        check_server(grants, host, *port).await.map_err(advertised)?;
    }
    Ok(())
}

/// A name that does not resolve is no reason to refuse, since the cluster may have other brokers.
async fn check_server(grants: &Grants, host: &str, port: u16) -> IoResult<()> {
    match addresses::resolve(grants, host, port).await {
        Err(error) if error.kind == IoErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}

fn hosts<'a>(servers: impl Iterator<Item = &'a str>) -> IoResult<Vec<HostPattern>> {
    let hosts = servers.map(HostPattern::of_server).collect::<Result<Vec<_>, _>>();
    Ok(hosts.map_err(IoError::other)?.concat())
}
