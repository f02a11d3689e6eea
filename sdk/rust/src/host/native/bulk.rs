//! The fake host's scratch files, which are in memory, and its requests, which are answered at once.

use std::cell::RefCell;
use std::io;

use super::{FAKE_HOST, send};
use crate::aws::Login;
use crate::host::types::IoResult;
use crate::http::Request;
use crate::requests::StoredBody;

pub(crate) struct ScratchFile(RefCell<Vec<u8>>);

impl ScratchFile {
    pub(crate) fn create() -> io::Result<Self> {
        Ok(Self(RefCell::default()))
    }

    pub(crate) fn write(&self, position: u64, data: &[u8]) -> io::Result<()> {
        let mut content = self.0.borrow_mut();
        let mut cursor = io::Cursor::new(&mut *content);
        cursor.set_position(position);
        io::Write::write_all(&mut cursor, data)
    }

    pub(crate) fn read(&self, position: u64, len: u32) -> io::Result<Vec<u8>> {
        let start = position as usize;
        let data = self.0.borrow().get(start..start + len as usize).map(Vec::from);
        data.ok_or_else(|| io::Error::other("a read must lie within its scratch file"))
    }
}

/// A native test's requests are not signed.
pub(crate) fn sign(_: &Login, _: &str, _: &str, headers: &[(String, String)]) -> IoResult<Vec<(String, String)>> {
    Ok(headers.into())
}

pub(crate) fn start_request(mut request: Request, stored: Option<StoredBody<'_>>, timeout_ms: u32) -> IoResult<u64> {
    if let Some(StoredBody { file, pieces }) = stored {
        let pieces = pieces.into_iter().map(|(position, len)| file.read(position, len));
        request.body = pieces.collect::<IoResult<Vec<_>>>()?.concat();
    }
    let response = send(&request, timeout_ms);
    FAKE_HOST.with_borrow_mut(|host| {
        host.last_request += 1;
        host.responses.insert(host.last_request, response);
        Ok(host.last_request)
    })
}

pub(crate) mod requests {
    use super::{FAKE_HOST, IoResult};
    use crate::http::Response;

    pub(crate) fn set_tls(_options: &crate::tcp::TlsOptions) {}

    pub(crate) fn take(_timeout_ms: u32) -> Option<(u64, IoResult<Response>)> {
        FAKE_HOST.with_borrow_mut(|host| host.responses.pop_first())
    }

    pub(crate) fn cancel(number: u64) {
        FAKE_HOST.with_borrow_mut(|host| host.responses.remove(&number));
    }
}

pub(crate) mod zstd {
    use std::io;

    const NO_ZSTD: &str = "Zstandard is done by the worker, so a native test cannot use it";

    pub(crate) fn compress(_data: &[u8], _level: u8) -> io::Result<Vec<u8>> {
        Err(io::Error::other(NO_ZSTD))
    }

    pub(crate) fn decompress(_data: &[u8]) -> io::Result<Vec<u8>> {
        Err(io::Error::other(NO_ZSTD))
    }
}
