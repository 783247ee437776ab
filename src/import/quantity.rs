//! Quantities as people write them: times, rates, sizes and shares.

use super::could_group;
use crate::base::{
    diagnostic::Diagnostic,
    limits,
    text::shorten,
    units::{Nanos, YEAR, nanos, seconds},
};

fn not_a(kind: &str, text: &str, hint: &str) -> Diagnostic {
    let hint = if text.contains(',') {
        "a comma could mark decimals or thousands: use a decimal point and no thousands separator, as in 1500.5"
    } else {
        hint
    };
    Diagnostic::new(format!("`{}` is not {kind}", shorten(text, 60)), hint)
}

/// Turns a decimal comma into a point, unless it could mark thousands.
fn with_point(text: &str) -> String {
    if could_group(split_unit(text).0.trim_start_matches('-'), ',') {
        text.to_owned()
    } else {
        text.replacen(',', ".", 1)
    }
}

pub fn parse_number(text: &str) -> Result<f64, Diagnostic> {
    let number = with_point(text.trim()).parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| not_a("a finite number", text, "write it as in 2.5"))
}

/// Reads `250ms`, `1.5 s`, `2min` and the like. Only zero needs no unit.
pub fn parse_time(text: &str) -> Result<Nanos, Diagnostic> {
    let text = &*with_point(text.trim());
    let negative = || Diagnostic::new(format!("{text} is out of range"), "a time can't be negative");
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(0),
        Ok(number) if number < 0.0 => return Err(negative()),
        Ok(number) if number.is_finite() => {
            return Err(Diagnostic::new(
                format!("the time {text} has no unit"),
                format!("write \"{text}ms\" or \"{text}s\""),
            ));
        }
        _ if text.starts_with('-') => return Err(negative()),
        _ => {}
    }
    let lower = text.to_lowercase().replace(['μ', 'µ'], "u");
    // The library refuses fractions finer than a nanosecond, which measured samples often have.
    let (amount, unit) = split_unit(&lower);
    let time = match (amount.parse::<f64>(), humantime::parse_duration(&format!("1{unit}"))) {
        (Ok(amount), Ok(one)) if !unit.contains(|c: char| c.is_ascii_digit()) => {
            Ok((amount * nanos(one) as f64).round() as Nanos)
        }
        _ => humantime::parse_duration(&lower).map(nanos),
    };
    match time {
        Ok(time) if time <= YEAR => Ok(time),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(Diagnostic::new(format!("{} is out of range", shorten(text, 60)), "use at most 365 days"))
        }
        Err(_) => Err(not_a("a time", text, "use a number and a unit: ns, us, ms, s, min, h or d")),
    }
}

/// The leading number, and what follows it.
pub fn split_unit(text: &str) -> (&str, &str) {
    let end = text.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
    (text[..end].trim(), text[end..].trim())
}

/// Reads `40`, `40/s`, `30/min` or `5/10s`, as a number a second.
pub fn parse_rate(text: &str) -> Result<f64, Diagnostic> {
    parse_rate_and_period(text).map(|(rate, _)| rate)
}

/// With the time that it was written for: a minute for `30/min`.
pub fn parse_rate_and_period(text: &str) -> Result<(f64, Nanos), Diagnostic> {
    let lower = text.to_lowercase().replace(" per ", "/").replace("rps", "/s").replace("rpm", "/min");
    let (amount, period) = lower.split_once('/').unwrap_or((&lower, "s"));
    let period = parse_time(&format!("1{period}"))
        .ok()
        .filter(|_| !period.trim().starts_with(|c: char| c.is_ascii_digit()))
        .or_else(|| parse_time(period).ok());
    let rate = parse_number(amount).ok().zip(period).map(|(amount, period)| (amount / seconds(period), period));
    match rate {
        Some(found) if (0.0..=limits::RATE_PER_S).contains(&found.0) => Ok(found),
        Some(_) => Err(Diagnostic::new(
            format!("{text} is out of range"),
            format!("use a rate from 0 to {}/s", limits::RATE_PER_S),
        )),
        None => Err(not_a("a rate", text, "write it as in \"40/s\" or \"30/min\"")),
    }
}

/// Reads `512`, `4 kB` or `1MiB`, as bytes.
pub fn parse_size(text: &str) -> Result<f64, Diagnostic> {
    let (amount, unit) = split_unit(text);
    let factor = match unit.to_lowercase().as_str() {
        "" | "b" | "bytes" => 1.0,
        "kb" | "k" => 1e3,
        "mb" | "m" => 1e6,
        "gb" => 1e9,
        "kib" => 1024.0,
        "mib" => 1024.0 * 1024.0,
        _ => return Err(not_a("a size", text, "use bytes, or a unit: kB, MB, KiB or MiB")),
    };
    Ok((parse_number(amount)? * factor).round())
}

/// Reads `0.05` or `5%`.
pub fn parse_share(text: &str) -> Result<f64, Diagnostic> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => parse_number(percent)? / 100.0,
        None => parse_number(text)?,
    };
    let hint = "use a value from 0 to 1, or a percentage such as \"5%\"";
    (0.0..=1.0)
        .contains(&share)
        .then_some(share)
        .ok_or_else(|| Diagnostic::new(format!("{text} is out of range"), hint))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::{MILLISECOND, SECOND};

    #[test]
    fn times_read_as_people_type_them() {
        for text in [
            "1.5s",
            "1.5 s",
            "1,5 s",
            "1500MS",
            "1s 500ms",
            "0.025min",
            "1500000µs",
            " 1.5 seconds",
            "1.5000000000001s",
        ] {
            assert_eq!(parse_time(text), Ok(SECOND + 500 * MILLISECOND), "{text}");
        }
    }

    #[test]
    fn bad_times_name_their_cause() {
        for (text, cause) in [
            ("200", "no unit"),
            ("-1s", "negative"),
            ("1,500s", "decimal point"),
            ("9999y", "365"),
            ("NaN", "not a time"),
        ] {
            assert!(parse_time(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn rates_read_as_people_type_them() {
        for text in ["2", "2/s", "120/min", "2 / S", "20/10s", "2 per second", "2 rps", "7200/h"] {
            assert_eq!(parse_rate(text), Ok(2.0), "{text}");
        }
        assert!(parse_rate("1/0s").is_err());
    }
}
