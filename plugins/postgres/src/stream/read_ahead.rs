//! Messages that were read before their turn, so that one query evaluates the generated columns of many rows.

use std::collections::{BTreeSet, VecDeque};

use ferrule_lib_sql::{PostgresClient, SqlResult};
use ferrule_sdk::prelude::*;

use super::generated::GeneratedColumns;
use super::pgoutput::{self, Message, RowChange, WalChange};
use super::relations::Relations;
use super::{COPY_DATA, KEEPALIVE};
use crate::capture::Capture;
use crate::wire::{Input, Tuple};

const MAX_MESSAGES: usize = 3000;
const MAX_BYTES: usize = 1 << 20;
/// The kind of message, two LSNs and a time come before what pgoutput has written.
const HEADER_BYTES: usize = 25;

#[derive(Default)]
pub struct ReadAhead {
    /// Each has its type and its body.
    messages: VecDeque<(u8, Vec<u8>)>,
    /// The tables that hold results for these messages.
    evaluated: BTreeSet<u32>,
}

impl ReadAhead {
    #[inline]
    pub fn pop(&mut self) -> Option<(u8, Vec<u8>)> {
        self.messages.pop_front()
    }

    /// Makes sure that the generated columns are evaluated for this row. A query also takes the table's next rows.
    pub fn evaluate_for(
        &mut self,
        capture: &mut Capture,
        stream: &mut PostgresClient,
        relations: &mut Relations,
        row: &mut RowChange<'_>,
    ) -> Result<()> {
        row.fill_new_from_old();
        let is_missing = |generated: &mut GeneratedColumns| row.whole_rows().any(|tuple| generated.needs_query(tuple));
        if !relations.generated_columns(row.oid).is_some_and(is_missing) {
            return Ok(());
        }
        if self.messages.is_empty() {
            for oid in std::mem::take(&mut self.evaluated) {
                if let Some(generated) = relations.generated_columns(oid) {
                    generated.forget_results();
                }
            }
            self.fill(stream)?;
        }
        self.evaluated.insert(row.oid);
        let mut rows = self.rows_of(row.oid)?;
        rows.extend(row.whole_rows().cloned());
        relations.generated_columns(row.oid).map_or(Ok(()), |generated| generated.evaluate(capture, &rows))
    }

    /// Takes the messages that have arrived, without waiting for more.
    fn fill(&mut self, client: &mut PostgresClient) -> SqlResult<()> {
        let mut bytes = 0;
        while self.messages.len() < MAX_MESSAGES && bytes < MAX_BYTES {
            let Some((kind, body)) = client.try_read(Duration::ZERO)? else { break };
            bytes += body.len();
            self.messages.push_back((kind, body.into()));
        }
        Ok(())
    }

    /// Returns the table's rows, up to the next message that describes it.
    fn rows_of(&self, oid: u32) -> SqlResult<Vec<Tuple<'_>>> {
        let mut rows = Vec::new();
        for (_, body) in self.messages.iter().take_while(|(kind, _)| *kind == COPY_DATA) {
            let mut input = Input(body);
            if body.first() == Some(&KEEPALIVE) {
                continue;
            }
            input.take(HEADER_BYTES)?;
            match pgoutput::parse(&mut input)? {
                Message::Relation(relation) if relation.oid == oid => break,
                Message::Change(WalChange::Row(mut row)) if row.oid == oid => {
                    row.fill_new_from_old();
                    rows.extend(row.whole_rows().cloned());
                }
                _ => {}
            }
        }
        Ok(rows)
    }
}
