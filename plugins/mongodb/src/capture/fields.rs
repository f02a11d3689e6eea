//! Leaves out and renames fields, in whole documents and in the dotted paths of an update.

use ferrule_lib_bson::Document;
use ferrule_lib_capture_driver::Patterns;
use ferrule_lib_common::settings::text;
use ferrule_sdk::prelude::*;

const EXCLUDE: &str = "field.exclude.list";
const RENAMES: &str = "field.renames";

#[derive(Clone)]
struct Rule {
    namespace: Patterns,
    path: Vec<String>,
    /// Without one, the field is left out.
    new_name: Option<String>,
}

#[derive(Clone)]
pub struct FieldRules(Vec<Rule>);

/// How a dotted path relates to a rule's path. The indices of arrays count for nothing.
enum Relation {
    Unrelated,
    /// The part with this index is the rule's field.
    Through(usize),
    /// The path leads to a value that may hold the field, after this many of the rule's parts.
    Above(usize),
}

impl FieldRules {
    pub fn keys() -> Vec<Key> {
        vec![
            text(
                EXCLUDE,
                "The fields not to send, as DATABASE.COLLECTION.FIELD.FIELD. The first two parts may have *.",
            ),
            text(RENAMES, "The fields to rename, written in the same way and followed by :NAME."),
        ]
    }

    pub fn read(config: &Config) -> Result<Self, Problem> {
        let items =
            [EXCLUDE, RENAMES].into_iter().flat_map(|key| config.list(key).into_iter().map(move |item| (key, item)));
        items
            .filter(|(_, item)| !item.is_empty())
            .map(|(key, item)| Rule::parse(key, &item))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// A collection's own name may have dots, so a rule is also tried with them.
    pub fn of_collection(&self, namespace: &str) -> Self {
        let with_dots = |rule: &Rule| {
            (0..rule.path.len()).find_map(|taken| {
                let ending = String::from_iter(rule.path[..taken].iter().flat_map(|part| [".", part]));
                let start = namespace.strip_suffix(&ending).filter(|start| rule.namespace.matches(start));
                start.map(|_| Rule { path: rule.path[taken..].into(), ..rule.clone() })
            })
        };
        Self(self.0.iter().filter_map(with_dots).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, document: &mut Document) -> Result<()> {
        self.0.iter().try_for_each(|rule| rule.apply(&rule.path, document))
    }

    /// `fields` has dotted paths as its names.
    pub fn apply_to_update(&self, fields: &mut Document) -> Result<()> {
        for rule in &self.0 {
            for path in Vec::from_iter(fields.keys().cloned()) {
                if let Relation::Above(matched) = rule.relation(&path) {
                    fields[&path].for_each_document(&mut |nested| rule.apply(&rule.path[matched..], nested))?;
                }
                let new_path = rule.apply_to_path(&path);
                if new_path.as_ref() != Some(&path) {
                    rename(fields, &path, new_path.as_ref())?;
                }
            }
        }
        Ok(())
    }

    /// Returns `None` for a path into a field that is left out.
    pub fn apply_to_path(&self, path: &str) -> Option<String> {
        self.0.iter().try_fold(path.into(), |path: String, rule| rule.apply_to_path(&path))
    }
}

fn rename(document: &mut Document, name: &str, new_name: Option<&String>) -> Result<()> {
    if let Some((value, new_name)) = document.shift_remove(name).zip(new_name)
        && document.insert(new_name.clone(), value).is_some()
    {
        return Err(Error::fatal(format!(
            "a document has both {name} and {new_name}. Choose another name in {RENAMES}"
        )));
    }
    Ok(())
}

impl Rule {
    fn parse(key: &str, item: &str) -> Result<Self, Problem> {
        let form = if key == RENAMES { "DATABASE.COLLECTION.FIELD:NAME" } else { "DATABASE.COLLECTION.FIELD" };
        let wrong = || Problem::invalid(key, item, format!("Write it as {form}"));
        let (field, new_name) = match item.split_once(':').filter(|_| key == RENAMES) {
            Some((field, new_name)) => (field.trim(), Some(new_name.trim().to_owned())),
            None => (item, None),
        };
        let parts = Vec::from_iter(field.split('.').map(String::from));
        if parts.len() < 3
            || parts.iter().chain(&new_name).any(String::is_empty)
            || new_name.is_some() != (key == RENAMES)
        {
            return Err(wrong());
        }
        let namespace = fancy_regex::escape(&parts[..2].join(".")).replace(r"\*", ".*");
        Ok(Self { namespace: Patterns::new(key, [namespace].iter())?, path: parts[2..].into(), new_name })
    }

    fn apply(&self, path: &[String], document: &mut Document) -> Result<()> {
        match path {
            [name] => rename(document, name, self.new_name.as_ref()),
            [name, rest @ ..] if let Some(value) = document.get_mut(name) => {
                value.for_each_document(&mut |nested| self.apply(rest, nested))
            }
            _ => Ok(()),
        }
    }

    fn relation(&self, path: &str) -> Relation {
        let mut matched = 0;
        for (index, part) in path.split('.').enumerate() {
            if part == self.path[matched] {
                matched += 1;
            } else if index == 0 || !part.bytes().all(|digit| digit.is_ascii_digit()) {
                return Relation::Unrelated;
            }
            if matched == self.path.len() {
                return Relation::Through(index);
            }
        }
        Relation::Above(matched)
    }

    fn apply_to_path(&self, path: &str) -> Option<String> {
        let Relation::Through(index) = self.relation(path) else { return Some(path.into()) };
        let mut parts = Vec::from_iter(path.split('.'));
        parts[index] = self.new_name.as_ref()?;
        Some(parts.join("."))
    }
}

#[cfg(test)]
mod tests {
    use ferrule_lib_bson::parse_document;

    use super::*;

    #[test]
    fn an_excluded_field_is_gone_from_arrays_and_from_every_path_of_an_update() {
        let settings =
            [(EXCLUDE.into(), "*.a.b.cards.pin".into()), (RENAMES.into(), "shop.a.b.cards.no:number".into())];
        let rules = FieldRules::read(&Config::new(&[], settings.into()).unwrap()).unwrap().of_collection("shop.a.b");
        let mut whole = parse_document("{cards: [[{pin: 1, no: 2}], {pin: 3}], pin: 4}").unwrap();
        rules.apply(&mut whole).unwrap();
        assert_eq!(whole, parse_document("{cards: [[{number: 2}], {}], pin: 4}").unwrap());
        let update =
            "{'cards.0': {pin: 1}, 'cards.1': {pin: 2}, 'cards.2.3.pin.x': 3, 'cards.4.no': 4, 'cards.pins': 5}";
        let mut update = parse_document(update).unwrap();
        rules.apply_to_update(&mut update).unwrap();
        assert_eq!(
            update,
            parse_document("{'cards.0': {}, 'cards.1': {}, 'cards.4.number': 4, 'cards.pins': 5}").unwrap()
        );
        assert!(rules.apply(&mut parse_document("{cards: {no: 1, number: 2}}").unwrap()).is_err());
    }
}
