//! What each worker says of itself, and what the leader gives it to run.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_model::config::{Settings, split_list, trim};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Version, VersionRange};
use serde::{Deserialize, Serialize};

use crate::config::keys::{CLASS, PLUGIN_VERSION};
use crate::config::transforms::find_transform;
use crate::plugins::resolve_alias;

/// A connector, which generates task configs, or one of its tasks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Unit {
    pub connector: String,
    pub task: Option<usize>,
    /// Of a task's set.
    pub version: i64,
}

impl Unit {
    /// It sorts before the connector's tasks.
    pub fn connector(name: &str) -> Self {
        Self { connector: name.into(), task: None, version: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub worker_id: String,
    pub units: BTreeSet<Unit>,
    /// Taken away, but perhaps still running.
    pub releasing: BTreeSet<Unit>,
}

impl Assignment {
    pub fn held(&self) -> impl Iterator<Item = &Unit> {
        self.units.iter().chain(&self.releasing)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub worker_id: String,
    pub url: String,
    /// Requests to this worker are signed with it.
    pub key: String,
    pub plugins: Vec<Offered>,
    /// The offset of an assignment that the worker has followed: it runs nothing that is not in it.
    pub followed: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Offered {
    pub class: String,
    pub kind: String,
    pub version: String,
}

impl Profile {
    fn find(&self, name: &str, range: Option<&String>, is_transform: bool) -> Option<&Offered> {
        let plugins =
            self.plugins.iter().filter(|plugin| (plugin.kind == PluginKind::Transform.name()) == is_transform);
        let suffix = if is_transform { "Transformation" } else { "Connector" };
        let class = resolve_alias(trim(name), plugins.clone().map(|plugin| (plugin.class.as_str(), suffix)))?;
        let range: VersionRange = range.map_or("", String::as_str).parse().ok()?;
        plugins.into_iter().find(|plugin| plugin.class == class && range.contains(&Version::new(&plugin.version)))
    }

    pub fn kind_of(&self, class: &str) -> Option<PluginKind> {
        let plugin = self.find(class, None, false)?;
        [PluginKind::Source, PluginKind::Sink].into_iter().find(|kind| kind.name() == plugin.kind)
    }

    pub fn offers(&self, class: &str) -> bool {
        [false, true].into_iter().any(|is_transform| self.find(class, None, is_transform).is_some())
    }

    /// Whether it has the connector's plugin and its transforms'. What a placeholder hides is taken to be there.
    pub fn can_run(&self, config: &Settings) -> bool {
        let has = |class: &String, range: Option<&String>, is_transform| {
            range.into_iter().chain([class]).any(|text| text.contains("${"))
                || self.find(class, range, is_transform).is_some()
        };
        let has_transform = |alias| {
            let [class, range] = ["type", "plugin.version"].map(|key| config.get(&format!("transforms.{alias}.{key}")));
            class.is_none_or(|class| find_transform(class).is_some() || has(class, range, true))
        };
        config.get(CLASS).is_none_or(|class| has(class, config.get(PLUGIN_VERSION), false))
            && split_list(config.get("transforms").map_or("", String::as_str)).all(has_transform)
    }
}

/// By member: one stay of one worker in the group.
#[derive(Default)]
pub struct Control {
    pub profiles: BTreeMap<String, Profile>,
    /// Each with its offset.
    pub assignments: BTreeMap<String, (i64, Assignment)>,
    /// The units of all assignments, those being released too, with their members.
    holders: BTreeSet<(Unit, String)>,
}

impl Control {
    pub fn assign(&mut self, member: String, assignment: Option<Assignment>, offset: i64) {
        for unit in self.assignments.remove(&member).iter().flat_map(|(_, old)| old.held()) {
            self.holders.remove(&(unit.clone(), member.clone()));
        }
        if let Some(assignment) = assignment {
            self.holders.extend(assignment.held().map(|unit| (unit.clone(), member.clone())));
            self.assignments.insert(member, (offset, assignment));
        }
    }

    pub fn holders_of<'a>(&'a self, connector: &'a str) -> impl Iterator<Item = &'a (Unit, String)> {
        self.holders
            .range((Unit::connector(connector), String::new())..)
            .take_while(move |(unit, _)| unit.connector == connector)
    }

    pub fn holder(&self, connector: &str, task: Option<usize>) -> Option<&(Unit, String)> {
        let first =
            self.holders.range((Unit { connector: connector.into(), task, version: 0 }, String::new())..).next();
        first.filter(|(unit, _)| unit.connector == connector && unit.task == task)
    }

    pub fn holds_tasks_of(&self, connector: &str) -> bool {
        self.holders_of(connector).any(|(unit, _)| unit.task.is_some())
    }

    pub fn kind_of(&self, connector: &ferrule_store::StoredConnector) -> Option<PluginKind> {
        let class = connector.config.get(CLASS)?;
        self.profiles.values().find_map(|profile| profile.kind_of(class))
    }
}
