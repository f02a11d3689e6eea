//! The set-up that the imports' tests share.

use std::sync::Arc;

use wasmtime::component::{Resource, ResourceTable};

use super::view::View;
use super::waiting::Interruptible;
use crate::grants::Grants;

/// This limit is long enough that no test reaches it.
pub const TIMEOUT_MS: u32 = 60_000;

/// The view's table holds one handle, so a second one meets the limit.
pub fn view<S>(state: S) -> View<'static, S> {
    let mut table = ResourceTable::new();
    table.set_max_capacity(1);
    View { state: Box::leak(state.into()), table: Box::leak(table.into()), interruptible: &Interruptible::Never }
}

pub fn grants(key: &str, value: impl ToString) -> Arc<Grants> {
    Grants::derive(Arc::default(), &[], &[(key.into(), value.to_string())].into()).unwrap().into()
}

pub fn borrow<T>(handle: &Resource<T>) -> Resource<T> {
    Resource::new_borrow(handle.rep())
}
