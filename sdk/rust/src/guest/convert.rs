//! Converts the values that cross the component's boundary.

use std::cell::RefCell;

use ferrule_model::{Batch, Error, wire};

use crate::Result;
use crate::bindings::imports::{records, types};

pub type WitResult<T> = Result<T, types::Error>;
pub type Pairs = Vec<(String, String)>;

thread_local! {
    static SENDER: RefCell<wire::Sender> = RefCell::default();
    static RECEIVER: RefCell<wire::Receiver> = RefCell::default();
}

pub fn send(batch: Batch) -> records::Batch {
    SENDER.with_borrow_mut(|sender| sender.send(batch)).into()
}

pub fn receive(batch: records::Batch) -> Result<Batch> {
    RECEIVER.with_borrow_mut(|receiver| receiver.receive(batch.into())).map_err(Error::fatal)
}

pub fn convert_all<A: Into<B>, B, C: FromIterator<B>>(items: impl IntoIterator<Item = A>) -> C {
    items.into_iter().map(Into::into).collect()
}
