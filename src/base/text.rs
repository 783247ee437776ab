//! Numbers, times and other people's text, as they are shown to a person.

use super::units::{Nanos, millis};

/// Escapes whatever a terminal would act on or that reorders a line.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// At most `limit` characters, with an ellipsis if that cut any.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A whole number with thousands separators.
pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// `3 tasks`, or `1 task`.
pub fn counted(value: u64, noun: &str) -> String {
    match (value, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ries", count(value)),
        (_, None) => format!("{} {noun}s", count(value)),
    }
}

/// Three significant digits, or all of those before the point.
pub fn number(value: f64) -> String {
    if value.abs() >= 99.95 || value == 0.0 {
        let sign = if value < 0.0 { "-" } else { "" };
        return format!("{sign}{}", count(value.abs().round() as u64));
    }
    let decimals = (2.0 - (value.abs() * 1.0005).log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

pub fn duration_ms(ms: f64) -> String {
    match ms {
        0.0 => "0 ms".to_owned(),
        ..0.9995 => format!("{} µs", number(ms * 1e3)),
        ..999.5 => format!("{} ms", number(ms)),
        ..120e3 => format!("{} s", number(ms / 1e3)),
        ..7200e3 => format!("{} min", number(ms / 60e3)),
        _ => format!("{} h", number(ms / 3600e3)),
    }
}

pub fn duration(time: Nanos) -> String {
    duration_ms(millis(time))
}

/// In powers of a thousand, as sizes are read. A round size keeps no zeros after its point.
pub fn bytes(size: u64) -> String {
    let (unit, name) =
        [(1_000_000, "MB"), (1000, "kB")].into_iter().find(|(unit, _)| size >= *unit).unwrap_or((1, "B"));
    let amount = if size.is_multiple_of(unit) { count(size / unit) } else { number(size as f64 / unit as f64) };
    format!("{amount} {name}")
}

pub fn dollars(usd: f64) -> String {
    if (1.0..1000.0).contains(&usd) { format!("${usd:.2}") } else { format!("${}", number(usd)) }
}

/// A share that never rounds to none or to all unless it is exactly that.
pub fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".to_owned(),
        1.0 => "100%".to_owned(),
        0.0..0.001 => "<0.1%".to_owned(),
        0.999..1.0 => format!("{:.2}%", (share * 1e4).floor() / 100.0),
        _ => format!("{:.1}%", share * 100.0),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        strsim::jaro_winkler(&word, &candidate).max(strsim::normalized_damerau_levenshtein(&word, &candidate))
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    scored.filter(|(score, _)| *score > 0.74).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// What to try in place of an unknown `word`: the nearest candidate, or else the first of them.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str> + Clone) -> String {
    const LISTED: usize = 40;
    if let Some(candidate) = nearest(word, candidates.clone()) {
        return format!("did you mean `{candidate}`?");
    }
    let mut listed: Vec<_> = candidates.into_iter().take(LISTED + 1).collect();
    if let Some(extra) = listed.get_mut(LISTED) {
        *extra = "…";
    }
    format!("use one of: {}", listed.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn rounding_never_hides_a_failure() {
        assert_eq!(percent(0.999_999), "99.99%");
        assert_eq!(percent(0.000_001), "<0.1%");
    }

    #[test]
    fn figures_keep_three_digits_across_unit_boundaries() {
        let shown = [0.25, 9.999, 999.7, 61_000.0].map(duration_ms);
        assert_eq!(shown, ["250 µs", "10.0 ms", "1.00 s", "61.0 s"]);
    }
}
