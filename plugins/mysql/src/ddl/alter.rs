//! Applies ALTER TABLE. As in the server, every clause names the old columns, and only then are new ones put in order.

use super::column::{ColumnDeclaration, Placement, has_charset};
use super::table::{NO_CHARSET, TableElement, UniqueKey, charset_option, comment_option};
use super::tokens::Cursor;
use super::{DdlResult, Session, column, filling};
use crate::columns::definition::{Column, Definition, is_same_name};

/// These clauses change no column, and may have commas of their own.
const TRAILING_CLAUSES: &str = "PARTITION PARTITIONING ORDER";
const COLUMN_CLAUSES: &str = "ADD CHANGE MODIFY DROP ALTER RENAME";

struct Alteration<'a> {
    old: &'a Definition,
    session: &'a Session,
    charset: String,
    /// What became of each old column.
    kept: Vec<Option<Column>>,
    /// New columns, and changed ones that move, in the order of their clauses.
    placed: Vec<(Column, Option<Placement>)>,
    keys: Vec<UniqueKey>,
    drops_primary_key: bool,
    added: usize,
}

pub fn alter(
    old: &Definition,
    mut at: Cursor<'_>,
    database_charset: Option<&str>,
    session: &Session,
) -> DdlResult<Definition> {
    let clauses: Vec<_> = at.until(TRAILING_CLAUSES).list().filter(|clause| clause.all_tokens().len() > 1).collect();
    let mut charset = None;
    let mut conversion = None;
    let mut comment = old.comment.clone();
    for clause in clauses.iter().filter(|clause| !clause.is_at_any(COLUMN_CLAUSES)) {
        let named = charset_option(*clause)
            .map(|option| option.into_name().or(database_charset.map(Into::into)).ok_or(NO_CHARSET))
            .transpose()?;
        let setting = if clause.is_at_any("CONVERT") { &mut conversion } else { &mut charset };
        *setting = named.or(setting.take());
        comment = comment_option(*clause).or(comment);
    }
    let charset = charset.or(conversion.clone()).unwrap_or(old.charset.clone());
    let kept = old.columns.iter().cloned().map(Some).collect();
    let mut alteration = Alteration {
        old,
        session,
        charset,
        kept,
        placed: Vec::new(),
        keys: Vec::new(),
        drops_primary_key: false,
        added: 0,
    };
    for clause in clauses {
        alteration.clause(clause)?;
    }
    let mut table = Definition { comment, ..alteration.finish()? };
    for column in
        table.columns.iter_mut().filter(|column| conversion.is_some() && has_charset(column) && !column.is_binary())
    {
        column.charset.clone_from(&conversion);
    }
    Ok(table)
}

impl Alteration<'_> {
    fn clause(&mut self, mut at: Cursor<'_>) -> DdlResult<()> {
        let verb = at.step().map(|token| token.text.to_ascii_uppercase()).unwrap_or_default();
        if at.is_at("SYSTEM VERSIONING") {
            return Err("system-versioned tables are not supported".into());
        } else if verb == "DROP" && (at.eat("PRIMARY KEY") || at.is_at_any("INDEX KEY CONSTRAINT")) {
            self.drops_primary_key |=
                at.all_tokens().last().is_none_or(|name| name.text.eq_ignore_ascii_case("PRIMARY"));
            return Ok(());
        }
        let names_column = at.eat("COLUMN");
        let is_conditional = at.eat("IF EXISTS") || at.eat("IF NOT EXISTS");
        match verb.as_str() {
            "ADD" => {
                for element in at.group().map_or(vec![at], |elements| elements.list().collect()) {
                    self.add(element, is_conditional)?;
                }
                return Ok(());
            }
            "DROP" | "ALTER"
                if names_column || !(at.is_at_any("INDEX KEY CHECK CONSTRAINT FOREIGN") || at.is_at("PERIOD FOR")) => {}
            "RENAME" if names_column => {}
            "CHANGE" | "MODIFY" => {}
            _ => return Ok(()),
        }
        let with_name = at;
        let name = column::name(&mut at)?;
        let index = match self.old.position(&name).filter(|index| self.kept[*index].is_some()) {
            None if is_conditional => return Ok(()),
            index => index.ok_or_else(|| format!("it has no column {name}"))?,
        };
        let mut column = self.old.columns[index].clone();
        match verb.as_str() {
            "DROP" => {
                self.kept[index] = None;
                return Ok(());
            }
            "RENAME" => {
                at.eat("TO");
                column.name = at.name()?;
                column.follow(&self.old.columns[index]);
            }
            "ALTER" if at.eat("SET DEFAULT") || at.eat("DROP DEFAULT") => {
                column = Column {
                    default: column::default(&mut at, column.family, self.session),
                    ..self.kept[index].take().unwrap_or(column)
                };
            }
            "ALTER" => return Ok(()),
            _ => {
                let mut declared =
                    column::parse(if verb == "MODIFY" { with_name } else { at }, &self.charset, self.session)?;
                declared.column.follow(&column);
                self.keys.extend(UniqueKey::of(&declared));
                self.placed.extend(declared.placement.map(|placement| (declared.column.clone(), Some(placement))));
                column = declared.column;
            }
        }
        self.kept[index] = Some(column);
        Ok(())
    }

    fn add(&mut self, element: Cursor<'_>, if_missing: bool) -> DdlResult<()> {
        match TableElement::parse(element, &self.charset, self.session)? {
            TableElement::Column(declared) => {
                let key = UniqueKey::of(&declared);
                let filling = Some(filling::of(&declared, self.session));
                let ColumnDeclaration { column, placement, .. } = *declared;
                let mut present = self.kept.iter().flatten().chain(self.placed.iter().map(|(column, _)| column));
                // Without IF NOT EXISTS, a later clause may drop or rename the other column, so `finish` decides.
                if if_missing && present.any(|other| is_same_name(&other.name, &column.name)) {
                    return Ok(());
                }
                self.placed.push((Column { filling, ..column }, placement));
                self.keys.extend(key);
                self.added += 1;
            }
            TableElement::Key(key) => self.keys.push(key),
            TableElement::Other => {}
        }
        Ok(())
    }

    fn finish(self) -> DdlResult<Definition> {
        let renamed = |name: &String| Some(self.kept[self.old.position(name)?].as_ref()?.name.clone());
        let key: Vec<_> = self.old.key.iter().filter(|_| !self.drops_primary_key).filter_map(renamed).collect();
        let is_primary = self.old.has_primary_key && !self.drops_primary_key && !key.is_empty();
        let mut table = Definition {
            columns: self.kept.iter().flatten().cloned().collect(),
            key,
            charset: self.charset,
            has_primary_key: is_primary,
            ..self.old.clone()
        };
        let expected = table.columns.len() + self.added;
        for (column, placement) in self.placed {
            table.columns.retain(|other| !is_same_name(&other.name, &column.name));
            let at = match placement {
                None => table.columns.len(),
                Some(Placement::First) => 0,
                Some(Placement::After(name)) => {
                    1 + table.position(&name).ok_or_else(|| format!("it has no column {name}"))?
                }
            };
            table.columns.insert(at, column);
        }
        if table.columns.len() != expected {
            return Err("it adds a column that was there".into());
        }
        // The columns of a primary key stay required, however they are redefined.
        let old_key = is_primary.then(|| UniqueKey {
            is_primary,
            columns: table.key.iter().cloned().map(Some).collect(),
            is_inline: false,
        });
        for key in old_key.iter().chain(&self.keys) {
            key.add_to(&mut table)?;
        }
        Ok(table)
    }
}
