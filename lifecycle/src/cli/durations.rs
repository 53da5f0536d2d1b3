//! Lengths of time, as people type and read them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// A bare number is seconds.
pub(super) fn parse(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let with_units =
        || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok();
    let length = text.parse().ok().map(Duration::from_secs).or_else(with_units);
    length
        .filter(|length| !length.is_zero() && *length <= LONGEST)
        .ok_or("give a duration such as 90s, 30m, 8h or 2d, up to a year")
}

/// Such as `3m 20s`: the two largest units.
pub(super) fn rounded(length: SignedDuration) -> String {
    match length.as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Such as `0:03:20`.
pub(super) fn clock(length: SignedDuration) -> String {
    let seconds = length.as_secs().max(0);
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_positive_and_has_a_unit_or_is_seconds() {
        let seconds = |text| parse(text).ok().map(|length| length.as_secs());
        assert_eq!(["90", "1h30m", "2d"].map(seconds), [90, 5400, 172_800].map(Some));
        assert_eq!(["0", "-1h", "1mo", "soon", "9999d", ""].map(seconds), [None; 6]);
    }
}
