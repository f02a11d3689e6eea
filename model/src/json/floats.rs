//! Whether reading a number as a float loses digits. Each function is given the text and the float nearest to it.

/// Returns the digits of the mantissa, without the zeros at either end.
fn significant_digits(text: &str) -> impl Iterator<Item = u8> {
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

pub(super) trait Float: Copy + std::str::FromStr + zmij::Float + Into<f64> {
    /// Within the normal range, a float always keeps this many digits.
    const SAFE_DIGITS: usize;
    /// This many digits tell any two floats apart.
    const FULL_DIGITS: usize;

    fn is_normal(self) -> bool;
}

impl Float for f32 {
    const SAFE_DIGITS: usize = 6;
    const FULL_DIGITS: usize = 9;

    fn is_normal(self) -> bool {
        self.is_normal()
    }
}

impl Float for f64 {
    const SAFE_DIGITS: usize = 15;
    const FULL_DIGITS: usize = 17;

    fn is_normal(self) -> bool {
        self.is_normal()
    }
}

/// Whether the float is written as the same number again.
#[inline]
pub(super) fn round_trips<F: Float>(text: &str, float: F) -> bool {
    if text.len() <= F::SAFE_DIGITS && float.is_normal() {
        return true;
    }
    let double: f64 = float.into();
    double.is_finite() && significant_digits(text).eq(significant_digits(zmij::Buffer::new().format_finite(float)))
}

/// Whether the text is one of the ways to print the float. Many programs print more digits than are needed.
#[inline]
pub(super) fn is_printed_from<F: Float>(text: &str, float: F) -> bool {
    if round_trips(text, float) {
        return true;
    }
    let count = significant_digits(text).count();
    // Java before 19 does not always round the last digit of its scientific notation correctly.
    if text.contains('E') && count <= F::FULL_DIGITS && float.is_normal() {
        return true;
    }
    // No float has more digits than this.
    const MAX_DIGITS: usize = 767;
    let double: f64 = float.into();
    let decimals = count.clamp(1, MAX_DIGITS) - 1;
    double.is_finite() && significant_digits(text).eq(significant_digits(&format!("{double:.decimals$e}")))
}
