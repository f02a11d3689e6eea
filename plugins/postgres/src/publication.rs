//! The publication, which says whose changes the server sends, and the replica identities, which say how much of them.

use std::collections::BTreeSet;

use ferrule_plugin_lib::sql::{Client, Dialect, Fault, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::catalogue::Listed;
use crate::server::{Server, quoted};
use crate::settings::{CREATION, Creation, Settings};

const MAX_NAMED_TABLES: usize = 20;

/// Whether it is for all tables, if it exists.
pub fn find(server: &mut Server, settings: &Settings) -> SqlResult<Option<bool>> {
    let sql = format!("SELECT puballtables FROM pg_publication WHERE pubname = {}", quoted(&settings.publication));
    Ok(server.client.rows(&sql)?.pop().map(|[is_for_all]| is_for_all == "t"))
}

fn administer(server: &mut Server, sql: &str, otherwise: &str) -> Result<()> {
    runtime::log(Level::Info, format!("running {sql:.1000}"));
    server.client.run(sql).map(drop).map_err(|error| match error.fault {
        Fault::Denied => {
            Error::fatal(format!("{}. Have an administrator run {sql:.1000}, or {otherwise}", error.message))
        }
        _ => error.into(),
    })
}

fn oids(server: &mut Server, sql: &str) -> SqlResult<BTreeSet<u32>> {
    Ok(server.client.rows(sql)?.iter().filter_map(|[oid]| oid.parse().ok()).collect())
}

/// Makes it what the config asks for. True if it was changed.
pub fn prepare(server: &mut Server, settings: &Settings, captured: &[Listed]) -> Result<bool> {
    set_identities(server, settings, captured)?;
    let (name, logged) = (
        Dialect::Postgres.name(&settings.publication),
        Vec::from_iter(captured.iter().filter(|table| table.is_logged)),
    );
    let list = || Vec::from_iter(logged.iter().map(|table| table.relation())).join(", ");
    let create = |tables: &str| {
        let options = if settings.publishes_via_root { " WITH (publish_via_partition_root)" } else { "" };
        Some(format!("CREATE PUBLICATION {name}{tables}{options}"))
    };
    let statement = match (find(server, settings)?, settings.creation) {
        (None, Creation::Disabled) => {
            return Err(Error::bad_config(format!(
                "there is no publication {name}. Create it, or choose another {CREATION}"
            )));
        }
        (None | Some(false), Creation::Filtered) if logged.is_empty() => {
            return Err(Error::bad_config(format!(
                "{CREATION} is filtered, but no table is captured. Check the include lists"
            )));
        }
        (None, Creation::AllTables) => create(" FOR ALL TABLES"),
        (None, Creation::Filtered) => create(&format!(" FOR TABLE {}", list())),
        (None, Creation::NoTables) => create(""),
        (Some(false), Creation::Filtered) => {
            let sql = format!(
                "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = {}",
                quoted(&settings.publication)
            );
            (oids(server, &sql)? != logged.iter().map(|table| table.oid).collect())
                .then(|| format!("ALTER PUBLICATION {name} SET TABLE {}", list()))
        }
        (Some(_), _) => None,
    };
    statement.iter().try_for_each(|sql| administer(server, sql, &format!("choose another {CREATION}")))?;
    warn_of_silence(server, settings, captured)?;
    Ok(statement.is_some())
}

fn warn_of_silence(server: &mut Server, settings: &Settings, captured: &[Listed]) -> SqlResult<()> {
    let name = &settings.publication;
    let published = oids(server, &format!("SELECT relid FROM pg_get_publication_tables({})", quoted(name)))?;
    let all = BTreeSet::from_iter(captured.iter().map(|table| table.oid));
    let is_heard = |table: &Listed| {
        published.contains(&table.oid) || table.ancestors.iter().any(|oid| published.contains(oid) && all.contains(oid))
    };
    let warn = |is_meant: &dyn Fn(&Listed) -> bool, what: &str| {
        let tables = captured.iter().filter(|table| !table.is_partitioned && is_meant(table));
        let names = Vec::from_iter(tables.map(Listed::name).take(MAX_NAMED_TABLES));
        if !names.is_empty() {
            runtime::log(Level::Warn, format!("{}: {what}", names.join(", ")));
        }
    };
    warn(
        &|table| !is_heard(table),
        &format!("no changes will come, since the publication {name} does not have the table"),
    );
    warn(
        &|table| is_heard(table) && (table.identity == 'n' || (table.identity == 'd' && table.key.is_empty())),
        "the server refuses to update or delete in a published table with no replica identity. Add a primary key, or set REPLICA IDENTITY FULL",
    );
    Ok(())
}

fn set_identities(server: &mut Server, settings: &Settings, captured: &[Listed]) -> Result<()> {
    for table in captured {
        let Some((_, wanted)) = settings.identities.iter().find(|(tables, _)| tables.matches(&table.name())) else {
            continue;
        };
        let current = match table.identity {
            'd' => "DEFAULT".into(),
            'f' => "FULL".into(),
            'n' => "NOTHING".into(),
            _ => {
                let sql = format!(
                    "SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = {} AND indisreplident",
                    table.oid
                );
                format!("USING INDEX {}", Dialect::Postgres.name(&server.client.value(&sql)?))
            }
        };
        if current != *wanted {
            administer(
                server,
                &format!("ALTER TABLE {} REPLICA IDENTITY {wanted}", table.quoted()),
                "remove replica.identity.autoset.values",
            )?;
        }
    }
    Ok(())
}
