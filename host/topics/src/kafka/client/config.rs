use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::client::Client;
use crate::error::Result;

pub fn client_config(client: &Client) -> Result<ClientConfig> {
    let mut config: ClientConfig = client.native()?.into_iter().collect();
    config.set_log_level(RDKafkaLogLevel::Info);
    Ok(config)
}

/// Configures a consumer that never joins a group.
pub fn groupless_config(client: &Client) -> Result<ClientConfig> {
    let mut config = client_config(client)?;
    // librdkafka wants a group id all the same.
    config.set("group.id", "ferrule-browser").set("allow.auto.create.topics", "false").remove("group.instance.id");
    Ok(config)
}
