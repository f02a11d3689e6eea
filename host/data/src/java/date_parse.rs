//! Parsing by a `SimpleDateFormat` pattern.

use ferrule_model::calendar::{self, Calendar, DAY_MS, MONTHS, WEEKDAYS, week_start};

use super::date_format::{DateFormat, Instant, MILLISECOND_NS, PatternItem};

/// The zones that are known by name, with their hours from UTC. Any other must be written as an offset.
const ZONES: [(&str, i64); 13] = [
    ("Coordinated Universal Time", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("CEST", 2),
    ("CET", 1),
    ("EDT", -4),
    ("EST", -5),
    ("CDT", -5),
    ("CST", -6),
    ("MDT", -6),
    ("MST", -7),
    ("PDT", -7),
    ("PST", -8),
];

fn is_numeric(item: Option<&PatternItem>) -> bool {
    match item {
        Some(PatternItem::Field('M' | 'L', count)) => *count < 3,
        Some(PatternItem::Field(letter, _)) => "yYwWDdFuHkKhmsS".contains(*letter),
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Lenient,
    Exact,
}

/// The number that a text gave for each letter of a pattern, indexed by the letter.
struct ParsedFields([Option<i64>; 128]);

impl ParsedFields {
    fn get(&self, letter: char) -> Option<i64> {
        self.0[letter as usize]
    }

    /// Whether the instant has every field as the text gave it, so that none has rolled over or been ignored.
    fn agree_with(&self, ms: i64) -> Option<bool> {
        let local = ms.checked_add(self.get('Z').unwrap_or(0) * 60_000)?;
        let days = local.div_euclid(DAY_MS);
        let time = local.rem_euclid(DAY_MS);
        let hour = time / 3_600_000;
        let (year, month, day) = Calendar::ISO.date(days);
        let week_year = Calendar::ISO.date(week_start(days) + 6).0;
        let week_since = |first_day: i64| (days - week_start(first_day)) / 7 + 1;
        let of_era = |year: i64| if self.get('G') == Some(0) { 1 - year } else { year };
        let actual = [
            ('y', of_era(year)),
            ('M', month),
            ('d', day),
            ('D', days - Calendar::ISO.days(year, 1, 1) + 1),
            ('w', week_since(Calendar::ISO.days(week_year, 1, 1))),
            ('W', week_since(days - day + 1)),
            ('F', (day - 1) / 7 + 1),
            ('a', hour / 12),
            ('H', hour),
            ('k', (hour + 23) % 24 + 1),
            ('K', hour % 12),
            ('h', (hour + 11) % 12 + 1),
            ('m', time / 60_000 % 60),
            ('s', time / 1000 % 60),
            ('S', time % 1000),
        ];
        let has_weekday = self.get('u').is_none_or(|given| given <= 7 && given % 7 == calendar::weekday(days));
        Some(
            has_weekday
                && actual.into_iter().all(|(letter, value)| self.get(letter).is_none_or(|given| given == value)),
        )
    }
}

impl DateFormat {
    /// Returns milliseconds since 1970. As in Java, fields out of range roll over, and trailing text is ignored.
    pub fn parse_leniently(&self, mut text: &str) -> Option<i64> {
        let (fields, _) = self.scan(&mut text, Mode::Lenient)?;
        resolve(&fields, Calendar::JAVA)
    }

    /// Returns `None` unless the whole text names an instant that exists in ISO's calendar.
    pub fn parse_exactly(&self, mut text: &str) -> Option<Instant> {
        let (fields, ns) = self.scan(&mut text, Mode::Exact)?;
        let ms = resolve(&fields, Calendar::ISO)?;
        (text.trim().is_empty() && fields.agree_with(ms)?).then_some(Instant { ms, ns })
    }

    /// Takes the pattern's fields from the text. Returns them with the nanoseconds within the millisecond.
    fn scan(&self, rest: &mut &str, mode: Mode) -> Option<(ParsedFields, i64)> {
        let is_exact = mode == Mode::Exact;
        let mut text = *rest;
        let mut fields = [None; 128];
        let mut ns = 0;
        for (index, item) in self.0.iter().enumerate() {
            let (letter, count) = match *item {
                PatternItem::Field(letter, count) => (letter, count),
                PatternItem::Literal(character) => {
                    text = text.strip_prefix(character)?;
                    continue;
                }
            };
            text = text.trim_start_matches([' ', '\t']);
            let (letter, value) = match letter {
                'S' if is_exact && self.is_fraction(index) => {
                    let before = text.len();
                    let number = digits(&mut text, 1, 9)?;
                    let fraction = number * 10i64.pow(9 - (before - text.len()) as u32);
                    ns = fraction % MILLISECOND_NS;
                    ('S', fraction / MILLISECOND_NS)
                }
                _ if is_numeric(Some(item)) => {
                    // Only where another number follows at once does the width say where this one ends.
                    let before = text.len();
                    let width = if is_numeric(self.0.get(index + 1)) { count } else { 10 };
                    let sign = if take(&mut text, "-") { -1 } else { 1 };
                    let number = sign * digits(&mut text, 1, width)?;
                    // Otherwise 01-02-03 would be a day of the year 1.
                    if is_exact && "yY".contains(letter) && count > 2 && before - text.len() < count.min(4) {
                        return None;
                    }
                    let is_short_year = "yY".contains(letter) && count <= 2 && before - text.len() == 2 && sign > 0;
                    (if letter == 'L' { 'M' } else { letter }, if is_short_year { full_year(number) } else { number })
                }
                'M' | 'L' => ('M', take_name(&mut text, &MONTHS)? + 1),
                'E' => ('u', take_name(&mut text, &WEEKDAYS)?),
                'G' => ('G', take_name(&mut text, &["BC", "AD"])?),
                'a' => ('a', take_name(&mut text, &["AM", "PM"])?),
                'X' => ('Z', if take(&mut text, "Z") { 0 } else { offset(&mut text, count)? }),
                _ => ('Z', zone(&mut text)?),
            };
            fields[letter as usize] = Some(value);
        }
        *rest = text;
        Some((ParsedFields(fields), ns))
    }
}

/// Returns the milliseconds since 1970 that the fields name.
fn resolve(fields: &ParsedFields, calendar: Calendar) -> Option<i64> {
    let field = |letter| fields.get(letter);
    let or = |letter, default| field(letter).unwrap_or(default);
    let year = field('y').or(field('Y')).unwrap_or(1970);
    let year = if field('G') == Some(0) { 1 - year } else { year };
    let first_of_month = calendar.days(year, or('M', 1), 1);
    let weekday = or('u', 0) % 7;
    let days = if field('Y').is_some() || (field('w').is_some() && field('d').is_none()) {
        week_start(calendar.days(year, 1, 1)) + (or('w', 1) - 1) * 7 + weekday
    } else if let Some(day) = field('d') {
        calendar.days(year, or('M', 1), day)
    } else if let Some(day) = field('D') {
        calendar.days(year, 1, day)
    } else if let Some(week) = field('W') {
        week_start(first_of_month) + (week - 1) * 7 + weekday
    } else if field('u').or(field('F')).is_some() {
        first_of_month + (weekday - calendar::weekday(first_of_month)).rem_euclid(7) + (or('F', 1) - 1) * 7
    } else {
        first_of_month
    };
    let zero_at = |top: i64| move |hour: i64| if hour == top { 0 } else { hour };
    let half_day = || field('K').or(field('h').map(zero_at(12))).unwrap_or(0) + or('a', 0) * 12;
    let hour = field('H').or(field('k').map(zero_at(24))).unwrap_or_else(half_day);
    let time = ((hour * 60 + or('m', 0) - or('Z', 0)) * 60 + or('s', 0)) * 1000 + or('S', 0);
    days.checked_mul(DAY_MS)?.checked_add(time)
}

/// As in Java, a year of two digits lies within 80 years before now and 20 after.
fn full_year(two_digits: i64) -> i64 {
    let today = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 / 86_400;
    let earliest = Calendar::ISO.date(today).0 - 80;
    earliest + (two_digits - earliest).rem_euclid(100)
}

/// Takes the word if it comes next, in any letter case.
fn take(text: &mut &str, word: &str) -> bool {
    let Some((start, rest)) = text.split_at_checked(word.len()) else { return false };
    let is_next = start.eq_ignore_ascii_case(word);
    if is_next {
        *text = rest;
    }
    is_next
}

/// Takes one of the names, in full or as its first three letters, and returns its index.
fn take_name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let full = names.iter().position(|name| take(text, name));
    let index = full.or_else(|| names.iter().position(|name| take(text, name.get(..3).unwrap_or(name))))?;
    Some(index as i64)
}

fn digits(text: &mut &str, least: usize, most: usize) -> Option<i64> {
    let (number, rest) = text.split_at(text.bytes().take(most.min(10)).take_while(u8::is_ascii_digit).count());
    *text = rest;
    number.parse().ok().filter(|_| number.len() >= least)
}

/// Takes an offset from UTC, and returns it in minutes. `letters` counts the `X` of its pattern: 1 is for `+01`, 2 for
/// `+0100` and 3 for `+01:00`.
fn offset(text: &mut &str, letters: usize) -> Option<i64> {
    let sign = if take(text, "-") {
        -1
    } else if take(text, "+") {
        1
    } else {
        return None;
    };
    let hours = digits(text, 1, 2).filter(|hours| *hours < 24)?;
    if letters == 3 && !take(text, ":") {
        return None;
    }
    let minutes = if letters > 1 { digits(text, 2, 2).filter(|minutes| *minutes < 60)? } else { 0 };
    Some(sign * (hours * 60 + minutes))
}

fn zone(text: &mut &str) -> Option<i64> {
    match ZONES.iter().find(|(name, _)| take(text, name)) {
        Some(("GMT", _)) if text.starts_with(['+', '-']) => offset(text, 3),
        Some((_, hours)) => Some(hours * 60),
        None => offset(text, 2),
    }
}
