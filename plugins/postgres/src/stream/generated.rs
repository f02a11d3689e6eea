//! Adds the generated columns that the server does not publish: virtual ones, and stored ones before PostgreSQL 18.
//!
//! Their expressions are immutable, so the server can evaluate them for a change's own values. One query does that for
//! many changes. A value that cannot be had this way is marked as unchanged, and so is read from the table.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_sql::{Client, Fault, PostgresQuoting, Quoting, Row as TextRow};
use ferrule_sdk::prelude::*;

use super::pgoutput::Relation;
use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::catalogue::generation::{Generation, read_generations};
use crate::wire::{Field, Tuple};

/// The values that a row has in the columns that the expressions read.
type Inputs = Vec<Option<String>>;

#[derive(Default)]
pub struct GeneratedColumns {
    /// The number of fields that a row has once these columns are added.
    width: usize,
    /// The index in a row of each column that is evaluated, with its expression.
    outputs: Vec<(usize, String)>,
    /// The columns that the expressions read, by their index in a row. Each has its quoted name and its cast.
    inputs: BTreeMap<usize, (String, String)>,
    /// The results of the last query. They are `None` for inputs on which an expression has failed.
    results: BTreeMap<Inputs, Option<TextRow>>,
}

/// A row's generated values, by their index in the row.
pub type GeneratedValues = Vec<(usize, Option<String>)>;

impl GeneratedColumns {
    /// Returns `None` if the log has all of the decoder's columns.
    pub fn new(capture: &mut Capture, relation: &Relation, decoder: &Decoder) -> Result<Option<Self>> {
        let width = decoder.definition.attributes.len();
        if width == relation.columns.len() {
            return Ok(None);
        }
        let mut generated = Self { width, ..Self::default() };
        let generations = read_generations(capture.server()?, relation.oid)?;
        for column in decoder.columns.iter().filter(|column| column.index >= relation.columns.len()) {
            let generation = generations.iter().find(|generation| generation.column == column.name);
            let is_evaluated = generation.and_then(|found| generated.add(relation, column.index, found)).is_some();
            if !is_evaluated && decoder.definition.info.key.is_empty() {
                return Err(Error::bad_config(format!(
                    "the generated column {}.{} is not in the WAL, and without a key it cannot be read from the table. \
                     Add a primary key, or add the column to column.exclude.list",
                    decoder.table.name, column.name
                )));
            }
        }
        Ok(Some(generated))
    }

    /// Returns `None` if the expression may not be evaluated, or reads columns that were different at the change.
    fn add(&mut self, relation: &Relation, index: usize, generation: &Generation) -> Option<()> {
        let expression = generation.expression.clone()?;
        let mut inputs = BTreeMap::new();
        for input in &generation.inputs {
            let mut columns = relation.columns.iter();
            let at = columns.position(|column| column.name == input.name && column.type_oid == input.type_oid)?;
            inputs.insert(at, (PostgresQuoting.identifier(&input.name), input.cast.clone()));
        }
        self.inputs.append(&mut inputs);
        self.outputs.push((index, expression));
        Some(())
    }

    /// Returns `None` if there is nothing to evaluate, or if the log lacks one of the values.
    fn inputs_of(&self, tuple: &[Field<'_>]) -> Option<Inputs> {
        if self.outputs.is_empty() {
            return None;
        }
        let value = |index: &usize| match tuple.get(*index)? {
            Field::Text(text) => Some(Some(String::from_utf8_lossy(text).into_owned())),
            Field::Null => Some(None),
            Field::Unchanged | Field::Unlogged => None,
        };
        self.inputs.keys().map(value).collect()
    }

    pub fn needs_query(&self, tuple: &[Field<'_>]) -> bool {
        self.inputs_of(tuple).is_some_and(|inputs| !self.results.contains_key(&inputs))
    }

    pub fn forget_results(&mut self) {
        self.results.clear();
    }

    /// Evaluates the expressions for these rows, and forgets earlier results.
    pub fn evaluate(&mut self, capture: &mut Capture, tuples: &[Tuple<'_>]) -> Result<()> {
        let distinct = BTreeSet::from_iter(tuples.iter().filter_map(|tuple| self.inputs_of(tuple)));
        self.forget_results();
        self.evaluate_all(capture, &Vec::from_iter(distinct))
    }

    fn evaluate_all(&mut self, capture: &mut Capture, rows: &[Inputs]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let sql = self.query(rows);
        match capture.server()?.client.query(&sql) {
            Ok(results) => self.results.extend(rows.iter().cloned().zip(results.into_iter().map(Some))),
            Err(error) if error.fault == Fault::Outage => return Err(error.into()),
            // An expression can fail on a row that is older than its column. The error may quote the row.
            Err(_) if rows.len() == 1 => {
                self.results.insert(rows[0].clone(), None);
            }
            Err(_) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                self.evaluate_all(capture, first)?;
                self.evaluate_all(capture, second)?;
            }
        }
        Ok(())
    }

    fn query(&self, rows: &[Inputs]) -> String {
        let literal =
            |value: &Option<String>| value.as_ref().map_or("NULL".into(), |text| PostgresQuoting.literal(text));
        let values = rows.iter().enumerate().map(|(number, row)| {
            let cells: String = row.iter().map(|value| format!(", {}", literal(value))).collect();
            format!("({number}{cells})")
        });
        // The first column of the list numbers the rows. No column of a table can have the name that it gets.
        let typed: String =
            self.inputs.values().zip(2..).map(|((name, cast), at)| format!(", column{at}::{cast} AS {name}")).collect();
        let expressions = Vec::from_iter(self.outputs.iter().map(|(_, expression)| expression.as_str()));
        format!(
            "SELECT {} FROM (SELECT column1 AS ctid{typed} FROM (VALUES {}) texts) typed ORDER BY ctid",
            expressions.join(", "),
            Vec::from_iter(values).join(", ")
        )
    }

    /// Returns what `evaluate` has found for the row.
    pub fn values_of(&self, tuple: &[Field<'_>]) -> GeneratedValues {
        let results = self.inputs_of(tuple).and_then(|inputs| self.results.get(&inputs)?.clone());
        self.outputs.iter().map(|(index, _)| *index).zip(results.unwrap_or_default()).collect()
    }

    /// Adds a field for each generated column. One that has no value gets `missing`.
    pub fn extend<'a>(&self, tuple: &mut Tuple<'a>, values: &'a GeneratedValues, missing: Field<'a>) {
        tuple.resize(self.width, missing);
        for (index, value) in values {
            tuple[*index] = Field::from(value);
        }
    }
}
