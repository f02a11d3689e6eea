use ferrule_model::plugin::PluginKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Unassigned,
    Running,
    Paused,
    Failed,
    Restarting,
    /// Connectors only.
    Stopped,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub state: State,
    pub trace: Option<String>,
    /// Of the plugin.
    pub version: Option<String>,
    /// `None` is this worker.
    pub worker_id: Option<String>,
}

impl Status {
    pub(crate) fn set(&mut self, state: State, trace: Option<String>) {
        (self.state, self.trace) = (state, trace);
    }
}

#[derive(Clone, Debug)]
pub struct ConnectorStatus {
    pub name: String,
    /// `None` while its plugin is missing.
    pub kind: Option<PluginKind>,
    pub connector: Status,
    /// By task number.
    pub tasks: Vec<Status>,
}
