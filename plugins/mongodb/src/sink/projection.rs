//! Keeps or drops the fields that a list names. `*` stands for one name or ends a prefix, and `**` for all below.

use std::convert::Infallible;

use ferrule_lib_bson::{Bson, Document};
use ferrule_sdk::model::config::split_list;

pub struct Projection {
    keeps: bool,
    paths: Vec<Vec<String>>,
}

fn matches(pattern: &str, name: &str) -> bool {
    if pattern.ends_with('*') { name.starts_with(pattern.trim_end_matches('*')) } else { pattern == name }
}

impl Projection {
    /// `kind` starts with one of the words for the two kinds of list.
    pub fn new(kind: &str, list: &str) -> Option<Self> {
        let keeps = match kind.to_ascii_lowercase().get(..9)? {
            "allowlist" | "whitelist" => true,
            "blocklist" | "blacklist" => false,
            _ => return None,
        };
        let paths =
            split_list(list).filter(|path| !path.is_empty()).map(|path| path.split('.').map(Into::into).collect());
        Some(Self { keeps, paths: paths.collect() })
    }

    pub fn apply(&self, document: &mut Document) {
        let paths = Vec::from_iter(self.paths.iter().map(Vec::as_slice));
        if self.keeps { keep(document, &paths) } else { paths.into_iter().for_each(|path| drop_path(document, path)) }
    }
}

fn below(value: &mut Bson, mut apply: impl FnMut(&mut Document)) {
    let Ok(()) = value.for_each_document::<Infallible>(&mut |nested| {
        apply(nested);
        Ok(())
    });
}

/// As in MongoDB's sink, a path to a document keeps it empty, unless other paths name its fields.
fn keep(document: &mut Document, paths: &[&[String]]) {
    let is_prefix = |path: &[String]| path.len() == 1 && path[0].len() > 1 && path[0].ends_with('*');
    document.retain(|name, value| {
        let matching =
            Vec::from_iter(paths.iter().filter(|path| path.first().is_some_and(|first| matches(first, name))));
        if !matching.iter().any(|path| is_prefix(path)) {
            let rests = Vec::from_iter(matching.iter().map(|path| &path[1..]));
            below(value, |nested| keep(nested, &rests));
        }
        !matching.is_empty()
    });
}

/// As in MongoDB's sink, `*` drops every field but the documents.
fn drop_path(document: &mut Document, path: &[String]) {
    let [first, rest @ ..] = path else { return };
    document.retain(|name, value| {
        if !matches(first, name) {
            return true;
        }
        below(value, |nested| drop_path(nested, rest));
        if first == "*" { value.as_document().is_some() } else { first != "**" && !rest.is_empty() }
    });
}

#[cfg(test)]
mod tests {
    use ferrule_lib_bson::parse_document;

    use super::*;

    #[test]
    fn lists_reach_into_documents_and_arrays() {
        let cases = [
            ("AllowList", "a.b, c.**", "{a: [{b: 1}], c: {d: {e: 3}}}"),
            ("AllowList", "f*, c", "{c: {}, fg: 4}"),
            ("BlockList", "a.x, c.**", "{a: [{b: 1}], c: {}, fg: 4}"),
            ("BlockList", "*", "{c: {d: {e: 3}}}"),
        ];
        for (kind, list, expected) in cases {
            let mut document = parse_document("{a: [{b: 1, x: 2}], c: {d: {e: 3}}, fg: 4}").unwrap();
            Projection::new(kind, list).unwrap().apply(&mut document);
            assert_eq!(document, parse_document(expected).unwrap(), "{kind} {list}");
        }
    }
}
