//! The `zstd` import.

use zstd_safe::{DCtx, InBuffer, OutBuffer};

use super::io::{IoError, IoResult, blocking};
use super::view::View;
use crate::bindings::host::zstd::Host;

const MAX_BYTES: usize = 64 << 20;
const MAX_LEVEL: u8 = 19;

pub struct Zstd;

fn failed(code: usize) -> IoError {
    IoError::other(format!("zstd: {}", zstd_safe::get_error_name(code)))
}

fn too_large() -> IoError {
    IoError::other(format!("zstd: the data may have {MAX_BYTES} bytes"))
}

fn compress(data: &[u8], level: u8) -> IoResult<Vec<u8>> {
    if data.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut compressed = vec![0; zstd_safe::compress_bound(data.len())];
    let len = zstd_safe::compress(&mut compressed[..], data, level.clamp(1, MAX_LEVEL).into()).map_err(failed)?;
    compressed.truncate(len);
    Ok(compressed)
}

/// A frame need not say how much it holds.
fn decompress(compressed: &[u8]) -> IoResult<Vec<u8>> {
    let mut context = DCtx::create();
    let mut input = InBuffer::around(compressed);
    let mut data = Vec::new();
    let mut chunk = vec![0; DCtx::out_size()];
    loop {
        let mut output = OutBuffer::around(&mut chunk[..]);
        let expected = context.decompress_stream(&mut output, &mut input).map_err(failed)?;
        let is_full = output.pos() == DCtx::out_size();
        data.extend_from_slice(output.as_slice());
        match (input.pos() == compressed.len(), expected) {
            _ if data.len() > MAX_BYTES => return Err(too_large()),
            (true, 0) => return Ok(data),
            (true, _) if !is_full => return Err(IoError::other("zstd: the data ends within a frame")),
            _ => {}
        }
    }
}

impl Host for View<'_, Zstd> {
    async fn compress(&mut self, data: Vec<u8>, level: u8) -> IoResult<Vec<u8>> {
        blocking(move || compress(&data, level)).await
    }

    async fn decompress(&mut self, data: Vec<u8>) -> IoResult<Vec<u8>> {
        blocking(move || decompress(&data)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_frames_within_the_limit_are_read() {
        let data = vec![7; 1 << 20];
        let frame = compress(&data, 3).unwrap();
        assert_eq!(decompress(&frame).unwrap(), data);
        assert!(decompress(&frame[..frame.len() - 1]).unwrap_err().message.contains("ends within"));
        assert!(decompress(&frame.repeat(65)).unwrap_err().message.contains("may have"));
        assert!(decompress(b"not a frame").is_err());
    }
}
