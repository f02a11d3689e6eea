//! Reads one change table in pages.

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_capture_odbc::{ColumnDefinition, Decoder, Dialect, Values, first_rows, quoted};
use ferrule_lib_capture_relational::{Cell, Kind, Row};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::odbc::{Datum as Sql, Form, Session};
use ferrule_sdk::prelude::*;

use crate::catalogue::{Registration, check_columns, has_old_values};
use crate::dialect::{self, CHANGE_HEADER, Db2, is_large};
use crate::offset::{LogPosition, Lsn};
use crate::state::ChangeFingerprint;

const MIN_PAGE_ROWS: usize = 16;
const MAX_PAGE_ROWS: usize = 2048;

pub struct ChangeRow {
    pub position: LogPosition,
    values: Values,
}

impl ChangeRow {
    /// `I`, `U` or `D`.
    pub fn operation(&self) -> &str {
        self.values[2].text()
    }
}

/// Which of a change row's two sets of columns to read.
#[derive(Clone, Copy)]
pub enum Image {
    /// The columns that have the table's own names.
    Main,
    /// The columns that hold the old values of an update.
    Before,
}

/// Where a change row has one column's values. It has none of a LOB or XML column.
#[derive(Default)]
struct ValueIndices {
    main: Option<usize>,
    before: Option<usize>,
}

impl ValueIndices {
    fn of(&self, image: Image) -> Option<usize> {
        match image {
            Image::Main => self.main,
            Image::Before => self.before,
        }
    }
}

pub struct ChangeReader {
    pub decoder: Rc<Decoder>,
    pub registration: Registration,
    /// The rows that are fetched and not yet sent.
    pub rows: VecDeque<ChangeRow>,
    pub last_sent: Option<ChangeRow>,
    pub has_had_rows: bool,
    pub has_large_columns: bool,
    /// The next page begins after this position. It is `None` once the range has no more rows.
    fetch_after: Option<LogPosition>,
    page_rows: usize,
    select: String,
    forms: Vec<Form>,
    /// There is one for each of the decoder's columns.
    indices: Vec<ValueIndices>,
}

impl ChangeReader {
    /// The registration's change table must have been described.
    pub fn new(decoder: Rc<Decoder>, registration: Registration, after: LogPosition) -> Result<Self> {
        check_columns(&decoder, &registration)?;
        let mut expressions = Vec::new();
        let mut forms = CHANGE_HEADER.to_vec();
        let mut select = |column: &ColumnDefinition, kind: &Kind, name: &str| {
            let (expression, form) = Db2.select(column, &quoted(name), kind);
            expressions.push(expression);
            forms.push(form);
            forms.len() - 1
        };
        let has_old_values = has_old_values(&decoder, &registration);
        let mut indices = Vec::new();
        for (column, kind) in decoder.columns() {
            let mut found = ValueIndices::default();
            if !is_large(column) {
                found.main = Some(select(column, kind, &column.name));
                if has_old_values {
                    found.before =
                        Some(select(column, kind, &format!("{}{}", registration.before_prefix, column.name)));
                }
            }
            indices.push(found);
        }
        Ok(Self {
            has_large_columns: indices.iter().any(|found| found.main.is_none()),
            select: dialect::select_changes(&registration.change_table.sql_name(), &expressions),
            decoder,
            registration,
            rows: VecDeque::new(),
            last_sent: None,
            has_had_rows: false,
            fetch_after: Some(after),
            page_rows: MIN_PAGE_ROWS,
            forms,
            indices,
        })
    }

    /// A row can only be sent once the next is known, since the two may be the halves of an update.
    pub fn needs_rows(&self) -> bool {
        self.rows.len() < 2 && self.fetch_after.is_some()
    }

    /// Fetches pages of the commits up to `end`, until no rows are needed. A busy table gets ever longer pages.
    pub fn fetch_rows(&mut self, session: &mut Session, end: Lsn, max_bytes: usize) -> Result<()> {
        while let Some(after) = self.fetch_after.filter(|_| self.needs_rows()) {
            let is_within_commit = after.intent != Lsn::LAST;
            let (sql, bounds) = if is_within_commit {
                (dialect::rest_of_commit(&self.select, self.page_rows), [after.commit, after.intent])
            } else {
                (dialect::later_commits(&self.select, self.page_rows), [after.commit, end])
            };
            let (rows, is_whole_page) = first_rows(session, &sql, &bounds.map(Into::into), &self.forms, max_bytes)?;
            let has_more = !is_whole_page || rows.len() == self.page_rows;
            let growth = if is_whole_page { 4 } else { 1 };
            self.page_rows = (rows.len() * growth).clamp(MIN_PAGE_ROWS, MAX_PAGE_ROWS);
            self.has_had_rows |= !rows.is_empty();
            for values in rows {
                let position = LogPosition { commit: Lsn::read(&values[0])?, intent: Lsn::read(&values[1])? };
                self.rows.push_back(ChangeRow { position, values });
            }
            self.fetch_after = if has_more {
                self.rows.back().map(|last| last.position)
            } else {
                is_within_commit.then_some(LogPosition::after(after.commit))
            };
        }
        Ok(())
    }

    pub fn has_old_values(&self) -> bool {
        self.indices.iter().any(|found| found.before.is_some())
    }

    fn key_indices(&self) -> impl Iterator<Item = &ValueIndices> {
        self.decoder.columns().zip(&self.indices).filter(|((column, _), _)| column.is_in_key()).map(|(_, found)| found)
    }

    fn key<'a>(&'a self, change: &'a ChangeRow, image: Image) -> impl Iterator<Item = &'a Sql> {
        self.key_indices().filter_map(move |found| Some(&change.values[found.of(image)?]))
    }

    /// False for a table with no primary key.
    pub fn have_same_key(&self, first: &ChangeRow, second: &ChangeRow) -> bool {
        let is_same = |found: &ValueIndices| found.main.is_some_and(|at| first.values[at] == second.values[at]);
        self.key_indices().next().is_some() && self.key_indices().all(is_same)
    }

    /// The table's row that has the change's key now. A table with no key has none.
    pub fn current_row(&self, session: &mut Session, change: &ChangeRow, image: Image) -> Result<Option<Values>> {
        let key = Vec::from_iter(self.key(change, image).cloned());
        if key.is_empty() { Ok(None) } else { self.decoder.fetch(session, &key) }
    }

    pub fn last_sent_fingerprint(&self) -> Option<ChangeFingerprint> {
        let last = self.last_sent.as_ref()?;
        Some(ChangeFingerprint::new(&self.decoder, last.position, last.operation(), self.key(last, Image::Main)))
    }

    /// LOB and XML values are taken from the `current` row. Without one, the placeholder stands for them.
    pub fn decode(
        &self,
        change: &ChangeRow,
        image: Image,
        current: Option<&Values>,
        placeholder: &Placeholder,
        row: &mut Row,
    ) -> Result<()> {
        self.decoder.decode_with(row, |column, kind| match (self.indices[column].of(image), current) {
            (Some(at), _) => Db2.cell(kind, &change.values[at]),
            (None, Some(current)) => Db2.cell(kind, &current[column]),
            (None, None) if *kind == Kind::Bytes => Ok(Cell::Bytes(placeholder.bytes.as_slice().into())),
            (None, None) => Ok(Cell::Text(placeholder.text.as_str().into())),
        })
    }
}
