//! Requests to Schema Registry, as data. The worker sends them.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_model::DataError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

const MAX_REFERENCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    /// With its query.
    pub path: String,
    /// With a body, it is a POST.
    pub body: Option<String>,
    pub registers: bool,
}

/// The error is the registry's word that the schema or subject is missing or not acceptable.
pub type Answer = Result<Json, String>;

/// The questions and answers about one batch.
#[derive(Default)]
pub struct Dialogue {
    open: BTreeSet<Question>,
    answers: BTreeMap<Question, Answer>,
}

/// A schema as the registry holds it.
pub struct Registered {
    pub id: Option<i32>,
    /// Those that it refers to come first.
    pub texts: Vec<String>,
    /// What finds it again under a subject.
    pub lookup: Json,
}

fn subject_path(subject: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

fn number(json: &Json) -> Option<i32> {
    json.as_i64()?.try_into().ok()
}

impl Dialogue {
    pub fn questions(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.open).into_iter().collect()
    }

    pub fn answer(&mut self, question: Question, answer: Answer) {
        self.answers.insert(question, answer);
    }

    /// A question that has no answer yet fails the record, in a result that will not count.
    fn ask(&mut self, path: String, body: Option<&Json>, registers: bool) -> Result<Answer, DataError> {
        let question = Question { path, body: body.map(Json::to_string), registers };
        self.answers.get(&question).cloned().ok_or_else(|| {
            self.open.insert(question);
            DataError::new("Schema Registry has not answered")
        })
    }

    fn get(&mut self, path: String) -> Result<Json, DataError> {
        self.ask(path.clone(), None, false)?
            .map_err(|why| DataError::new(format!("Schema Registry, for {path}: {why}")))
    }

    pub fn id_of(&mut self, subject: &str, schema: &str, register: bool, normalize: bool) -> Result<i32, DataError> {
        let path =
            format!("{}{}?normalize={normalize}", subject_path(subject), if register { "/versions" } else { "" });
        let answer = self.ask(path, Some(&json!({ "schema": schema })), register)?.map_err(|why| {
            let remedy =
                if register { "" } else { ". Register it, or set use.latest.version or auto.register.schemas" };
            DataError::new(format!(
                "Schema Registry, for the schema under {subject}: {}{remedy}",
                why.trim_end_matches('.')
            ))
        })?;
        number(&answer["id"]).ok_or_else(|| DataError::new("Schema Registry gave no id"))
    }

    /// `None` if the subject does not have the schema, as is so for a topic that is a copy of another.
    pub fn version_of(&mut self, subject: &str, schema: &Registered) -> Result<Option<i32>, DataError> {
        let answer = self.ask(format!("{}?deleted=true", subject_path(subject)), Some(&schema.lookup), false)?;
        Ok(answer.ok().and_then(|found| number(&found["version"])))
    }

    pub fn by_id(&mut self, id: i32) -> Result<Registered, DataError> {
        Ok(Registered { id: Some(id), ..self.fetch(format!("/schemas/ids/{id}"))? })
    }

    pub fn latest(&mut self, subject: &str) -> Result<Registered, DataError> {
        self.fetch(format!("{}/versions/latest", subject_path(subject)))
    }

    fn fetch(&mut self, path: String) -> Result<Registered, DataError> {
        let (answer, mut texts) = (self.get(path)?, Vec::new());
        self.gather(&answer, &mut BTreeSet::new(), &mut texts)?;
        let references = answer["references"].as_array().cloned().unwrap_or_default();
        Ok(Registered {
            id: number(&answer["id"]),
            texts,
            lookup: json!({ "schema": answer["schema"], "references": references }),
        })
    }

    fn gather(&mut self, answer: &Json, seen: &mut BTreeSet<String>, texts: &mut Vec<String>) -> Result<(), DataError> {
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = subject_path(reference["subject"].as_str().unwrap_or_default());
            let path = format!("{subject}/versions/{}?deleted=true", number(&reference["version"]).unwrap_or(-1));
            if seen.len() >= MAX_REFERENCES {
                return Err(DataError::new(format!("a schema may refer to {MAX_REFERENCES} others")));
            } else if seen.insert(path.clone()) {
                let referred = self.get(path)?;
                self.gather(&referred, seen, texts)?;
            }
        }
        match (answer["schemaType"].as_str(), answer["schema"].as_str()) {
            (None | Some("AVRO"), Some(text)) => texts.push(text.into()),
            (kind, _) => {
                return Err(DataError::new(format!("the schema is {:.20}, and not Avro", kind.unwrap_or("missing"))));
            }
        }
        Ok(())
    }
}
