//! Copying and comparing short runs of bytes.
//!
//! A call to `memcpy` or `memcmp` costs more than the work on a few bytes, and in a guest several times more. These
//! functions instead cover a short run with its first `N` and its last `N` bytes, which may overlap.

use crate::DataError;

/// Does what [`Vec::extend_from_slice`] does.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn append_ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
        let start = out.len();
        let last = bytes.len() - N;
        out.extend_from_slice(&bytes[..N]);
        out.truncate(start + last);
        out.extend_from_slice(&bytes[last..][..N]);
    }
    match bytes.len() {
        0 => {}
        1 => out.push(bytes[0]),
        2..4 => append_ends::<2>(out, bytes),
        4..8 => append_ends::<4>(out, bytes),
        8..16 => append_ends::<8>(out, bytes),
        16..=32 => append_ends::<16>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

/// Does what [`slice::strip_prefix`] does.
#[inline(always)]
pub fn strip_prefix<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    #[inline(always)]
    fn same_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk()) & (one.last_chunk::<N>() == other.last_chunk())
    }
    let (head, rest) = bytes.split_at_checked(prefix.len())?;
    let is_same = match prefix.len() {
        0 => true,
        1..4 => same_ends::<1>(head, prefix) & (head[head.len() / 2] == prefix[prefix.len() / 2]),
        4..8 => same_ends::<4>(head, prefix),
        8..16 => same_ends::<8>(head, prefix),
        16..=32 => same_ends::<16>(head, prefix),
        _ => head == prefix,
    };
    is_same.then_some(rest)
}

/// Does what `==` does.
#[inline(always)]
pub fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && strip_prefix(one.as_bytes(), other.as_bytes()).is_some()
}

/// Does what [`Iterator::any`] does, but tests whole chunks, so that the compiler can use vector instructions.
#[inline(always)]
pub fn any(bytes: &[u8], test: impl Fn(u8) -> bool + Copy) -> bool {
    #[inline(always)]
    fn within<const N: usize>(chunk: &[u8; N], test: impl Fn(u8) -> bool) -> bool {
        // A fold would be shorter, but the compiler gives it no vector instructions in a guest.
        let mut marks = [0; N];
        for index in 0..N {
            marks[index] = u8::from(test(chunk[index]));
        }
        marks != [0; N]
    }
    if let Some(last) = bytes.last_chunk::<16>() {
        within(last, test) || bytes.as_chunks::<16>().0.iter().any(|chunk| within(chunk, test))
    } else if let Some((first, last)) = bytes.first_chunk::<8>().zip(bytes.last_chunk::<8>()) {
        within(first, test) | within(last, test)
    } else {
        bytes.iter().any(|&byte| test(byte))
    }
}

/// Empty items and defaults take no input, so a few bytes could expand to any amount of output.
pub fn check_size(output: &[u8]) -> Result<(), DataError> {
    const MAX_BYTES: usize = 128 << 20;
    if output.len() > MAX_BYTES {
        return Err(DataError::new(format!("the converted data would pass {MAX_BYTES} bytes")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agrees_with_the_standard_library_at_every_length_and_place() {
        for len in 0..70 {
            let bytes = Vec::from_iter(1..=len);
            let mut out = vec![0];
            append(&mut out, &bytes);
            assert_eq!(out, Vec::from_iter(0..=len));
            assert_eq!(strip_prefix(&[&bytes[..], b"rest"].concat(), &bytes), Some(&b"rest"[..]));
            assert!(!any(&bytes, |byte| byte == 0) && strip_prefix(&bytes, &out).is_none());
            for at in 0..bytes.len() {
                let mut changed = bytes.clone();
                changed[at] = 0;
                assert!(any(&changed, |byte| byte == 0) && strip_prefix(&changed, &bytes).is_none(), "{at} of {len}");
            }
        }
    }
}
