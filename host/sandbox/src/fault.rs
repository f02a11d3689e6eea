//! How a call into a plugin fails.

const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The plugin returned an error, and can be called again.
    #[error(transparent)]
    Plugin(#[from] ferrule_model::Error),
    /// The plugin trapped, or was stopped at a limit. Its instance cannot be used again.
    #[error("{0}")]
    Trap(String),
    /// The plugin broke the contract, so a restart would not help.
    #[error("the plugin broke the contract: {0}")]
    Breach(String),
}

/// Cuts a text from a guest to the length that logs and statuses accept.
pub fn truncate_message(message: &mut String) {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
}
