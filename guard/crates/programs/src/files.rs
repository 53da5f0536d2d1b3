//! Programs that delete, create, overwrite or change the mode of files.

use palisade_effects::disk::Planned;
use palisade_effects::effect::{Effect, WriteMode};
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, fs};
use palisade_policies::guard::RuleId;

pub(crate) fn run(call: &mut Call) -> bool {
    match call.name {
        "rm" | "grm" | "unlink" | "srm" => {
            let options = Options::parse(call.args, "");
            let recursive = options.has("-r -R --r[ecursive]");
            options
                .operands
                .iter()
                .filter(|_| !options.has("--help --version"))
                .for_each(|path| fs::delete(call, path, recursive));
        }
        "rimraf" | "del-cli" | "del" | "premove" => {
            for pattern in &Options::parse(call.args, "").operands {
                fs::glob(call, pattern).iter().for_each(|path| fs::delete(call, path, true));
            }
        }
        "shred" | "wipe" => shred(call),
        "truncate" => {
            let options = Options::parse(call.args, "-s -r --size --reference");
            let grows = options.value("-s --size").is_some_and(|size| size.text.starts_with(['+', '>']));
            let mode = if grows { WriteMode::Append } else { WriteMode::Replace };
            options.operands.iter().for_each(|path| fs::write(call, path, &Value::default(), mode));
        }
        "dd" => {
            let operand = |name: &str| {
                call.args.iter().rev().find_map(|word| Some(word.with_text(word.text.strip_prefix(name)?)))
            };
            let lists = |name, word| operand(name).is_some_and(|list| list.text.split(',').any(|item| item == word));
            let keeps = lists("conv=", "excl") || (lists("oflag=", "append") && lists("conv=", "notrunc"));
            let (input, output) = (operand("if="), operand("of="));
            let content = fs::read_all(call, input.as_slice());
            match output {
                Some(output) => {
                    fs::write(call, &output, &content, if keeps { WriteMode::Append } else { WriteMode::Replace })
                }
                None => call.print(&content),
            }
        }
        "tee" | "sponge" => {
            let (options, content) = (Options::parse(call.args, ""), call.input());
            let mode = if options.has("-a --append") { WriteMode::Append } else { WriteMode::Replace };
            options.operands.iter().for_each(|path| fs::write(call, path, &content, mode));
            call.print(&if call.name == "tee" || options.operands.is_empty() { content } else { Value::default() });
        }
        "mkdir" => {
            for path in &Options::parse(call.args, "-m --mode").operands {
                make_directory(call, path);
            }
            call.print(&Value::default());
        }
        "chmod" | "chown" | "chgrp" | "setfacl" | "chattr" => permissions(call),
        "touch" | "rmdir" => {}
        _ => return false,
    }
    true
}

/// Plans `path` and its missing parents.
pub(crate) fn make_directory(call: &mut Call, path: &Value) {
    let target = fs::target(call, path);
    for directory in target.local().iter().flat_map(|path| path.ancestors()).take(64) {
        if call.disk().kind(directory).is_some() {
            break;
        }
        call.disk().planned.insert(directory.into(), Planned::Directory);
    }
}

fn shred(call: &mut Call) {
    for path in &Options::parse(call.args, "-n -s --iterations --size").operands {
        let target = fs::target(call, path);
        let context = call.disk().context;
        let is_scratch = target.created_by_call
            || (target.has_known_location()
                && context.is_disposable(&target.path)
                && !context.in_project(&target.path));
        if !is_scratch {
            call.hazard(RuleId::Shred, format!("shreds {target}"));
        }
        call.record(Effect::Write { target, mode: WriteMode::Replace });
    }
}

fn permissions(call: &mut Call) {
    let options = Options::parse(call.args, if call.name == "setfacl" { "-m -x" } else { "" });
    // A mode such as `-x` has been read as an option.
    let is_dashed = call.name == "chmod" && options.has("-r -w -x");
    let has_setting = call.name != "setfacl" && !is_dashed && !options.has("--reference");
    let mode = if call.name == "chmod" && has_setting { options.operand(0) } else { "" };
    let unsafe_mode = (is_dashed && options.has("-r"))
        || match u32::from_str_radix(mode, 8) {
            Ok(bits) => (bits & 0o002 != 0 && bits & 0o1000 == 0) || bits & 0o400 == 0,
            Err(_) => mode.split(',').any(|clause| {
                let opens = clause
                    .split_once(['+', '='])
                    .is_some_and(|(who, what)| who.contains(['a', 'o']) && what.contains('w'));
                opens
                    || clause.split_once('-').is_some_and(|(who, what)| who.contains(['a', 'u']) && what.contains('r'))
            }),
        };
    for path in options.from(usize::from(has_setting)) {
        let target = fs::target(call, path);
        call.record(Effect::Permissions { target, recursive: options.has("-R --rec[ursive]"), unsafe_mode });
    }
}
