//! Value parsers for the libraries' enums, which know nothing of clap.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use palisade_hook::install::Harness;
use palisade_hook::log::Outcome;
use palisade_remote::check::RestartMode;

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(T, PossibleValue); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(_, name)| name.clone())).try_map(move |given| {
        choices
            .iter()
            .find(|(_, name)| name.matches(&given, false))
            .map(|(value, _)| *value)
            .ok_or("there is no such choice")
    })
}

pub(super) fn harness() -> impl TypedValueParser<Value = Harness> {
    one_of(Harness::ALL.map(|harness| (harness, PossibleValue::new(harness.name()).aliases(harness.alias()))))
}

pub(super) fn log_outcome() -> impl TypedValueParser<Value = Outcome> {
    one_of([
        (Outcome::Deny, "deny".into()),
        (Outcome::Ask, "ask".into()),
        (Outcome::Warn, "warn".into()),
        (
            Outcome::Granted,
            PossibleValue::new("granted").help("The call would have been denied, but you had allowed it"),
        ),
    ])
}

pub(super) fn restart_mode() -> impl TypedValueParser<Value = RestartMode> {
    let choice = |mode: RestartMode, help: &'static str| (mode, PossibleValue::new(mode.name()).help(help));
    one_of([
        choice(RestartMode::Sync, "Write a test file, sync the disk, and restart"),
        choice(RestartMode::Settled, "Wait 300 s, write a test file, wait 30 s, and restart"),
    ])
}
