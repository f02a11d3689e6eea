//! `topic.creation.*`: how a source's missing topics are made.

use ferrule_model::config::{Problem, Settings, split_list, trim, with_prefix};
use ferrule_topics::{NewTopic, Subscription, whole_name_regex};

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

impl Group {
    /// Only the two numbers are inherited.
    fn new(alias: &str, config: &Settings, inherited: Option<&NewTopic>) -> Result<Self, Problem> {
        let prefix = format!("{PREFIX}{alias}.");
        let mut settings = with_prefix(config, &prefix);
        let mut number = |name: &str, inherited: Option<i32>, max: i32| {
            let key = format!("{prefix}{name}");
            let Some(text) = settings.remove(name) else {
                return inherited.ok_or_else(|| {
                    Problem::new(&key, format!("Missing required configuration \"{key}\" which has no default value."))
                });
            };
            let number = trim(&text).parse().ok().filter(|number| *number == -1 || (1..=max).contains(number));
            number
                .ok_or_else(|| Problem::invalid(&key, &text, format!("Use 1 to {max}, or -1 for the broker's default")))
        };
        let partitions = number("partitions", inherited.map(|topic| topic.partitions), 100_000)?;
        let replicas = number("replication.factor", inherited.map(|topic| topic.replicas), i16::MAX.into())?;
        let mut patterns = |name: &str| {
            let list = settings.remove(name).unwrap_or_default();
            let invalid = |why| Problem::invalid(&format!("{prefix}{name}"), &list, format!("Invalid regex: {why}"));
            split_list(&list)
                .map(|one| whole_name_regex(one).map(Subscription::Pattern).map_err(invalid))
                .collect::<Result<_, _>>()
        };
        let (include, exclude) = (patterns("include")?, patterns("exclude")?);
        settings.values_mut().for_each(|value| *value = trim(value).into());
        Ok(Self {
            include,
            exclude,
            topic: NewTopic { name: String::new(), partitions, replicas, cap_replicas: false, settings },
        })
    }
}

impl TopicRules {
    /// `None` leaves topics to the broker.
    pub fn new(config: &Settings) -> Result<Option<Self>, Problem> {
        let key = format!("{PREFIX}groups");
        let aliases: Vec<_> =
            split_list(config.get(&key).map_or("", String::as_str)).filter(|alias| *alias != DEFAULT).collect();
        // `topic.creation.enable` is the worker's key, but is often found in connectors too.
        let is_rule = |name: &String| name.strip_prefix(PREFIX).is_some_and(|rest| rest.contains('.'));
        if aliases.len() > MAX_GROUPS {
            return Err(Problem::new(key, format!("There may be {MAX_GROUPS} groups")));
        } else if aliases.is_empty() && !config.keys().any(is_rule) {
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
