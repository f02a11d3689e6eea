//! What an import can see during a call.

use std::marker::PhantomData;

use wasmtime::component::{HasData, ResourceTable};

use super::waiting::Interruptible;

pub struct View<'a, S> {
    /// The import's own state.
    pub state: &'a mut S,
    /// The instance's open files, connections and sessions.
    pub table: &'a mut ResourceTable,
    pub interruptible: &'a Interruptible,
}

/// Tells the generated bindings to call an import through a [`View`].
pub struct HasView<S>(PhantomData<S>);

impl<S: 'static> HasData for HasView<S> {
    type Data<'a> = View<'a, S>;
}
