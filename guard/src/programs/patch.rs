//! Codex's `apply_patch`, as a tool or as a program.

use crate::effect::WriteMode;
use crate::eval::Call;
use crate::value::Value;

pub(super) fn run(call: &mut Call) -> bool {
    let is_patch = matches!(call.name, "apply_patch" | "applypatch");
    if is_patch {
        let patch = call.args.first().cloned().unwrap_or_else(|| call.input());
        apply(call, &patch.text);
    }
    is_patch
}

pub(crate) fn apply(call: &mut Call, patch: &str) {
    let mut updated = Value::default();
    let budget = call.budget();
    for (verb, path) in patch
        .lines()
        .filter_map(|line| line.trim().strip_prefix("*** ")?.split_once(':'))
        .take_while(|_| !budget.is_spent())
    {
        let path = super::with_home(call, &path.trim().into());
        match verb {
            "Add File" => call.write(&path, &Value::unknown(), WriteMode::Replace),
            "Delete File" => call.delete(&path, false),
            "Move to" => call.run(&["mv".into(), "-T".into(), "--".into(), updated.clone(), path]),
            _ => {
                call.write(&path, &Value::default(), WriteMode::Edit);
                updated = path;
            }
        }
    }
}
