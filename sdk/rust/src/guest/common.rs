//! The exports that every kind of plugin has.

use ferrule_model::config::Problem;

use super::convert::{Pairs, WitResult, convert_all};
use super::registry::{Component, Kind, Plugins, unknown_class};
use crate::bindings::exports::{advice, handover, leftovers, plugin};
use crate::bindings::imports::config;
use crate::{Leftover, Result};

ferrule_model::mirror!(struct Leftover, leftovers::Leftover { kind name server });

impl<P: Plugins> plugin::Guest for Component<P> {
    fn describe() -> Vec<plugin::Description> {
        let descriptions = P::ENTRIES.iter().filter_map(|entry| {
            let kind = match entry.kind {
                Kind::Source { .. } => plugin::PluginKind::Source,
                Kind::Sink { .. } => plugin::PluginKind::Sink,
                Kind::Transform { .. } => plugin::PluginKind::Transform,
                Kind::Converter { .. } => return None,
            };
            let keys = convert_all((entry.keys)());
            Some(plugin::Description { class: entry.class.into(), kind, version: entry.version.into(), keys })
        });
        descriptions.collect()
    }

    fn validate(class: String, config: Pairs) -> Vec<config::Problem> {
        let problems: Result<_> = Self::entry(&class).and_then(|entry| Ok((entry.validate)(&entry.config(config)?)));
        convert_all(problems.unwrap_or_else(|error| vec![Problem::new("connector.class", error.message)]))
    }

    fn task_configs(class: String, config: Pairs, max_tasks: u32) -> WitResult<Vec<Pairs>> {
        let (Kind::Source { task_configs, .. } | Kind::Sink { task_configs, .. }) = Self::entry(&class)?.kind else {
            return Err(unknown_class(&class).into());
        };
        Ok(task_configs(config.into_iter().collect(), max_tasks)?.into_iter().map(Vec::from_iter).collect())
    }
}

impl<P: Plugins> advice::Guest for Component<P> {
    fn warnings(class: String, config: Pairs) -> Vec<config::Problem> {
        let warnings: Result<_> = Self::entry(&class).and_then(|entry| Ok((entry.warnings)(&entry.config(config)?)));
        convert_all(warnings.unwrap_or_default())
    }
}

impl<P: Plugins> handover::Guest for Component<P> {
    fn differences(class: String, config: Pairs, version: Option<String>) -> WitResult<Vec<String>> {
        let entry = Self::entry(&class)?;
        Ok((entry.differences)(&entry.config(config)?, version.as_deref())?)
    }

    fn hand_back(class: String, config: Pairs) -> WitResult<handover::HandBackPlan> {
        let entry = Self::entry(&class)?;
        Ok((entry.hand_back)(&entry.config(config)?)?.into())
    }
}

impl<P: Plugins> leftovers::Guest for Component<P> {
    fn find(class: String, config: Pairs) -> WitResult<Vec<leftovers::Leftover>> {
        let entry = Self::entry(&class)?;
        Ok(convert_all((entry.leftovers)(&entry.config(config)?)?))
    }

    fn remove(class: String, config: Pairs, leftovers: Vec<leftovers::Leftover>) -> WitResult<()> {
        let entry = Self::entry(&class)?;
        let leftovers: Vec<Leftover> = convert_all(leftovers);
        Ok((entry.remove_leftovers)(&entry.config(config)?, &leftovers)?)
    }
}
