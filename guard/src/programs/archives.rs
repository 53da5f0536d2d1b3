//! Archivers and compressors, which copy whatever they are given.

use std::rc::Rc;

use crate::disk::Selection;
use crate::effect::{Route, WriteMode};
use crate::eval::Call;
use crate::options::Options;
use crate::value::Value;

pub(super) fn run(call: &mut Call) -> bool {
    match call.name {
        "tar" | "gtar" | "bsdtar" => tar(call),
        "zip" | "7z" | "7za" => {
            let cut = call.args.iter().position(|word| word.is("-x --exclude")).unwrap_or(call.args.len());
            let options = Options::parse(&call.args[..cut], "-P -b");
            let operands = if call.name == "zip" {
                options.from(0)
            } else if options.operand(0) == "a" {
                options.from(1)
            } else {
                &[]
            };
            if let Some((archive, members)) = operands.split_first() {
                let excludes = call.args[cut..].iter().map(|word| word.text.trim_end_matches("/*"));
                let content = pack(call, members, Selection::of(std::iter::empty(), excludes, call.budget()));
                call.write(archive, &content, WriteMode::Append);
                if options.has("-m --move") && call.name == "zip" || call.args.iter().any(|word| word.is("-sdel")) {
                    members.iter().for_each(|member| call.consume(member, archive));
                }
            }
        }
        "gzip" | "gunzip" | "bzip2" | "xz" | "zstd" | "pigz" => {
            let options = Options::parse(call.args, "-o -T");
            let content = call.read_all(&options.operands).transformed();
            match options.operands.first().filter(|_| !options.has("-c --stdout -t -l")) {
                Some(file) => {
                    let target = call.target(&file.with_text(format!("{}/../packed", file.text)));
                    call.reveal(&content, Route::Copied(target));
                }
                None => call.print(&content),
            }
        }
        _ => return false,
    }
    true
}

fn pack(call: &mut Call, members: &[Value], selection: Selection) -> Value {
    let (selection, mut content) = (Rc::new(selection), Value::unknown());
    let budget = call.budget();
    for member in members.iter().take_while(|_| !budget.is_spent()) {
        let whole = call.target(&Value::from(".").beneath(Rc::clone(&selection)));
        let path = call.entry(member).path;
        let is_excluded = path.starts_with(&whole.path)
            && path != whole.path
            && !call.disk().selects(&whole, &selection, &path, crate::disk::FileKind::File);
        if !is_excluded {
            content.origin.join(&call.read_tree(member, &selection).transformed().origin);
        }
    }
    content
}

fn tar(call: &mut Call) {
    let mut arguments = call.args.to_vec();
    if let Some(first) = arguments.first_mut().filter(|first| !first.text.starts_with('-')) {
        // In the old form the letters come in any order, and the archive follows them.
        first.text = format!("-{}{}", first.text.replace('f', ""), if first.text.contains('f') { "f" } else { "" });
    }
    let options = Options::parse(
        &arguments,
        "-f -C -T -X -I --file --directory --exclude --files-from --transform --strip-components",
    );
    if !options.has("-c -r -u --create --append") {
        return;
    }
    let mut selection = Selection::of(std::iter::empty(), options.texts("--exclude"), call.budget());
    selection.skips_ignored = options.has("--exclude-vcs-ignores")
        || options.texts("-X --exclude-from").any(|list| list.ends_with(".gitignore"));
    let archive = options.value("-f --file").filter(|archive| !archive.is("-"));
    let content = call.scoped(|call| {
        options.values("-C --directory").for_each(|directory| call.change_directory(directory));
        if options.has("--remove[-files]") {
            let archive = archive.cloned().unwrap_or_else(Value::unknown);
            options.operands.iter().for_each(|member| call.consume(member, &archive));
        }
        pack(call, &options.operands, selection)
    });
    match archive {
        Some(archive) => call.write(archive, &content, WriteMode::Replace),
        None => call.print(&content),
    }
}
