//! The calls into MIT Kerberos (RFC 2744). Its library is loaded at the first login, so no other worker needs it.
//!
//! Two invariants hold throughout:
//! - Each handle and each buffer that the library hands over is released exactly once.
//! - The library keeps no pointer to an argument after a call has returned.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;
use parking_lot::Mutex;

use super::LoginError;

const LIBRARY: &str = "libgssapi_krb5.so.2";

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const INDEFINITE: u32 = u32::MAX;
const INITIATE: c_int = 1;
/// The flags for mutual authentication, sequencing and integrity, which RFC 4752 asks for.
const FLAGS: u32 = 2 | 8 | 32;
/// Kerberos's codes for a KDC that cannot be reached, cannot be resolved or is not available, and for a ticket that
/// has expired in the meantime.
const KDC_OUTAGES: [i32; 4] = [-1_765_328_228, -1_765_328_164, -1_765_328_355, -1_765_328_352];

/// The object identifiers of Kerberos 5, of its names for principals, and of names like `service@host`.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const SERVICE_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";

/// Two threads that fill one ticket cache at once would each find it half empty.
static TICKET_CACHES: Mutex<()> = Mutex::new(());

type Handle = *mut c_void;
type Unused = *mut c_void;
type Minor = *mut u32;

#[repr(C)]
struct Buffer {
    length: usize,
    bytes: *const u8,
}

/// The layout of an object identifier, of a set of those, and of a credential store.
#[repr(C)]
struct Counted<Count, Item> {
    count: Count,
    items: *const Item,
}

type Oid = Counted<u32, u8>;
type Store = Counted<u32, [*const c_char; 2]>;

struct Calls {
    import_name: unsafe extern "C" fn(Minor, &Buffer, &Oid, &mut Handle) -> u32,
    release_name: unsafe extern "C" fn(Minor, &mut Handle) -> u32,
    acquire_cred_from: unsafe extern "C" fn(
        Minor,
        Handle,
        u32,
        &Counted<usize, Oid>,
        c_int,
        &Store,
        &mut Handle,
        Unused,
        Unused,
    ) -> u32,
    release_cred: unsafe extern "C" fn(Minor, &mut Handle) -> u32,
    init_sec_context: unsafe extern "C" fn(
        Minor,
        Handle,
        &mut Handle,
        Handle,
        &Oid,
        u32,
        u32,
        Unused,
        &Buffer,
        Unused,
        &mut Buffer,
        Unused,
        Unused,
    ) -> u32,
    delete_sec_context: unsafe extern "C" fn(Minor, &mut Handle, Unused) -> u32,
    wrap: unsafe extern "C" fn(Minor, Handle, c_int, u32, &Buffer, Unused, &mut Buffer) -> u32,
    unwrap: unsafe extern "C" fn(Minor, Handle, &Buffer, &mut Buffer, Unused, Unused) -> u32,
    display_status: unsafe extern "C" fn(Minor, u32, c_int, Unused, &mut u32, &mut Buffer) -> u32,
    release_buffer: unsafe extern "C" fn(Minor, &mut Buffer) -> u32,
    _library: Library,
}

impl Buffer {
    const EMPTY: Self = Self { length: 0, bytes: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), bytes: bytes.as_ptr() }
    }
}

fn oid(bytes: &'static [u8]) -> Oid {
    Oid { count: bytes.len() as u32, items: bytes.as_ptr() }
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: The library is the system's, and each type is that of the function in `gssapi.h` or `gssapi_ext.h`.
        unsafe {
            let library = Library::new(LIBRARY)?;
            Ok(Self {
                import_name: *library.get(b"gss_import_name")?,
                release_name: *library.get(b"gss_release_name")?,
                acquire_cred_from: *library.get(b"gss_acquire_cred_from")?,
                release_cred: *library.get(b"gss_release_cred")?,
                init_sec_context: *library.get(b"gss_init_sec_context")?,
                delete_sec_context: *library.get(b"gss_delete_sec_context")?,
                wrap: *library.get(b"gss_wrap")?,
                unwrap: *library.get(b"gss_unwrap")?,
                display_status: *library.get(b"gss_display_status")?,
                release_buffer: *library.get(b"gss_release_buffer")?,
                _library: library,
            })
        }
    }

    fn get() -> Result<&'static Self, LoginError> {
        static CALLS: OnceLock<Calls> = OnceLock::new();
        if let Some(calls) = CALLS.get() {
            return Ok(calls);
        }
        let remedy = "Install MIT Kerberos, which is libgssapi-krb5-2 on Debian and krb5-libs on Red Hat";
        let calls = Self::load().map_err(|_| LoginError::Refused(format!("{LIBRARY} cannot be loaded. {remedy}")))?;
        Ok(CALLS.get_or_init(|| calls))
    }

    /// Copies and releases a buffer that the library has filled, or has left empty.
    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.bytes.is_null() {
            return Vec::new();
        }
        // SAFETY: The library made the buffer with this length, and it is released only after the copy.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.bytes, buffer.length).to_vec();
            (self.release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }

    /// Makes a call that takes a place for its minor status, and returns its major status unless that is an error.
    fn check(&self, call: impl FnOnce(Minor) -> u32) -> Result<u32, LoginError> {
        let mut minor = 0;
        let major = call(&mut minor);
        if matches!(major, COMPLETE | CONTINUE_NEEDED) {
            return Ok(major);
        }
        let (code, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        let mut text = Buffer::EMPTY;
        // SAFETY: All pointers are valid for the call, and the mechanism may be null.
        unsafe { (self.display_status)(&mut 0, code, kind, null_mut(), &mut 0, &mut text) };
        let message = format!("Kerberos: {}", String::from_utf8_lossy(&self.take(text)));
        Err(if KDC_OUTAGES.contains(&minor.cast_signed()) {
            LoginError::Outage(message)
        } else {
            LoginError::Refused(message)
        })
    }
}

struct Name(&'static Calls, Handle);

impl Name {
    fn import(calls: &'static Calls, text: &str, kind: &'static [u8]) -> Result<Self, LoginError> {
        let mut name = Self(calls, null_mut());
        // SAFETY: All pointers are valid for the call.
        calls.check(|minor| unsafe {
            (calls.import_name)(minor, &Buffer::of(text.as_bytes()), &oid(kind), &mut name.1)
        })?;
        Ok(name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: The handle is the library's, or null.
        unsafe { (self.0.release_name)(&mut 0, &mut self.1) };
    }
}

pub struct Credential(&'static Calls, Handle);

impl Credential {
    /// `store` says where the keys and the tickets are. This blocks while the KDC is asked for a ticket.
    pub fn acquire(principal: Option<&str>, store: &[(&CStr, String)]) -> Result<Self, LoginError> {
        let calls = Calls::get()?;
        let name = principal.map(|principal| Name::import(calls, principal, PRINCIPAL_NAME)).transpose()?;
        let name_handle = name.as_ref().map_or(null_mut(), |name| name.1);
        let values = store.iter().map(|(_, value)| CString::new(value.as_str())).collect::<Result<Vec<_>, _>>();
        let values = values.map_err(|_| LoginError::Refused("Kerberos: a name has a NUL character".into()))?;
        let elements =
            Vec::from_iter(store.iter().zip(&values).map(|((key, _), value)| [key.as_ptr(), value.as_ptr()]));
        let store = Store { count: elements.len() as u32, items: elements.as_ptr() };
        let mechanism = oid(KERBEROS);
        let mechanisms = Counted { count: 1, items: &raw const mechanism };
        let mut credential = Self(calls, null_mut());
        let handle = &mut credential.1;
        let _only_user = TICKET_CACHES.lock();
        // SAFETY: All pointers are valid for the call. The name and the last two results may be null.
        calls.check(|minor| unsafe {
            (calls.acquire_cred_from)(
                minor,
                name_handle,
                INDEFINITE,
                &mechanisms,
                INITIATE,
                &store,
                handle,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(credential)
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        // SAFETY: The handle is the library's, or null.
        unsafe { (self.0.release_cred)(&mut 0, &mut self.1) };
    }
}

pub struct SecurityContext {
    calls: &'static Calls,
    credential: Credential,
    service: Name,
    handle: Handle,
    is_established: bool,
}

impl SecurityContext {
    /// `service` has the form `kafka@host`.
    pub fn new(credential: Credential, service: &str) -> Result<Self, LoginError> {
        let calls = credential.0;
        let service = Name::import(calls, service, SERVICE_NAME)?;
        Ok(Self { calls, credential, service, handle: null_mut(), is_established: false })
    }

    pub fn is_established(&self) -> bool {
        self.is_established
    }

    /// Takes the server's token and returns the next for it. The first step may ask the KDC for a ticket.
    pub fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, LoginError> {
        let Self { calls, credential, service, handle, .. } = self;
        let mut output = Buffer::EMPTY;
        let _only_user = TICKET_CACHES.lock();
        // SAFETY: The handles are live, and the other pointers are valid for the call or may be null.
        let status = calls.check(|minor| unsafe {
            (calls.init_sec_context)(
                minor,
                credential.1,
                handle,
                service.1,
                &oid(KERBEROS),
                FLAGS,
                0,
                null_mut(),
                &Buffer::of(token),
                null_mut(),
                &mut output,
                null_mut(),
                null_mut(),
            )
        });
        let output = calls.take(output);
        self.is_established = status? == COMPLETE;
        Ok(output)
    }

    pub fn unwrap(&self, token: &[u8]) -> Result<Vec<u8>, LoginError> {
        let mut output = Buffer::EMPTY;
        // SAFETY: The context is live, and the other pointers are valid for the call or may be null.
        self.calls.check(|minor| unsafe {
            (self.calls.unwrap)(minor, self.handle, &Buffer::of(token), &mut output, null_mut(), null_mut())
        })?;
        Ok(self.calls.take(output))
    }

    /// Signs the message, and does not encrypt it.
    pub fn wrap(&self, message: &[u8]) -> Result<Vec<u8>, LoginError> {
        let mut output = Buffer::EMPTY;
        // SAFETY: The context is live, and the other pointers are valid for the call or may be null.
        self.calls.check(|minor| unsafe {
            (self.calls.wrap)(minor, self.handle, 0, 0, &Buffer::of(message), null_mut(), &mut output)
        })?;
        Ok(self.calls.take(output))
    }
}

impl Drop for SecurityContext {
    fn drop(&mut self) {
        // SAFETY: The handle is the library's, or null, which it refuses without harm.
        unsafe { (self.calls.delete_sec_context)(&mut 0, &mut self.handle, null_mut()) };
    }
}
