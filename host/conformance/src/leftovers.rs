//! Checks that a connector can remove what it has left on its server.

use std::time::Duration;

use ferrule_model::ErrorKind;
use ferrule_sandbox::{Fault, Leftover};
use tokio::time::{Instant, sleep};

use crate::plugin::TestedPlugin;
use crate::verdict::{Outcome, Verdict};

/// The server has this long to notice that the task has gone.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(150);

pub async fn find(tested: &TestedPlugin) -> Result<Vec<Leftover>, Verdict> {
    Ok(tested.instantiate(None).await?.find_leftovers(&tested.connector_config).await?)
}

async fn remove(tested: &TestedPlugin, leftovers: &[Leftover]) -> Result<(), Fault> {
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    loop {
        match tested.instantiate(None).await?.remove_leftovers(&tested.connector_config, leftovers).await {
            Err(Fault::Plugin(error)) if error.kind == ErrorKind::Retriable && Instant::now() < deadline => {
                sleep(RETRY_DELAY).await;
            }
            done => return done,
        }
    }
}

/// Removes only what the other checks have made. What was there `before` them may be in use.
pub async fn are_removed(tested: &TestedPlugin, before: &[Leftover]) -> Outcome {
    let mut made = find(tested).await?;
    made.retain(|leftover| !before.contains(leftover));
    if made.is_empty() {
        return Ok("the checks have left nothing new".into());
    }
    remove(tested, &made).await?;
    if let Some(Leftover { kind, name, .. }) = find(tested).await?.iter().find(|leftover| made.contains(leftover)) {
        return Err(Verdict::Failed(format!("the {kind} {name} is still there after it was removed")));
    }
    let again = remove(tested, &made).await;
    again.map_err(|fault| Verdict::Failed(format!("removing what is gone already fails: {fault}")))?;
    Ok(format!("{} removed", made.len()))
}
