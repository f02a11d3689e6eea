//! Config definitions, and the checks and messages of Kafka's `ConfigDef`.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::Error;

/// Keys and values as they were written.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    Boolean,
    String,
    Int,
    Short,
    Long,
    Double,
    List,
    Class,
    Password,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Importance {
    High,
    Medium,
    Low,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    None,
    Short,
    Medium,
    Long,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    Anything,
    NonEmpty,
    /// Both bounds are included.
    Range((i64, i64)),
    OneOf(Vec<String>),
    OneOfIgnoringCase(Vec<String>),
}

/// What a plugin may reach because the operator set this key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Nothing,
    /// The value is a host name. The string names the key that holds the port.
    Host(String),
    /// The value is a URL. The list gives the default port of each scheme other than `http` and `https`.
    Url(Vec<(String, u16)>),
    ReadPath,
    WritePath,
}

impl Grant {
    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::Host(_) => Some("host"),
            Self::Url(_) => Some("url"),
            Self::ReadPath => Some("read"),
            Self::WritePath => Some("write"),
        }
    }
}

/// Something wrong with the value of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: String,
    pub message: String,
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::bad_config(problem.message)
    }
}

impl Problem {
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into() }
    }

    /// Words the problem as Connect does for a value that it does not accept.
    pub fn invalid(key: &str, value: &str, reason: impl std::fmt::Display) -> Self {
        Self::new(key, format!("Invalid value {value} for configuration {key}: {reason}"))
    }
}

/// One key of a config definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub key_type: KeyType,
    pub required: bool,
    pub default_value: Option<String>,
    pub rule: Rule,
    pub grant: Grant,
    pub importance: Importance,
    pub documentation: String,
    pub group: Option<String>,
    pub order_in_group: i32,
    pub width: Width,
    pub display_name: String,
    pub dependents: Vec<String>,
}

/// A key's value in its normal form, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    pub value: Option<String>,
    pub errors: Vec<String>,
}

impl Key {
    /// An optional key with no default.
    pub fn new(name: &str, key_type: KeyType, documentation: &str) -> Self {
        Self {
            name: name.into(),
            key_type,
            required: false,
            default_value: None,
            rule: Rule::Anything,
            grant: Grant::Nothing,
            importance: Importance::Medium,
            documentation: documentation.into(),
            group: None,
            order_in_group: -1,
            width: Width::None,
            display_name: name.into(),
            dependents: Vec::new(),
        }
    }

    pub fn required(self) -> Self {
        Self { required: true, importance: Importance::High, ..self }
    }

    pub fn default(self, value: impl ToString) -> Self {
        Self { default_value: Some(value.to_string()), ..self }
    }

    pub fn non_empty(self) -> Self {
        Self { rule: Rule::NonEmpty, ..self }
    }

    pub fn at_least(self, min: i64) -> Self {
        self.between(min, i64::MAX)
    }

    pub fn between(self, min: i64, max: i64) -> Self {
        Self { rule: Rule::Range((min, max)), ..self }
    }

    pub fn one_of(self, choices: &[&str]) -> Self {
        Self { rule: Rule::OneOf(choices.iter().map(ToString::to_string).collect()), ..self }
    }

    pub fn one_of_ignoring_case(self, choices: &[&str]) -> Self {
        Self { rule: Rule::OneOfIgnoringCase(choices.iter().map(ToString::to_string).collect()), ..self }
    }

    pub fn grants(self, grant: Grant) -> Self {
        Self { grant, ..self }
    }

    pub fn importance(self, importance: Importance) -> Self {
        Self { importance, ..self }
    }

    /// Says where and how a form shows the key.
    pub fn shown(self, group: &str, order_in_group: i32, width: Width, display_name: &str) -> Self {
        Self { group: Some(group.into()), order_in_group, width, display_name: display_name.into(), ..self }
    }

    pub fn check(&self, written: Option<&str>) -> Checked {
        if written.is_none() && self.required {
            let missing = format!("Missing required configuration \"{}\" which has no default value.", self.name);
            return Checked { value: None, errors: vec![missing] };
        }
        let Some(text) = written.or(self.default_value.as_deref()) else { return Checked::default() };
        let invalid = |value: &str, reason: &str| {
            let value = if self.key_type == KeyType::Password { HIDDEN } else { value };
            Problem::invalid(&self.name, value, reason).message
        };
        match self.normalise(trim(text)) {
            Ok(value) => {
                let errors = self.rule_violation(&value).map(|reason| invalid(&value, &reason)).into_iter().collect();
                Checked { value: Some(value), errors }
            }
            Err(reason) => {
                let mut errors = vec![invalid(text, &reason)];
                // Connect goes on to check the null that it is left with.
                if matches!(self.rule, Rule::Range(_)) {
                    errors.push(invalid("null", "Value must be non-null"));
                }
                Checked { value: None, errors }
            }
        }
    }

    fn normalise(&self, text: &str) -> Result<String, String> {
        fn number<T: FromStr + ToString>(text: &str, name: &str) -> Result<String, String> {
            text.parse::<T>().map(|number| number.to_string()).map_err(|_| format!("Not a number of type {name}"))
        }
        match self.key_type {
            KeyType::String | KeyType::Class | KeyType::Password => Ok(text.into()),
            KeyType::List => Ok(split_list(text).collect::<Vec<_>>().join(",")),
            KeyType::Short => number::<i16>(text, "SHORT"),
            KeyType::Int => number::<i32>(text, "INT"),
            KeyType::Long => number::<i64>(text, "LONG"),
            KeyType::Double => {
                let mut written_form = Vec::new();
                let number = text.parse::<f64>().map_err(|_| "Not a number of type DOUBLE")?;
                crate::text::write_float(number, &mut written_form);
                Ok(String::from_utf8_lossy(&written_form).into())
            }
            KeyType::Boolean => Some(text.to_ascii_lowercase())
                .filter(|text| text == "true" || text == "false")
                .ok_or_else(|| "Expected value to be either true or false".into()),
        }
    }

    fn rule_violation(&self, value: &str) -> Option<String> {
        let compare = |bound: i64| match value.parse::<i64>() {
            Ok(number) => Some(number.cmp(&bound)),
            Err(_) => value.parse::<f64>().ok()?.partial_cmp(&(bound as f64)),
        };
        match &self.rule {
            Rule::NonEmpty if value.is_empty() => Some("String must be non-empty".into()),
            Rule::Range((min, _)) if compare(*min).is_none_or(|order| order.is_lt()) => {
                Some(format!("Value must be at least {min}"))
            }
            Rule::Range((_, max)) if compare(*max).is_some_and(|order| order.is_gt()) => {
                Some(format!("Value must be no more than {max}"))
            }
            Rule::OneOf(choices) if !choices.iter().any(|choice| choice == value) => {
                Some(format!("String must be one of: {}", choices.join(", ")))
            }
            Rule::OneOfIgnoringCase(choices) if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)) => {
                Some(format!("String must be one of (case insensitive): {}", choices.join(", ").to_uppercase()))
            }
            _ => None,
        }
    }
}

/// What is shown in place of a password.
pub const HIDDEN: &str = "[hidden]";

/// Java's `trim`, which drops control characters as well as spaces.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ')
}

/// Splits a list at its commas. An empty text is an empty list.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    Some(trim(text)).filter(|text| !text.is_empty()).into_iter().flat_map(|text| text.split(',').map(trim))
}

/// Returns the settings whose keys start with `prefix`, with the prefix removed.
pub fn with_prefix<'a>(settings: impl IntoIterator<Item = (&'a String, &'a String)>, prefix: &str) -> Settings {
    settings.into_iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone()))).collect()
}

/// Settings that were checked against a config definition, with its defaults filled in.
#[derive(Clone, Default)]
pub struct Config {
    values: Settings,
}

impl Config {
    pub fn new(keys: &[Key], mut values: Settings) -> Result<Self, Error> {
        for key in keys {
            let Checked { value, errors } = key.check(values.get(&key.name).map(String::as_str));
            if let Some(error) = errors.first() {
                return Err(Error::bad_config(error));
            }
            if let Some(value) = value {
                values.insert(key.name.clone(), value);
            }
        }
        Ok(Self { values })
    }

    /// Returns `None` if the key is unset and has no default.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// Parses a number, boolean or string that must be set or have a default.
    pub fn get<T: FromStr>(&self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| Error::bad_config(format!("'{key}' must be set")))
    }

    pub fn optional<T: FromStr>(&self, key: &str) -> Result<Option<T>, Error> {
        let wrong = |_| Error::bad_config(format!("'{key}' must be of type {}", std::any::type_name::<T>()));
        self.text(key).map(|text| text.parse().map_err(wrong)).transpose()
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        split_list(self.text(key).unwrap_or_default()).map(Into::into).collect()
    }

    /// Returns every setting, including those that the definition does not have.
    pub fn settings(&self) -> &Settings {
        &self.values
    }
}
