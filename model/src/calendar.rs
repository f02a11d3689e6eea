//! Dates in UTC. Weeks start on Sunday, as in the US.

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub const DAY_MS: i64 = 86_400_000;
/// The days from 1 March of the year 0 to 1970, in the Gregorian calendar. The Julian one has two more.
const EPOCH: i64 = 719_468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calendar {
    first_gregorian_day: i64,
}

impl Calendar {
    /// The calendar of databases and Avro, which is Gregorian at all times.
    pub const ISO: Self = Self { first_gregorian_day: i64::MIN };
    /// Java's `GregorianCalendar`, which is Julian before 15 October 1582.
    pub const JAVA: Self = Self { first_gregorian_day: -141_427 };

    /// Returns the days since 1970. A month or day that is out of range rolls over.
    pub fn days(self, year: i64, month: i64, day: i64) -> i64 {
        // Years run from March here, so that the leap day comes last.
        let year = year + (month - 3).div_euclid(12);
        let month = (month - 3).rem_euclid(12);
        let julian = year * 365 + year.div_euclid(4) + (153 * month + 2) / 5 + day - 1 - EPOCH - 2;
        let gregorian = julian + 2 - year.div_euclid(100) + year.div_euclid(400);
        if gregorian >= self.first_gregorian_day { gregorian } else { julian }
    }

    /// Returns the year, the month and the day, given the days since 1970.
    pub fn date(self, days: i64) -> (i64, i64, i64) {
        let (centuries, day) = if days >= self.first_gregorian_day {
            let quarters = 4 * (days + EPOCH) + 3;
            (quarters.div_euclid(146_097), quarters.rem_euclid(146_097) / 4)
        } else {
            (0, days + EPOCH + 2)
        };
        let year = (4 * day + 3).div_euclid(1461);
        let day_of_year = (4 * day + 3).rem_euclid(1461) / 4;
        let month = (5 * day_of_year + 2) / 153;
        (centuries * 100 + year + month / 10, (month + 2) % 12 + 1, day_of_year - (153 * month + 2) / 5 + 1)
    }
}

/// Returns the day of the week, where 0 is Sunday.
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// Returns the Sunday on or before a day. Both are in days since 1970.
pub fn week_start(days: i64) -> i64 {
    days - weekday(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_days_agree_on_both_sides_of_the_calendar_reform() {
        assert_eq!(
            [0, 11_016, -141_427, -141_428].map(|day| Calendar::JAVA.date(day)),
            [(1970, 1, 1), (2000, 2, 29), (1582, 10, 15), (1582, 10, 4)]
        );
        assert_eq!([-141_428, -719_162].map(|day| Calendar::ISO.date(day)), [(1582, 10, 14), (1, 1, 1)]);
        for calendar in [Calendar::ISO, Calendar::JAVA] {
            for day in (-1_000_000..3_000_000).step_by(13) {
                let (year, month, day_of_month) = calendar.date(day);
                assert_eq!(calendar.days(year, month, day_of_month), day);
            }
        }
    }
}
