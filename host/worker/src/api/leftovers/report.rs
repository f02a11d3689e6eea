//! Leftovers, as an operator is shown them.

use std::collections::BTreeSet;

use ferrule_deploy::Deployment;
use ferrule_sandbox::Leftover;
use serde::Serialize;

const MAX_IN_SUMMARY: usize = 10;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
pub struct ShownLeftover {
    kind: String,
    name: String,
    server: String,
}

/// What the deleted connectors of one name have left.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Leftovers {
    pub connector: String,
    #[schema(value_type = Vec<ShownLeftover>)]
    leftovers: BTreeSet<ShownLeftover>,
    /// Why there may be more, such as a server that cannot be reached.
    pub(super) error: Option<String>,
}

impl Leftovers {
    pub(super) fn new(connector: &str, error: Option<String>) -> Self {
        Self { connector: connector.into(), leftovers: BTreeSet::new(), error }
    }

    pub(super) fn add(&mut self, deployment: &Deployment, found: &[Leftover]) {
        self.leftovers.extend(found.iter().map(|Leftover { kind, name, server }| ShownLeftover {
            kind: deployment.redact(kind),
            name: deployment.redact(name),
            server: deployment.redact(server),
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.leftovers.is_empty() && self.error.is_none()
    }

    /// Returns a sentence that names the first few.
    pub fn summary(&self) -> String {
        let describe =
            |ShownLeftover { kind, name, server }: &_| format!("the {kind:.50} {name:.130} on {server:.130}");
        let mut parts = Vec::from_iter(self.leftovers.iter().take(MAX_IN_SUMMARY).map(describe));
        if self.leftovers.len() > MAX_IN_SUMMARY {
            parts.push(format!("{} more", self.leftovers.len() - MAX_IN_SUMMARY));
        }
        match &self.error {
            Some(error) if parts.is_empty() => format!("What the connector has left is not known: {error:.500}"),
            _ => format!("The connector has left {}", parts.join(", ")),
        }
    }
}
