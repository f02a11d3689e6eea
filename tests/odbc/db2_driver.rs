//! An ODBC driver that takes Db2's connection string, and connects to PostgreSQL.
//!
//! The tests link it against PostgreSQL's driver, in which the driver manager finds every other function.

use std::ffi::{c_char, c_void};

const NUL_TERMINATED: i16 = -3;
const RTLD_NEXT: *mut c_void = -1_isize as _;
const POSTGRESQL_OPTIONS: &str = "SSLmode=disable;pqopt={gssencmode=disable application_name=Ferrule};\
    UseDeclareFetch=1;Fetch=256;Protocol=7.4-1;ByteaAsLongVarBinary=1;LFConversion=0;CommLog=0;Debug=0;";

type Pointer = *mut c_void;
type Connect = unsafe extern "C" fn(Pointer, Pointer, *const u16, i16, Pointer, i16, Pointer, u16) -> i16;

unsafe extern "C" {
    fn dlsym(library: Pointer, name: *const c_char) -> Option<Connect>;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SQLDriverConnectW(
    connection: Pointer,
    window: Pointer,
    text: *const u16,
    len: i16,
    out: Pointer,
    out_capacity: i16,
    out_len: Pointer,
    prompt: u16,
) -> i16 {
    let len = usize::try_from(len).expect("the worker passes the string's length");
    // SAFETY: the caller passes `len` characters.
    let db2 = String::from_utf16_lossy(unsafe { std::slice::from_raw_parts(text, len) });
    let postgresql = db2
        .replace("HOSTNAME=", "Servername=")
        .replace("PROTOCOL=TCPIP;", "")
        .replace("XMLDeclaration=0;", POSTGRESQL_OPTIONS);
    let text: Vec<u16> = postgresql.encode_utf16().chain([0]).collect();
    // SAFETY: PostgreSQL's function has this signature too, and gets the caller's own arguments.
    unsafe {
        let connect = dlsym(RTLD_NEXT, c"SQLDriverConnectW".as_ptr()).expect("PostgreSQL's driver is linked");
        connect(connection, window, text.as_ptr(), NUL_TERMINATED, out, out_capacity, out_len, prompt)
    }
}
