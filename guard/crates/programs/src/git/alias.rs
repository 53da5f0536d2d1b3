//! git's aliases.

use palisade_effects::disk::git::top_level;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_eval::{Call, exec, fs};
use palisade_policies::guard::RuleId;

use crate::arguments;

pub(super) fn run_alias(call: &mut Call, alias: &Value, arguments: &[Value]) -> bool {
    let arguments = arguments::command("git", arguments);
    match alias.text.strip_prefix('!') {
        _ if alias.text.contains(UNKNOWN_MARK) => {
            call.hazard(RuleId::GitHiddenCommand, "runs a git alias that cannot be worked out")
        }
        Some(code) => exec::shell_with(call, &format!("{code} \"$@\"").into(), &arguments, ""),
        None => exec::shell_with(call, &format!("git {} \"$@\"", alias.text).into(), &arguments, "f"),
    }
    true
}

/// An alias from the repository's or the user's configuration.
pub(super) fn configured_alias(call: &mut Call, name: &str) -> Option<Value> {
    let here = fs::target(call, &".".into());
    let disk = call.disk();
    let local = top_level(disk, here.local()?).map(|top| top.join(".git/config"));
    let home = &disk.context.home;
    local.into_iter().chain([home.join(".gitconfig"), home.join(".config/git/config")]).find_map(|file| {
        let text = disk.text(&file, 1 << 18)?;
        let mut in_aliases = false;
        let definitions = text.lines().map(str::trim).filter(|line| {
            in_aliases = if line.starts_with('[') { line.eq_ignore_ascii_case("[alias]") } else { in_aliases };
            in_aliases
        });
        let (_, value) = definitions
            .filter_map(|line| line.split_once('='))
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .last()?;
        let value = value.trim();
        Some(
            value
                .strip_prefix('"')
                .and_then(|quoted| quoted.strip_suffix('"'))
                .unwrap_or(value)
                .replace("\\\"", "\"")
                .into(),
        )
    })
}
