//! Writes replayed dead letters.

use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::files::PendingFile;
use super::ledger::Store;

/// A replayed record has objects of its own, so that a second replay changes nothing.
pub async fn write_replayed(store: Rc<Store>, files: Vec<PendingFile>) -> Result<()> {
    for mut file in files {
        file.finish().await?;
        let mut call = store.bucket.put(&file.key).stored(file.content.region(0..file.content.len()));
        if store.is_conditional {
            call = call.header("if-none-match", "*");
        }
        if store.is_tagged {
            let (name, tags) = file.tags();
            call = call.header(&name, tags);
        }
        call.send(&[412]).await?;
    }
    Ok(())
}
