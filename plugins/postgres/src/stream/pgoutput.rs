//! Parses the messages of version 1 of the `pgoutput` protocol.

use ferrule_lib_sql::{SqlError, SqlResult};

use crate::catalogue::ReplicaIdentity;
use crate::offset::Lsn;
use crate::wire::{Field, Input, Tuple};

#[derive(PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub is_identity: bool,
    pub type_oid: u32,
    pub modifier: i32,
}

/// A table as it was when the changes that follow were made.
#[derive(PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub identity: ReplicaIdentity,
    pub columns: Vec<RelationColumn>,
}

pub enum OldRow<'a> {
    None,
    /// Only the columns of the replica identity have values.
    Identity(Tuple<'a>),
    Whole(Tuple<'a>),
}

/// An insert has no old row, and a delete no new one.
pub struct RowChange<'a> {
    pub oid: u32,
    pub is_insert: bool,
    pub old: OldRow<'a>,
    pub new: Option<Tuple<'a>>,
}

impl<'a> RowChange<'a> {
    /// Copies the large values that an update has left unchanged from its old row, if the log has that.
    pub fn fill_new_from_old(&mut self) {
        let (OldRow::Whole(old), Some(new)) = (&self.old, &mut self.new) else { return };
        for (field, old_field) in new.iter_mut().zip(old).filter(|(field, _)| **field == Field::Unchanged) {
            *field = *old_field;
        }
    }

    /// Returns the old and the new row, as far as the log has more of them than their identity.
    pub fn whole_rows(&self) -> impl Iterator<Item = &Tuple<'a>> {
        let old = if let OldRow::Whole(old) = &self.old { Some(old) } else { None };
        old.into_iter().chain(&self.new)
    }
}

pub enum WalChange<'a> {
    Row(RowChange<'a>),
    Truncate(Vec<u32>),
    Message { prefix: &'a str, content: &'a [u8] },
}

pub enum Message<'a> {
    Begin {
        commit: Lsn,
        micros: i64,
        xid: u32,
    },
    Commit {
        end: Lsn,
    },
    Origin {
        lsn: Lsn,
        name: &'a str,
    },
    Relation(Relation),
    /// For a domain, the names are those of its base type. A built-in type has no schema.
    Type {
        oid: u32,
        schema: &'a str,
        name: &'a str,
    },
    Change(WalChange<'a>),
    /// A logical message that belongs to no transaction.
    NonTransactional {
        end: Lsn,
        prefix: &'a str,
        content: &'a [u8],
    },
}

fn relation(input: &mut Input<'_>) -> SqlResult<Relation> {
    let oid = input.u32()?;
    let schema = input.c_string()?.into();
    let table = input.c_string()?.into();
    let identity = match input.byte()? {
        b'd' => ReplicaIdentity::Default,
        b'i' => ReplicaIdentity::Index,
        b'f' => ReplicaIdentity::Full,
        _ => ReplicaIdentity::Nothing,
    };
    let len = input.u16()?;
    let column = |_| {
        Ok(RelationColumn {
            is_identity: input.byte()? & 1 == 1,
            name: input.c_string()?.into(),
            type_oid: input.u32()?,
            modifier: input.u32()? as i32,
        })
    };
    Ok(Relation { oid, schema, table, identity, columns: (0..len).map(column).collect::<SqlResult<_>>()? })
}

#[inline]
pub fn parse<'a>(input: &mut Input<'a>) -> SqlResult<Message<'a>> {
    Ok(match input.byte()? {
        kind @ (b'I' | b'U' | b'D') => {
            let oid = input.u32()?;
            let mut old = OldRow::None;
            let mut new = None;
            while !input.0.is_empty() {
                match input.byte()? {
                    b'K' => old = OldRow::Identity(input.tuple()?),
                    b'O' => old = OldRow::Whole(input.tuple()?),
                    _ => new = Some(input.tuple()?),
                }
            }
            Message::Change(WalChange::Row(RowChange { oid, is_insert: kind == b'I', old, new }))
        }
        b'B' => Message::Begin { commit: input.lsn()?, micros: input.time()?, xid: input.u32()? },
        b'C' => {
            let _flags = input.byte()?;
            let _commit = input.lsn()?;
            Message::Commit { end: input.lsn()? }
        }
        b'O' => Message::Origin { lsn: input.lsn()?, name: input.c_string()? },
        b'R' => Message::Relation(relation(input)?),
        b'Y' => Message::Type { oid: input.u32()?, schema: input.c_string()?, name: input.c_string()? },
        b'T' => {
            let len = input.u32()?;
            let _options = input.byte()?;
            Message::Change(WalChange::Truncate((0..len).map(|_| input.u32()).collect::<SqlResult<_>>()?))
        }
        b'M' => {
            let is_transactional = input.byte()? & 1 == 1;
            let end = input.lsn()?;
            let prefix = input.c_string()?;
            let content = input.length_prefixed()?;
            if is_transactional {
                Message::Change(WalChange::Message { prefix, content })
            } else {
                Message::NonTransactional { end, prefix, content }
            }
        }
        other => return Err(SqlError::protocol(format!("pgoutput sent a message of type {other}"))),
    })
}
