//! `ferrule plugin check`: runs a component's plugins against the contract, with no broker.

mod converter;
mod definition;
mod inputs;
mod leftovers;
mod plugin;
mod sink;
mod source;
mod transform;
mod verdict;
mod verification;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_model::config::Settings;
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{OdbcDrivers, Policy};

use crate::plugin::TestedPlugin;
pub use crate::verdict::Verdict;
use crate::verdict::{Outcome, with_check_timeout};

pub struct Finding {
    pub class: String,
    pub check: &'static str,
    pub verdict: Verdict,
}

/// `configs` are connector files, and a transform's or a converter's names it as its `connector.class`. `records` has a JSON array of
/// samples.
pub async fn check(
    file: &Path,
    configs: &[PathBuf],
    records: Option<&Path>,
    odbc_drivers: &Settings,
    mut report: impl FnMut(Finding),
) -> Result<(), String> {
    let policy = Arc::new(Policy { odbc_drivers: OdbcDrivers::new(odbc_drivers)?, ..Policy::default() });
    let scratch = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let plugins = ferrule_deploy::load_file(file, scratch.path()).await?;
    let batch = inputs::sample_batch(records)?;
    let configs = inputs::configs_by_plugin(&plugins, configs)?;
    for (number, (plugin, config)) in plugins.into_iter().zip(configs).enumerate() {
        let mut report = |check, outcome: Outcome| {
            let verdict = outcome.map_or_else(|verdict| verdict, Verdict::Passed);
            report(Finding { class: plugin.class.clone(), check, verdict });
        };
        let keys = plugin.keys().await.map_err(|fault| fault.to_string())?;
        report("definition", definition::check(plugin.kind, keys));
        let config = match config {
            Some(config) => config,
            None => inputs::generated_config(keys, &scratch.path().join(number.to_string()))?,
        };
        let tested = match with_check_timeout(TestedPlugin::new(plugin.clone(), policy.clone(), keys, config)).await {
            Ok(tested) => tested,
            Err(verdict) => {
                report("config", Err(verdict));
                continue;
            }
        };
        if plugin.kind.is_connector() {
            report("warnings", with_check_timeout(tested.gives_warnings()).await);
        }
        let earlier_leftovers = with_check_timeout(leftovers::find(&tested)).await;
        match plugin.kind {
            PluginKind::Source => {
                report("resume", with_check_timeout(source::resumes(&tested)).await);
                report("stop", with_check_timeout(source::stops(&tested)).await);
                if let Some(outcome) = with_check_timeout(verification::reads_rows(&tested)).await.transpose() {
                    report("verification", outcome);
                }
            }
            PluginKind::Sink => {
                report("redelivery", with_check_timeout(sink::survives_redelivery(&tested, &batch)).await);
                report("stop", with_check_timeout(sink::stops(&tested, &batch)).await);
                if let Some(outcome) = with_check_timeout(verification::finds_rows(&tested, &batch)).await.transpose() {
                    report("verification", outcome);
                }
                let imports = plugin.imports().await.map_err(|fault| fault.to_string())?;
                if imports.iter().any(|(name, _)| name.starts_with("ferrule:plugin/subscription")) {
                    report("new topic", with_check_timeout(sink::starts_a_new_topic_afresh(&tested, &batch)).await);
                }
            }
            PluginKind::Transform => {
                report("redelivery", with_check_timeout(transform::survives_redelivery(&tested, &batch)).await);
            }
            PluginKind::Converter => {
                report("round trip", with_check_timeout(converter::reads_what_it_wrote(&tested, &batch)).await);
                report("bad bytes", with_check_timeout(converter::survives_bad_bytes(&tested)).await);
            }
        }
        if plugin.kind.is_connector() {
            let removal = async { leftovers::are_removed(&tested, &earlier_leftovers?).await };
            report("leftovers", with_check_timeout(removal).await);
        }
    }
    Ok(())
}
