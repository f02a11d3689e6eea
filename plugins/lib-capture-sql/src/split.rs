//! Cuts a table into ranges that the readers of a parallel snapshot read side by side.

/// SQL conditions that cut `span` into at most `max` equal parts of at least `min_len`, or none if it is too short.
/// The outer two are open-ended, so every value meets exactly one, even if the span is wrong.
pub fn ranges(
    column: &str,
    span: std::ops::Range<i128>,
    min_len: i128,
    max: u32,
    literal: impl Fn(i128) -> String,
) -> Vec<String> {
    let len = span.end - span.start;
    let count = (len / min_len).min(max.into());
    let bound = |at: i128| literal(span.start + len * at / count);
    let condition = |at: i128| match at {
        0 => format!("{column} < {}", bound(1)),
        _ if at == count - 1 => format!("{column} >= {}", bound(at)),
        _ => format!("{column} >= {} AND {column} < {}", bound(at), bound(at + 1)),
    };
    (0..count).filter(|_| count > 1).map(condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_meet_and_leave_both_ends_open() {
        let cut = |span, max| ranges("k", span, 10, max, |number| number.to_string());
        assert_eq!(cut(-10..21, 8), ["k < 0", "k >= 0 AND k < 10", "k >= 10"]);
        assert_eq!(cut(0..1 << 64, 2), ["k < 9223372036854775808", "k >= 9223372036854775808"]);
        assert!(cut(0..19, 8).is_empty() && cut(0..1000, 1).is_empty() && cut(0..0, 8).is_empty());
    }
}
