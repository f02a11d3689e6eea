//! What a task is told to do, and the state that it or a connector reports.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Run,
    Pause,
    /// A task that was told to stop never runs again.
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Unassigned,
    Running,
    Paused,
    Failed,
    Restarting,
    /// Only a connector has this state.
    Stopped,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub state: State,
    pub trace: Option<String>,
    /// The plugin's version.
    pub version: Option<String>,
    /// `None` stands for this worker.
    pub worker_id: Option<String>,
}

impl Status {
    pub fn set(&mut self, state: State, trace: Option<String>) {
        self.state = state;
        self.trace = trace;
    }
}
