//! What the bundled connectors and transforms share.

pub mod counters;
pub mod key_stores;
pub mod old_keys;
pub mod repeats;
pub mod settings;
pub mod shares;
pub mod template;
pub mod values;

/// The protocol crates take their nonces from `getrandom`, which has no source of its own on this target.
#[cfg(target_arch = "wasm32")]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(destination: *mut u8, len: usize) -> Result<(), getrandom::Error> {
    let bytes = ferrule_sdk::runtime::random(len as u16);
    assert_eq!(bytes.len(), len);
    // SAFETY: the caller has room for `len` bytes, and `bytes` has as many.
    unsafe { destination.copy_from_nonoverlapping(bytes.as_ptr(), len) };
    Ok(())
}
