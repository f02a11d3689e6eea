//! `topic.creation.*`: how a source's missing topics are created.

use ferrule_model::config::{Problem, Settings, split_list, trim, with_prefix};
use ferrule_topics::{NewTopic, Subscription, whole_name_regex};

use crate::keys;

const PREFIX: &str = "topic.creation.";
const DEFAULT: &str = "default";
const MAX_GROUPS: usize = 200;

pub struct TopicRules {
    groups: Vec<Group>,
    default: NewTopic,
}

struct Group {
    include: Vec<Subscription>,
    exclude: Vec<Subscription>,
    topic: NewTopic,
}

/// Takes a number out of a group's settings. With no `default`, it is required.
fn take_number(
    settings: &mut Settings,
    prefix: &str,
    name: &str,
    default: Option<i32>,
    max: i32,
) -> Result<i32, Problem> {
    let key = format!("{prefix}{name}");
    let Some(text) = settings.remove(name) else {
        let missing = format!("Missing required configuration \"{key}\" which has no default value.");
        return default.ok_or(Problem::new(key, missing));
    };
    match trim(&text).parse() {
        Ok(number) if number == -1 || (1..=max).contains(&number) => Ok(number),
        _ => Err(Problem::invalid(&key, &text, format!("Use 1 to {max}, or -1 for the broker's default"))),
    }
}

fn take_patterns(settings: &mut Settings, prefix: &str, name: &str) -> Result<Vec<Subscription>, Problem> {
    let list = settings.remove(name).unwrap_or_default();
    let invalid = |reason| Problem::invalid(&format!("{prefix}{name}"), &list, format!("Invalid regex: {reason}"));
    split_list(&list).map(|pattern| whole_name_regex(pattern).map(Subscription::Pattern).map_err(invalid)).collect()
}

impl Group {
    /// A group inherits only the numbers of partitions and replicas from the default group.
    fn new(alias: &str, config: &Settings, default: Option<&NewTopic>) -> Result<Self, Problem> {
        let prefix = format!("{PREFIX}{alias}.");
        let mut settings = with_prefix(config, &prefix);
        let default_partitions = default.map(|topic| topic.partitions);
        let default_replicas = default.map(|topic| topic.replicas);
        let partitions = take_number(&mut settings, &prefix, "partitions", default_partitions, 100_000)?;
        let replicas = take_number(&mut settings, &prefix, "replication.factor", default_replicas, i16::MAX.into())?;
        let include = take_patterns(&mut settings, &prefix, "include")?;
        let exclude = take_patterns(&mut settings, &prefix, "exclude")?;
        for value in settings.values_mut() {
            *value = trim(value).into();
        }
        let topic = NewTopic { name: String::new(), partitions, replicas, cap_replicas: false, settings };
        Ok(Self { include, exclude, topic })
    }
}

impl TopicRules {
    /// Returns `None` if the config has no rules, which leaves creating topics to the broker.
    pub fn new(config: &Settings) -> Result<Option<Self>, Problem> {
        let key = format!("{PREFIX}groups");
        let aliases = Vec::from_iter(keys::list(config, &key).filter(|alias| *alias != DEFAULT));
        if aliases.len() > MAX_GROUPS {
            return Err(Problem::new(key, format!("There may be {MAX_GROUPS} groups")));
        }
        // `topic.creation.enable` is the worker's key, but is often found in connectors too.
        let is_rule = |name: &String| name.strip_prefix(PREFIX).is_some_and(|rest| rest.contains('.'));
        if aliases.is_empty() && !config.keys().any(is_rule) {
            return Ok(None);
        }
        let default = Group::new(DEFAULT, config, None)?.topic;
        let groups =
            aliases.into_iter().map(|alias| Group::new(alias, config, Some(&default))).collect::<Result<_, _>>()?;
        Ok(Some(Self { groups, default }))
    }

    pub fn topic(&self, name: &str) -> NewTopic {
        let any = |patterns: &[Subscription]| patterns.iter().any(|pattern| pattern.matches(name));
        let group = self.groups.iter().find(|group| any(&group.include) && !any(&group.exclude));
        NewTopic { name: name.into(), ..group.map_or(&self.default, |group| &group.topic).clone() }
    }
}
