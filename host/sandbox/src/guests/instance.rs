//! The calls that concern a whole connector, which are made on an instance that runs no task.

use ferrule_model::config::{Problem, Settings};
use ferrule_model::plugin::{Description, HandBackPlan, PluginKind, TransactionSupport};

use super::convert::pairs;
use crate::bindings::convert_all;
use crate::bindings::guest::{advice, converter, handover, leftovers, plugin, transactions};
use crate::bindings::host::config;
use crate::fault::{Fault, truncate_message};
use crate::sandbox::{Sandbox, SandboxSpec};

const MAX_PROBLEMS: usize = 1000;
const MAX_DIFFERENCES: usize = 1000;
const MAX_LEFTOVERS: usize = 100_000;
const MAX_LEFTOVER_BYTES: usize = 2000;

/// A new instance of a plugin. To run a task, turn it into the guest of its kind, such as a `SourceGuest`.
///
/// Dropping it kills the guest, even in the middle of a call.
pub struct Instance {
    pub(super) sandbox: Sandbox,
}

/// Something on a server that outlasts its connector, such as a replication slot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leftover {
    pub kind: String,
    pub name: String,
    pub server: String,
}

ferrule_model::mirror!(struct Leftover, leftovers::Leftover { kind name server });

impl From<plugin::Description> for Description {
    fn from(plugin::Description { class, kind, version, keys }: plugin::Description) -> Self {
        let kind = match kind {
            plugin::PluginKind::Source => PluginKind::Source,
            plugin::PluginKind::Sink => PluginKind::Sink,
            plugin::PluginKind::Transform => PluginKind::Transform,
        };
        Self { class, kind, version, keys: convert_all(keys), uses_registry: false }
    }
}

impl From<converter::ConverterDescription> for Description {
    fn from(description: converter::ConverterDescription) -> Self {
        let converter::ConverterDescription { class, version, keys, uses_registry } = description;
        Self { class, kind: PluginKind::Converter, version, keys: convert_all(keys), uses_registry }
    }
}

fn receive_problems(mut problems: Vec<config::Problem>) -> Vec<Problem> {
    problems.truncate(MAX_PROBLEMS);
    for problem in &mut problems {
        truncate_message(&mut problem.key);
        truncate_message(&mut problem.message);
    }
    convert_all(problems)
}

impl Instance {
    pub(crate) async fn new(spec: SandboxSpec) -> Result<Self, Fault> {
        Ok(Self { sandbox: Sandbox::new(spec).await? })
    }

    pub(crate) async fn describe(&mut self) -> Result<Vec<Description>, Fault> {
        let exports: plugin::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, .. } = &mut self.sandbox;
        let described = caller.call("describe", exports.call_describe(store)).await?;
        let mut descriptions: Vec<Description> = convert_all(described);
        if let Some(exports) = self.sandbox.optional_exports::<converter::Guest>()? {
            let Sandbox { store, caller, .. } = &mut self.sandbox;
            let described = caller.call("describe", exports.call_describe(store)).await?;
            descriptions.extend(described.into_iter().map(Description::from));
        }
        Ok(descriptions)
    }

    pub async fn validate(&mut self, config: &Settings) -> Result<Vec<Problem>, Fault> {
        let exports: plugin::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        Ok(receive_problems(caller.call("validate", exports.call_validate(store, &spec.class, &pairs(config))).await?))
    }

    pub async fn warnings(&mut self, config: &Settings) -> Result<Vec<Problem>, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<advice::Guest>()? else { return Ok(Vec::new()) };
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        Ok(receive_problems(caller.call("warnings", exports.call_warnings(store, &spec.class, &pairs(config))).await?))
    }

    pub async fn task_configs(&mut self, config: &Settings, max_tasks: u32) -> Result<Vec<Settings>, Fault> {
        let exports: plugin::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        let config = pairs(config);
        let call = exports.call_task_configs(store, &spec.class, &config, max_tasks);
        Ok(caller.try_call("task-configs", call).await?.into_iter().map(Settings::from_iter).collect())
    }

    /// A component that does not export `transactions` supports neither exactly-once nor its own boundaries.
    pub async fn transaction_support(&mut self, config: &Settings) -> Result<TransactionSupport, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<transactions::Guest>()? else {
            return Ok(TransactionSupport::default());
        };
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        Ok(caller.try_call("supported", exports.call_supported(store, &spec.class, &pairs(config))).await?.into())
    }

    /// Asks what consumers may see change when the plugin takes over from this version of the Java class.
    pub async fn differences(&mut self, config: &Settings, version: Option<&str>) -> Result<Vec<String>, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<handover::Guest>()? else { return Ok(Vec::new()) };
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        let config = pairs(config);
        let call = exports.call_differences(store, &spec.class, &config, version);
        let mut differences = caller.try_call("differences", call).await?;
        differences.truncate(MAX_DIFFERENCES);
        differences.iter_mut().for_each(truncate_message);
        Ok(differences)
    }

    /// Asks what the Java class needs in order to continue from the stored offsets.
    pub async fn hand_back(&mut self, config: &Settings) -> Result<HandBackPlan, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<handover::Guest>()? else {
            return Ok(HandBackPlan::default());
        };
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        Ok(caller.try_call("hand-back", exports.call_hand_back(store, &spec.class, &pairs(config))).await?.into())
    }

    pub async fn find_leftovers(&mut self, config: &Settings) -> Result<Vec<Leftover>, Fault> {
        let Some(exports) = self.sandbox.optional_exports::<leftovers::Guest>()? else { return Ok(Vec::new()) };
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        let found = caller.try_call("find", exports.call_find(store, &spec.class, &pairs(config))).await?;
        let found: Vec<Leftover> = convert_all(found);
        let is_too_long =
            |Leftover { kind, name, server }: &Leftover| kind.len() + name.len() + server.len() > MAX_LEFTOVER_BYTES;
        if found.len() > MAX_LEFTOVERS || found.iter().any(is_too_long) {
            let limits = format!("it may name at most {MAX_LEFTOVERS} leftovers, of {MAX_LEFTOVER_BYTES} bytes each");
            return Err(Fault::Breach(limits));
        }
        Ok(found)
    }

    pub async fn remove_leftovers(&mut self, config: &Settings, chosen: &[Leftover]) -> Result<(), Fault> {
        let exports: leftovers::Guest = self.sandbox.exports()?;
        let Sandbox { store, caller, spec, .. } = &mut self.sandbox;
        let chosen = convert_all(chosen.iter().cloned());
        caller.try_call("remove", exports.call_remove(store, &spec.class, &pairs(config), &chosen)).await
    }
}
