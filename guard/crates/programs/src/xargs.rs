//! xargs and parallel, which build commands from their input.

use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, exec, fs};

pub(crate) fn run(call: &mut Call) -> bool {
    match call.name {
        "xargs" | "gxargs" => xargs(call),
        "parallel" => parallel(call),
        _ => return false,
    }
    true
}

fn items(call: &mut Call, options: &Options, by_line: bool) -> Vec<Value> {
    let input = match options.value("-a --arg-file") {
        Some(file) => fs::read(call, file),
        None if call.has_input() => call.input(),
        None => Value::unknown(),
    };
    call.set_input(None);
    let pieces =
        input.text.split(|c: char| c == '\n' || (!by_line && c.is_whitespace())).filter(|piece| !piece.is_empty());
    pieces
        .take_while(|_| call.budget().spend(6))
        .map(|piece| input.with_text(piece.trim_matches(['"', '\''])))
        .collect()
}

/// Runs `command` with `item` in place of `placeholder`, or after it if it has none.
pub(crate) fn run_with(call: &mut Call, command: &[Value], placeholder: &str, item: &Value) {
    if !call.budget().spend(command.iter().map(|word| 4 + word.text.len() / 16).sum()) {
        return;
    }
    let mut words: Vec<_> = command.iter().map(|word| word.substituted(placeholder, item)).collect();
    if !command.iter().any(|word| word.text.contains(placeholder)) {
        words.push(item.clone());
    }
    exec::run(call, &words);
}

fn xargs(call: &mut Call) {
    let options =
        Options::leading(call.args, "-I -J -n -P -L -s -d -a -E --max-args --max-procs --delimiter --arg-file");
    let placeholder = options.texts("-I -J --replace").next().or(options.has("-i --replace").then_some("{}"));
    let items = items(call, &options, placeholder.is_some() || options.has("-0 -d --null --delimiter"));
    let echo = ["echo".into()];
    let command = if options.operands.is_empty() { &echo } else { options.from(0) };
    match placeholder.or(options.texts("-n -L --max-args").any(|count| count == "1").then_some("\0\0")) {
        Some(placeholder) if !items.is_empty() => {
            items.iter().for_each(|item| run_with(call, command, placeholder, item))
        }
        _ => exec::run(call, &[command, &items].concat()),
    }
}

fn parallel(call: &mut Call) {
    let cut = call.args.iter().position(|word| word.text.starts_with(":::")).unwrap_or(call.args.len());
    let options = Options::leading(
        &call.args[..cut],
        "-j -P -n -N -I -a -S --jobs --arg-file --colsep --delay --timeout --joblog --halt",
    );
    if options.is_dry_run() {
        return;
    }
    let listed = call.args[cut..].iter().filter(|word| !word.text.starts_with(":::")).cloned();
    let items = if cut < call.args.len() { listed.collect() } else { items(call, &options, true) };
    let template = Value::joined(&options.operands, " ");
    let placeholder = options.texts("-I").next().unwrap_or("{}");
    let template =
        ["{1}", "{.}"].iter().fold(template, |template, other| template.substituted(other, &placeholder.into()));
    let budget = call.budget();
    for item in items.iter().take_while(|_| budget.spend_bytes(template.text.len())) {
        let quoted = item.with_text(palisade_shell::quote(&item.text));
        exec::shell(
            call,
            &match template.text.as_str() {
                "" => item.clone(),
                text if text.contains(placeholder) => template.substituted(placeholder, &quoted),
                _ => Value::joined([&template, &quoted], " "),
            },
        );
    }
}
