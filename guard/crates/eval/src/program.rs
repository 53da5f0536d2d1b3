//! Hands a command to the description of its program.

use std::mem;

use palisade_effects::effect::Effect;
use palisade_effects::text::{UNKNOWN_MARK, for_display, is_one_of};
use palisade_effects::value::Value;
use palisade_policies::guard::RuleId;

use crate::call::Call;
use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::State;

/// Programs that create no directory which the guard does not hear of.
const CREATE_NO_DIRECTORY: &str =
    "ls cat echo printf pwd grep rg head tail wc sort mkdir mktemp rm touch date sleep which find dirname basename";

/// Runs a program, which can change nothing in the shell but its output.
pub(crate) fn run(
    evaluator: &mut Evaluator,
    programs: Programs,
    arguments: &[Value],
    mut state: State,
    io: &Io,
) -> State {
    let Some((path, rest)) = arguments.split_first() else { return state };
    // A program's description may look through its options once for each operand.
    let options =
        rest.iter().filter(|word| word.text.starts_with('-')).map(|word| word.text.len().min(32)).sum::<usize>();
    if !evaluator.budget.spend(arguments.iter().map(|argument| 6 + options / 16 + argument.text.len() / 16).sum()) {
        return state;
    }
    // Names are folded because the usual file systems of macOS and Windows fold them.
    let name = path.file_name().to_ascii_lowercase();
    let name = name.strip_suffix(".exe").unwrap_or(&name);
    let custom = &evaluator.context.settings.custom;
    if evaluator.records_programs || custom.iter().any(|rule| rule.program.as_str().eq_ignore_ascii_case(name)) {
        let arguments = rest.iter().map(|argument| argument.text.clone()).collect();
        evaluator.record(Effect::Run { program: name.into(), arguments });
    }
    if name.contains(UNKNOWN_MARK) {
        report_computed(evaluator, path, rest);
    }
    let captured = mem::take(&mut state.captured);
    let mut call = Call::new(State { captured, ..state.clone() }, evaluator, name, rest, io.clone());
    programs(&mut call, path);
    state.captured = call.finish();
    evaluator.changes.may_have_created |= !is_one_of(name, CREATE_NO_DIRECTORY);
    state
}

fn report_computed(evaluator: &mut Evaluator, program: &Value, arguments: &[Value]) {
    if program.origin.downloaded_or_decoded {
        evaluator.hazard(RuleId::DownloadRun, "runs downloaded or decoded text as a command");
    } else if program.origin.overflowed
        || arguments.iter().any(|argument| argument.is("-rf -fr -Rf -fR --no-preserve-root --hard"))
    {
        evaluator.hazard(RuleId::ShellUnclear, "runs a computed command that looks destructive");
    } else {
        evaluator.hazard(RuleId::ShellComputed, format!("runs a computed command ({})", for_display(&program.text)));
    }
}

/// Describes the run of the program at a path. The evaluator itself knows no program.
pub type Programs = fn(&mut Call, &Value);
