//! The patterns of `SimpleDateFormat`, in UTC and in English.

use std::sync::LazyLock;

use ferrule_model::Alterations;
use ferrule_model::calendar::{Calendar, DAY_MS, MONTHS, WEEKDAYS, week_start, weekday};

// Connect writes a time, a date and a timestamp as text in these forms.
pub static ISO_TIME: LazyLock<DateFormat> = LazyLock::new(|| built_in("HH:mm:ss.SSS'Z'"));
pub static ISO_DATE: LazyLock<DateFormat> = LazyLock::new(|| built_in("yyyy-MM-dd"));
pub static ISO_TIMESTAMP: LazyLock<DateFormat> = LazyLock::new(|| built_in("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"));

fn built_in(pattern: &str) -> DateFormat {
    DateFormat::new(pattern).expect("the built-in patterns are valid")
}

pub const MILLISECOND_NS: i64 = 1_000_000;

/// A point in time, with the nanoseconds that Java's `Date` lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    /// The milliseconds since 1970.
    pub ms: i64,
    /// The nanoseconds within that millisecond.
    pub ns: i64,
}

impl From<i64> for Instant {
    fn from(ms: i64) -> Self {
        Self { ms, ns: 0 }
    }
}

pub(super) enum PatternItem {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

pub struct DateFormat(pub(super) Vec<PatternItem>);

impl DateFormat {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        let mut quoted = false;
        let mut rest = pattern.chars().peekable();
        while let Some(character) = rest.next() {
            match character {
                '\'' if rest.next_if_eq(&'\'').is_some() => items.push(PatternItem::Literal('\'')),
                '\'' => quoted = !quoted,
                letter if letter.is_ascii_alphabetic() && !quoted => {
                    let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&letter)).count();
                    if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(letter) || (letter == 'X' && count > 3) {
                        return Err(format!("Illegal pattern character '{letter}'"));
                    }
                    items.push(PatternItem::Field(letter, count));
                }
                other => items.push(PatternItem::Literal(other)),
            }
        }
        if quoted { Err("Unterminated quote".into()) } else { Ok(Self(items)) }
    }

    /// Whether the item is an `S` after a decimal mark. Java takes it for a count of milliseconds even there.
    pub(super) fn is_fraction(&self, index: usize) -> bool {
        matches!(self.0[..=index], [.., PatternItem::Literal('.' | ','), PatternItem::Field('S', _)])
    }

    /// Under `errors.strict` this differs from Java: the calendar is ISO's, a year with no era has a sign, and `S`
    /// after a decimal mark is a fraction of a second.
    pub fn format(&self, Instant { ms, ns }: Instant, alterations: Alterations) -> String {
        let is_exact = alterations.is_strict();
        let calendar = if is_exact { Calendar::ISO } else { Calendar::JAVA };
        let has_signed_years = || is_exact && !self.0.iter().any(|item| matches!(item, PatternItem::Field('G', _)));
        let days = ms.div_euclid(DAY_MS);
        let time = ms.rem_euclid(DAY_MS);
        let (year, month, day) = calendar.date(days);
        let hour = time / 3_600_000;
        // The week that holds 1 January is the first of the new year.
        let week_year = || calendar.date(week_start(days) + 6).0;
        let week_since = |first_day: i64| (days - week_start(first_day)) / 7 + 1;
        let mut out = String::with_capacity(32);
        for (index, item) in self.0.iter().enumerate() {
            let (letter, count) = match *item {
                PatternItem::Field(letter, count) => (letter, count),
                PatternItem::Literal(character) => {
                    out.push(character);
                    continue;
                }
            };
            let name = |name: &'static str| if count < 4 { &name[..3] } else { name };
            let of_era = |year: i64| {
                let year = if year > 0 || has_signed_years() { year } else { 1 - year };
                if count == 2 { year % 100 } else { year }
            };
            let number = match letter {
                'y' => of_era(year),
                'Y' => of_era(week_year()),
                'M' | 'L' if count < 3 => month,
                'w' => week_since(calendar.days(week_year(), 1, 1)),
                'W' => week_since(days - day + 1),
                'D' => days - calendar.days(year, 1, 1) + 1,
                'd' => day,
                'F' => (day - 1) / 7 + 1,
                'u' => (weekday(days) + 6) % 7 + 1,
                'H' => hour,
                'k' => (hour + 23) % 24 + 1,
                'K' => hour % 12,
                'h' => (hour + 11) % 12 + 1,
                'm' => time / 60_000 % 60,
                's' => time / 1000 % 60,
                'S' if is_exact && count > 3 && self.is_fraction(index) => {
                    let digits = format!("{:09}", time % 1000 * MILLISECOND_NS + ns);
                    out.extend(digits.chars().chain(std::iter::repeat('0')).take(count));
                    continue;
                }
                'S' if is_exact && count < 3 && self.is_fraction(index) => {
                    out.push_str(&format!("{:03}", time % 1000));
                    continue;
                }
                'S' => time % 1000,
                _ => {
                    out.push_str(match letter {
                        'G' if year > 0 => "AD",
                        'G' => "BC",
                        'M' | 'L' => name(MONTHS[month as usize - 1]),
                        'E' => name(WEEKDAYS[weekday(days) as usize]),
                        'a' if hour < 12 => "AM",
                        'a' => "PM",
                        'z' if count < 4 => "UTC",
                        'z' => "Coordinated Universal Time",
                        'Z' => "+0000",
                        _ => "Z",
                    });
                    continue;
                }
            };
            push_padded(number, count, &mut out);
        }
        out
    }
}

#[inline]
fn push_padded(number: i64, width: usize, out: &mut String) {
    // Most fields have two digits.
    if width == 2 && (0..100).contains(&number) {
        out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8)));
        return;
    }
    if number < 0 {
        out.push('-');
    }
    let number = number.unsigned_abs();
    let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits)));
    out.push_str(itoa::Buffer::new().format(number));
}
