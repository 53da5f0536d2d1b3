//! The editors of agents' settings.

use std::path::Path;

use palisade_hook::install::{Harness, HookCommand, HookFormat};

fn format(harness: Harness, managed: bool) -> HookFormat {
    harness.format(HookCommand { program: Path::new("/opt/it's here/palisade"), managed })
}

/// An install is found and is not repeated, and an uninstall leaves nothing of it.
fn assert_editable(format: &HookFormat, input: &[u8]) {
    let Some(with) = str::from_utf8(input).ok().and_then(|text| format.with_hook(text).ok()) else { return };
    assert!(format.installed(&with).expect("it reads back").is_some(), "{with}");
    assert_eq!(format.with_hook(&with).expect("it can be installed again"), with);
    // A layout that cannot be edited is refused, and the file is kept.
    let Ok(without) = format.without_hook(&with) else { return };
    assert_eq!(format.installed(&without).expect("it reads back"), None, "{without}");
}

pub(super) fn json(input: &[u8]) {
    for harness in [Harness::ClaudeCode, Harness::Codex, Harness::Gemini, Harness::Cursor] {
        assert_editable(&format(harness, false), input);
    }
}

pub(super) fn codex(input: &[u8]) {
    assert_editable(&format(Harness::Codex, true), input);
}

pub(super) fn hermes(input: &[u8]) {
    assert_editable(&format(Harness::Hermes, false), input);
}
