//! Scripts that are run by their path.

use std::path::Path;

use palisade_effects::disk::Reader;
use palisade_effects::value::Value;
use palisade_eval::{Call, exec};

use crate::code;

/// Follows a program that is given by its path, if it is a script.
pub(crate) fn run(call: &mut Call, path: &Value, arguments: &[Value]) {
    let Some(script) = path.known().and_then(|_| exec::load_script(call, path, Reader::Kernel)) else { return };
    let is_shell_script = Path::new(&path.text).extension().is_some_and(|extension| extension == "sh");
    let first_line = script.code.text.lines().next().unwrap_or_default();
    if first_line.contains(palisade_effects::text::UNKNOWN_MARK) && !is_shell_script {
        return;
    }
    let mut words = first_line
        .strip_prefix("#!")
        .unwrap_or("sh")
        .split_whitespace()
        .map(|word| word.rsplit('/').next().unwrap_or(word));
    let interpreter = words.find(|word| *word != "env" && !word.starts_with('-')).unwrap_or("sh").to_owned();
    let flags = words.next().and_then(|flags| flags.strip_prefix('-')).unwrap_or_default().to_owned();
    let arguments = [std::slice::from_ref(path), arguments].concat();
    exec::follow_script(call, &script, |call, code| match code::Language::of(&interpreter) {
        Some(language) => code::evaluate(call, language, code, &arguments),
        None if interpreter.ends_with("sh") => exec::shell_with(call, code, &arguments, &flags),
        None => {}
    });
}
