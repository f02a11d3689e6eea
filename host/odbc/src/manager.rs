//! Defines the C functions that `odbc-api` calls, and forwards them to unixODBC's driver manager.
//!
//! The driver manager is loaded on first use, so the worker builds and runs where no ODBC is installed.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::sync::OnceLock;

use ferrule_model::odbc::{Fault, OdbcError};
use libloading::Library;
use odbc_api::Environment;

use crate::errors::classify;

const UNIX_ODBC: &str = "libodbc.so.2";
const SQL_ERROR: i16 = -1;

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// A failed load is tried again at the next call, so installing unixODBC needs no restart.
pub fn environment() -> Result<&'static Environment, OdbcError> {
    if LIBRARY.get().is_none() {
        // SAFETY: it is the system's driver manager, whose initialisers have no preconditions.
        let library = unsafe { Library::new(UNIX_ODBC) }.map_err(|error| {
            OdbcError::new(
                Fault::Setup,
                format!("{error}. Install unixODBC on the worker, for example: apt-get install unixodbc"),
            )
        })?;
        let _ = LIBRARY.set(library);
    }
    odbc_api::environment().map_err(classify)
}

type Pointer = *mut c_void;

macro_rules! forward {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> i16 {
            static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($ty),*) -> i16>> = OnceLock::new();
            // SAFETY: the type is the one that ODBC gives this name, and the library is never unloaded.
            let function = FUNCTION.get_or_init(|| Some(*unsafe { LIBRARY.get()?.get(stringify!($name).as_bytes()) }.ok()?));
            // SAFETY: the caller keeps the rules of the real function.
            function.map_or(SQL_ERROR, |function| unsafe { function($($argument),*) })
        }
    )*};
}

forward! {
    SQLAllocHandle(kind: i16, parent: Pointer, handle: Pointer);
    SQLFreeHandle(kind: i16, handle: Pointer);
    SQLSetEnvAttr(environment: Pointer, attribute: i32, value: Pointer, len: i32);
    SQLSetConnectAttrW(connection: Pointer, attribute: i32, value: Pointer, len: i32);
    SQLSetStmtAttrW(statement: Pointer, attribute: i32, value: Pointer, len: i32);
    SQLDriverConnectW(connection: Pointer, window: Pointer, text: Pointer, len: i16, out: Pointer, room: i16, out_len: Pointer, prompt: u16);
    SQLDisconnect(connection: Pointer);
    SQLEndTran(kind: i16, handle: Pointer, completion: i16);
    SQLBindParameter(
        statement: Pointer, number: u16, direction: i16, c_type: i16, sql_type: i16, size: usize, digits: i16, value: Pointer,
        room: isize, indicator: Pointer
    );
    SQLExecDirectW(statement: Pointer, text: Pointer, len: i32);
    SQLExecute(statement: Pointer);
    SQLParamData(statement: Pointer, value: Pointer);
    SQLPutData(statement: Pointer, data: Pointer, len: isize);
    SQLNumResultCols(statement: Pointer, count: Pointer);
    SQLRowCount(statement: Pointer, count: Pointer);
    SQLFetch(statement: Pointer);
    SQLGetData(statement: Pointer, column: u16, c_type: i16, value: Pointer, room: isize, indicator: Pointer);
    SQLCloseCursor(statement: Pointer);
    SQLFreeStmt(statement: Pointer, option: u16);
    SQLGetDiagRecW(kind: i16, handle: Pointer, number: i16, state: Pointer, code: Pointer, text: Pointer, room: i16, len: Pointer);
}
