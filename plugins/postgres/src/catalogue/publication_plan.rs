//! What must be done before the server sends the changes of every captured table.
//!
//! The server refuses to update or delete in a published table that has no replica identity. So a publication that we
//! create lists its tables, and each gets an identity before it is added. No table is ever taken out, since another
//! connector may read it, and adding it again would erase its filters.

use std::collections::BTreeSet;

use ferrule_lib_sql::{PostgresQuoting, Quoting};

use super::ReplicaIdentity;
use super::publication::{COMMENT_PREFIX, Publication};
use super::routing::{LeafTable, Routing, TableDetails};
use crate::settings::{AUTOCREATE_MODE, AutocreateMode, IDENTITIES, Settings};

const MAX_NAMED_TABLES: usize = 20;
/// A statement locks each table that it names.
const TABLES_PER_STATEMENT: usize = 100;
const EXCLUDE_HINT: &str = "leave it out by table.include.list or table.exclude.list";

pub struct PlannedStatement {
    pub sql: String,
    /// The tables whose changes do not come until it has run.
    pub tables: Vec<String>,
    /// It takes an exclusive lock, so the application's statements wait while it does.
    pub is_exclusive: bool,
}

#[derive(Default)]
pub struct PublicationPlan {
    /// Once these have run, a new plan may have more.
    pub statements: Vec<PlannedStatement>,
    /// The reasons why changes would be missing, each with its remedy.
    pub errors: Vec<String>,
    /// A message about the captured tables whose changes are not in the WAL.
    pub unlogged_tables: Option<String>,
    pub warnings: Vec<String>,
}

/// Leaves the rest out, so that a message stays readable.
fn join_first_few(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().saturating_sub(MAX_NAMED_TABLES);
    let shown = Vec::from_iter(items.take(MAX_NAMED_TABLES)).join(separator);
    if more == 0 { shown } else { format!("{shown} /* and {more} more */") }
}

fn names(tables: &[&TableDetails]) -> String {
    join_first_few(tables.iter().map(|table| table.info.name()), ", ")
}

/// Returns the clause that follows REPLICA IDENTITY.
fn current_identity(table: &TableDetails) -> String {
    match (table.info.identity, &table.identity_index) {
        (ReplicaIdentity::Default, _) => "DEFAULT".into(),
        (ReplicaIdentity::Full, _) => "FULL".into(),
        (ReplicaIdentity::Index, Some(index)) => format!("USING INDEX {}", PostgresQuoting.identifier(index)),
        _ => "NOTHING".into(),
    }
}

fn configured_identity<'a>(settings: &'a Settings, table: &TableDetails) -> Option<&'a str> {
    let own = table.info.name();
    let matching = |name: &String| settings.identities.iter().find(|(tables, _)| tables.matches(name));
    // A parent's index has another name in each partition.
    let inherited = || table.info.parents.iter().filter_map(matching).find(|(_, clause)| !clause.starts_with("USING"));
    matching(&own).or_else(inherited).map(|(_, clause)| clause.as_str())
}

fn is_usable(table: &TableDetails, identity: &str) -> bool {
    identity != "NOTHING" && (identity != "DEFAULT" || table.has_immediate_key)
}

fn alter_identity(table: &TableDetails, identity: &str) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY {identity}", table.info.quoted())
}

struct Planner<'a> {
    routing: &'a Routing,
    settings: &'a Settings,
    /// The publication that exists, or the one that will be created.
    publication: &'a Publication,
    is_managed: bool,
    name: String,
    /// Each table whose identity must change, with the new one.
    identities: Vec<(&'a TableDetails, &'a str)>,
    plan: PublicationPlan,
}

impl PublicationPlan {
    pub fn new(routing: &Routing, settings: &Settings) -> Self {
        let planned = Publication::planned(settings, routing.version);
        let publication = routing.publication.as_ref().unwrap_or(&planned);
        let mut planner = Planner {
            routing,
            settings,
            publication,
            is_managed: publication.is_managed(settings),
            name: PostgresQuoting.identifier(&settings.publication),
            identities: Vec::new(),
            plan: Self::default(),
        };
        planner.run();
        planner.plan
    }

    /// An unlogged table stops only a connector that has not started yet.
    pub fn error_at_first_start(&self, settings: &Settings) -> Option<&String> {
        self.errors.first().or(self.unlogged_tables.as_ref().filter(|_| settings.is_strict))
    }
}

impl<'a> Planner<'a> {
    fn run(&mut self) {
        let name = &self.name;
        if self.routing.publication.is_none() && self.settings.autocreate_mode == AutocreateMode::Disabled {
            let error = format!("there is no publication {name}. Create it, or choose another {AUTOCREATE_MODE}");
            self.plan.errors.push(error);
            return;
        }
        self.check_operations();
        let missing = self.choose_identities();
        let additions = self.replace_partitions_by_roots(&missing);
        if self.routing.publication.is_none() {
            self.plan.statements.push(PlannedStatement {
                sql: self.create_statement(),
                tables: Vec::new(),
                is_exclusive: false,
            });
        }
        let can_add = self.is_managed
            && self.publication.may_be_altered
            && additions.iter().chain(self.identities.iter().map(|(table, _)| table)).all(|table| table.is_owned);
        if !additions.is_empty() && !can_add {
            self.ask_administrator(&additions);
        }
        for (table, identity) in &self.identities {
            let sql = alter_identity(table, identity);
            self.plan.statements.push(PlannedStatement { sql, tables: vec![table.info.name()], is_exclusive: true });
        }
        if can_add {
            self.add(additions);
        }
    }

    /// With `errors.strict=false` the task goes on, as Debezium's does.
    fn report(&mut self, problem: String) {
        if self.settings.is_strict { self.plan.errors.push(problem) } else { self.plan.warnings.push(problem) }
    }

    fn check_operations(&mut self) {
        for (op, word) in [("c", "inserts"), ("u", "updates"), ("d", "deletes"), ("t", "truncates")] {
            if !self.publication.operations.contains(op) && !self.settings.rules.skips(op) {
                self.report(format!(
                    "the publication {0} publishes no {word}. Run ALTER PUBLICATION {0} SET (publish = 'insert, update, \
                     delete, truncate'), or add {op} to skipped.operations",
                    self.name
                ));
            }
        }
    }

    /// Returns the tables that are yet to be published, and can be.
    fn choose_identities(&mut self) -> Vec<&'a TableDetails> {
        let routing = self.routing;
        let mut missing = Vec::new();
        let mut unlogged_tables = Vec::new();
        let mut unwritable = Vec::new();
        for table in routing.captured_parents(self.settings) {
            self.change_identity(table, configured_identity(self.settings, table));
        }
        for leaf in &routing.leaves {
            let table = routing.details(leaf.oid);
            if !table.info.is_logged {
                unlogged_tables.push(table);
                continue;
            }
            let is_published = leaf.entry.is_some() || self.publication.is_for_all;
            let current = current_identity(table);
            let lacks_identity = !is_usable(table, &current) && table.info.identity != ReplicaIdentity::Nothing;
            let automatic = (lacks_identity && (self.is_managed || !is_published)).then_some("FULL");
            let configured = configured_identity(self.settings, table);
            let wanted = configured.or(automatic);
            if wanted.is_none_or(|wanted| wanted == current) {
                self.check_key(table);
            }
            let write_blocker = self.write_blocker(table, wanted.unwrap_or(&current));
            match write_blocker {
                _ if leaf.is_sent_as_uncaptured => self.report_uncaptured_root(leaf),
                Some(write_blocker) if !is_published => self.report(format!(
                    "{} cannot be published, since the server would then refuse to update it. {write_blocker}, or {EXCLUDE_HINT}",
                    table.info.name()
                )),
                Some(_) => {
                    unwritable.push(table);
                    self.change_identity(table, configured);
                }
                None => {
                    self.change_identity(table, if self.is_managed { wanted } else { configured });
                    if !is_published { missing.push(table); }
                }
            }
        }
        if !unwritable.is_empty() && self.publication.operations.contains(['u', 'd']) {
            self.plan.warnings.push(format!(
                "{}: the server refuses to update or delete in a published table with no usable replica identity. \
                 Add a primary key, or set REPLICA IDENTITY FULL",
                names(&unwritable)
            ));
        }
        self.plan.unlogged_tables = (!unlogged_tables.is_empty()).then(|| {
            let tables = names(&unlogged_tables);
            format!(
                "{tables}: an unlogged table has no changes in the WAL. Run ALTER TABLE with SET LOGGED, or {EXCLUDE_HINT}"
            )
        });
        missing
    }

    /// An update of the primary key would leave its old row behind, since the WAL would not have the old key.
    fn check_key(&mut self, table: &TableDetails) {
        let is_covered = table.info.key.iter().all(|column| table.identity_columns.contains(column));
        if table.info.identity == ReplicaIdentity::Index
            && table.identity_index.is_some()
            && !is_covered
            && !self.settings.has_custom_keys
        {
            self.report(format!(
                "the replica identity of {} lacks its primary key. Run {}, or name that index's columns in \
                 message.key.columns",
                table.info.name(),
                alter_identity(table, "FULL")
            ));
        }
    }

    fn change_identity(&mut self, table: &'a TableDetails, wanted: Option<&'a str>) {
        if let Some(wanted) = wanted.filter(|wanted| *wanted != current_identity(table)) {
            self.identities.push((table, wanted));
        }
    }

    /// Returns the remedy, if the server would refuse writes to the table once it is published with this identity.
    fn write_blocker(&self, table: &TableDetails, identity: &str) -> Option<String> {
        if !is_usable(table, identity) {
            let is_configured = configured_identity(self.settings, table).is_some();
            return Some(if is_configured {
                format!("Give it FULL in {IDENTITIES}")
            } else {
                format!("Run {}", alter_identity(table, "FULL"))
            });
        }
        // From this version, an identity must not have a generated column that is not published.
        if self.routing.version < 18 {
            return None;
        }
        let is_in_identity = |column: &String| identity == "FULL" || table.info.key.contains(column);
        if identity == "FULL" && table.has_virtual_column {
            Some("It has a virtual column, so give it a primary key and REPLICA IDENTITY DEFAULT".into())
        } else if !self.publication.has_generated_columns && table.stored_columns.iter().any(is_in_identity) {
            Some(format!("Run ALTER PUBLICATION {} SET (publish_generated_columns = stored)", self.name))
        } else {
            None
        }
    }

    fn report_uncaptured_root(&mut self, leaf: &LeafTable) {
        self.report(format!(
            "the publication {} sends the changes of {} under the name of a partitioned table that is not captured. \
             Capture that table, or choose another publication.name",
            self.name,
            self.routing.details(leaf.oid).info.name()
        ));
    }

    /// A partitioned table with a key stands for all its partitions, since any that it gets later has that key too.
    fn replace_partitions_by_roots(&self, missing: &[&'a TableDetails]) -> Vec<&'a TableDetails> {
        let ready =
            missing.iter().filter(|table| table.info.identity != ReplicaIdentity::Nothing && table.has_immediate_key);
        let ready = BTreeSet::from_iter(ready.map(|table| table.info.oid));
        let mut roots = Vec::from_iter(self.routing.captured_parents(self.settings));
        roots.retain(|root| {
            let is_published = self.publication.entry(&root.info).is_some() || self.publication.is_for_all;
            root.has_immediate_key
                && root.info.ancestors.is_empty()
                && !is_published
                && self.is_managed
                && self.routing.partitions(root.info.oid).iter().all(|leaf| ready.contains(leaf))
        });
        let covered = BTreeSet::from_iter(roots.iter().flat_map(|root| self.routing.partitions(root.info.oid)));
        roots.extend(missing.iter().filter(|table| !covered.contains(&table.info.oid)));
        roots
    }

    fn options(&self) -> String {
        let options = [
            self.publication.is_via_root.then_some("publish_via_partition_root"),
            self.publication.has_generated_columns.then_some("publish_generated_columns = stored"),
        ];
        let options = Vec::from_iter(options.into_iter().flatten()).join(", ");
        if options.is_empty() { options } else { format!(" WITH ({options})") }
    }

    fn create_statement(&self) -> String {
        let name = &self.name;
        let tables = if self.publication.is_for_all { " FOR ALL TABLES" } else { "" };
        let comment = PostgresQuoting.literal(&format!("{COMMENT_PREFIX}{}", self.settings.slot));
        format!("CREATE PUBLICATION {name}{tables}{}; COMMENT ON PUBLICATION {name} IS {comment}", self.options())
    }

    fn ask_administrator(&mut self, tables: &[&TableDetails]) {
        let name = &self.name;
        let keyless = tables.iter().filter(|table| !is_usable(table, &current_identity(table)));
        let mut script = Vec::from_iter(keyless.take(MAX_NAMED_TABLES).map(|table| alter_identity(table, "FULL")));
        let list = join_first_few(tables.iter().map(|table| table.info.relation()), ", ");
        script.push(if self.routing.publication.is_none() && self.is_managed {
            format!("CREATE PUBLICATION {name} FOR TABLE {list}{}", self.options())
        } else {
            format!("ALTER PUBLICATION {name} ADD TABLE {list}")
        });
        let cause = if self.is_managed { ", and the user does not own both" } else { "" };
        let problem = format!(
            "no changes of {} would come, since the publication {name} does not have the table{cause}. \
             Have an administrator run {}, or {EXCLUDE_HINT}",
            names(tables),
            script.join("; ")
        );
        // An operator who asks for an empty publication can add to it only once it exists.
        if self.routing.publication.is_some() || self.is_managed {
            self.report(problem);
        }
    }

    /// A table whose identity must change first is left to the next plan.
    fn add(&mut self, mut tables: Vec<&TableDetails>) {
        let changing = BTreeSet::from_iter(self.identities.iter().map(|(table, _)| table.info.oid));
        tables.retain(|table| !changing.contains(&table.info.oid));
        for group in tables.chunks(TABLES_PER_STATEMENT) {
            let list = Vec::from_iter(group.iter().map(|table| table.info.relation())).join(", ");
            self.plan.statements.push(PlannedStatement {
                sql: format!("ALTER PUBLICATION {} ADD TABLE {list}", self.name),
                tables: group.iter().map(|table| table.info.name()).collect(),
                is_exclusive: false,
            });
        }
    }
}
