//! Copying and comparing the short runs of bytes that values are made of.

/// As `extend_from_slice`, whose call to `memcpy` costs more than a short copy, and in a guest several times more.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [std::mem::MaybeUninit<u8>], from: &[u8]) {
        let last = from.len() - N;
        to[..N].write_copy_of_slice(&from[..N]);
        to[last..].write_copy_of_slice(&from[last..]);
    }
    let len = bytes.len();
    out.reserve(len);
    let to = &mut out.spare_capacity_mut()[..len];
    match len {
        0 => {}
        1..4 => [0, len / 2, len - 1].into_iter().for_each(|at| _ = to[at].write(bytes[at])),
        4..8 => ends::<4>(to, bytes),
        8..16 => ends::<8>(to, bytes),
        16..=32 => ends::<16>(to, bytes),
        _ => _ = to.write_copy_of_slice(bytes),
    }
    // SAFETY: each arm has written all `len` bytes.
    unsafe { out.set_len(out.len() + len) };
}

/// As the slice's own, without a call to `memcmp`.
#[inline(always)]
pub fn strip_prefix<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    #[inline(always)]
    fn ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk()) & (one.last_chunk::<N>() == other.last_chunk())
    }
    let (head, rest) = bytes.split_at_checked(prefix.len())?;
    let is_same = match prefix.len() {
        0 => true,
        1..4 => ends::<1>(head, prefix) & (head[head.len() / 2] == prefix[prefix.len() / 2]),
        4..8 => ends::<4>(head, prefix),
        8..16 => ends::<8>(head, prefix),
        16..=32 => ends::<16>(head, prefix),
        _ => head == prefix,
    };
    is_same.then_some(rest)
}

/// As `==`, likewise.
#[inline(always)]
pub fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && strip_prefix(one.as_bytes(), other.as_bytes()).is_some()
}

/// As `any`, with no early exit, so that the compiler can use vector instructions.
#[inline(always)]
pub fn any(bytes: &[u8], test: impl Fn(u8) -> bool + Copy) -> bool {
    #[inline(always)]
    fn within<const N: usize>(chunk: &[u8; N], test: impl Fn(u8) -> bool) -> bool {
        chunk.iter().fold(false, |found, &byte| found | test(byte))
    }
    if let Some(last) = bytes.last_chunk::<16>() {
        within(last, test) || bytes.as_chunks::<16>().0.iter().any(|chunk| within(chunk, test))
    } else if let Some((first, last)) = bytes.first_chunk::<8>().zip(bytes.last_chunk::<8>()) {
        within(first, test) | within(last, test)
    } else {
        bytes.iter().any(|&byte| test(byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agrees_with_the_standard_library_at_every_length_and_place() {
        for len in 0..70 {
            let (bytes, mut out) = (Vec::from_iter(1..=len), vec![0]);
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
