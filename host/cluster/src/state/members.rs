//! What each member says about itself, and what the leader has assigned to it.
//!
//! A worker is a new member, with a new name, each time that it joins the group.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_config::built_in::{find_converter, find_transform, resolve_alias};
use ferrule_config::class_names;
use ferrule_config::keys::{CLASS, PLUGIN_VERSION, connector_class};
use ferrule_control::WorkerPlugin;
use ferrule_model::config::{Settings, split_list, trim, with_prefix};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Version, VersionRange};
use ferrule_store::StoredConnector;
use serde::{Deserialize, Serialize};

/// What is assigned: a connector, which generates task configs, or one of its tasks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Unit {
    pub connector: String,
    pub task: Option<usize>,
    /// The version of the task's set. It is 0 for a connector.
    pub version: i64,
}

impl Unit {
    /// A connector's unit sorts before those of its tasks.
    pub fn connector(name: &str) -> Self {
        Self { connector: name.into(), task: None, version: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub worker_id: String,
    pub units: BTreeSet<Unit>,
    /// The leader has taken these away, but they may still be running.
    #[serde(rename = "releasing")]
    pub revoked: BTreeSet<Unit>,
}

impl Assignment {
    /// Lists all that the member may be running.
    pub fn owned(&self) -> impl Iterator<Item = &Unit> {
        self.units.iter().chain(&self.revoked)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInfo {
    pub worker_id: String,
    pub url: String,
    /// Requests to this worker are signed with this key.
    pub key: String,
    pub plugins: Vec<WorkerPlugin>,
    /// The offset of an assignment that the worker has applied: it runs nothing that is not in that assignment.
    #[serde(rename = "followed")]
    pub applied_offset: i64,
}

const CONNECTORS: &[PluginKind] = &[PluginKind::Source, PluginKind::Sink];
const TRANSFORMS: &[PluginKind] = &[PluginKind::Transform];
const CONVERTERS: &[PluginKind] = &[PluginKind::Converter];

impl MemberInfo {
    fn find(&self, kinds: &[PluginKind], name: &str, range: Option<&String>) -> Option<&WorkerPlugin> {
        let suffix = kinds[0].class_suffix();
        let mut plugins = self.plugins.iter().filter(|plugin| kinds.iter().any(|kind| kind.name() == plugin.kind));
        let class = resolve_alias(trim(name), plugins.clone().map(|plugin| (plugin.class.as_str(), suffix)))?;
        let range: VersionRange = range.map_or("", String::as_str).parse().ok()?;
        plugins.find(|plugin| plugin.class == class && range.contains(&Version::new(&plugin.version)))
    }

    fn kind_of(&self, class: &str) -> Option<PluginKind> {
        // The classes that share a short name are of one kind, so any of them will do.
        let plugin = self.find(CONNECTORS, class, None);
        let plugin = plugin.or_else(|| self.find(CONNECTORS, class_names::intended(trim(class), |_| true), None))?;
        CONNECTORS.iter().copied().find(|kind| kind.name() == plugin.kind)
    }

    pub fn has_plugin(&self, class: &str) -> bool {
        [CONNECTORS, TRANSFORMS, CONVERTERS].into_iter().any(|kinds| self.find(kinds, class, None).is_some())
    }

    /// Whether the worker has the plugins of the connector, its transforms and its converters. It is assumed to have
    /// one that a placeholder names.
    pub fn can_run(&self, config: &Settings) -> bool {
        let has = |kinds, class: &str, range: Option<&String>| {
            let has_placeholder = class.contains("${") || range.is_some_and(|range| range.contains("${"));
            has_placeholder || self.find(kinds, class, range).is_some()
        };
        let has_transform = |alias| {
            let options = with_prefix(config, &format!("transforms.{alias}."));
            let Some(class) = options.get("type") else { return true };
            find_transform(class, &options).is_some() || has(TRANSFORMS, class, options.get("plugin.version"))
        };
        let has_converter = |key: &str| {
            let Some(class) = config.get(key) else { return true };
            let is_built_in = find_converter(class_names::intended(trim(class), |_| false), None).is_some();
            is_built_in || has(CONVERTERS, class, config.get(&format!("{key}.plugin.version")))
        };
        connector_class(config).is_none_or(|class| has(CONNECTORS, class, config.get(PLUGIN_VERSION)))
            && split_list(config.get("transforms").map_or("", String::as_str)).all(has_transform)
            && ["key.converter", "value.converter"].into_iter().all(has_converter)
    }
}

/// The maps' keys are the members' names.
#[derive(Default)]
pub struct Members {
    pub info: BTreeMap<String, MemberInfo>,
    /// Each assignment has the offset of its record.
    pub assignments: BTreeMap<String, (i64, Assignment)>,
    /// This indexes the units of all assignments, revoked ones included, with their members.
    owners: BTreeSet<(Unit, String)>,
}

impl Members {
    pub fn assign(&mut self, member: String, assignment: Option<Assignment>, offset: i64) {
        if let Some((_, old)) = self.assignments.remove(&member) {
            for unit in old.owned() {
                self.owners.remove(&(unit.clone(), member.clone()));
            }
        }
        if let Some(assignment) = assignment {
            self.owners.extend(assignment.owned().map(|unit| (unit.clone(), member.clone())));
            self.assignments.insert(member, (offset, assignment));
        }
    }

    pub fn assignment(&self, member: &str) -> Option<&Assignment> {
        self.assignments.get(member).map(|(_, assignment)| assignment)
    }

    /// Lists the connector's units that are assigned or revoked, each with its member.
    pub fn owners_of<'a>(&'a self, connector: &'a str) -> impl Iterator<Item = &'a (Unit, String)> {
        let from_first = self.owners.range((Unit::connector(connector), String::new())..);
        from_first.take_while(move |(unit, _)| unit.connector == connector)
    }

    pub fn owner(&self, connector: &str, task: Option<usize>) -> Option<&(Unit, String)> {
        let first = self.owners.range((Unit { connector: connector.into(), task, version: 0 }, String::new())..).next();
        first.filter(|(unit, _)| unit.connector == connector && unit.task == task)
    }

    pub fn may_run_tasks_of(&self, connector: &str) -> bool {
        self.owners_of(connector).any(|(unit, _)| unit.task.is_some())
    }

    pub fn kind_of(&self, connector: &StoredConnector) -> Option<PluginKind> {
        let class = connector.config.get(CLASS)?;
        self.info.values().find_map(|member| member.kind_of(class))
    }
}
