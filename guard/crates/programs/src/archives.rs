//! Archivers and compressors, which copy whatever they are given, and write it out again.

use std::path::Path;
use std::rc::Rc;

use palisade_effects::effect::{Route, WriteMode};
use palisade_effects::file_kind::FileKind;
use palisade_effects::selection::Selection;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, fs};

pub(crate) fn run(call: &mut Call) -> bool {
    match call.name {
        "tar" | "gtar" | "bsdtar" => tar(call),
        "zip" | "7z" | "7za" => zip(call),
        "unzip" => unzip(call),
        "gzip" | "gunzip" | "bzip2" | "xz" | "zstd" | "pigz" => {
            let options = Options::parse(call.args, "-o -T");
            let content = fs::read_all(call, &options.operands).transformed();
            match options.operands.first().filter(|_| !options.has("-c --stdout -t -l")) {
                Some(file) => {
                    let target = fs::target(call, &file.with_text(format!("{}/../packed", file.text)));
                    call.reveal(&content, Route::Copied(target));
                }
                None => call.print(&content),
            }
        }
        _ => return false,
    }
    true
}

fn zip(call: &mut Call) {
    let cut = call.args.iter().position(|word| word.is("-x --exclude")).unwrap_or(call.args.len());
    let options = Options::parse(&call.args[..cut], "-P -b");
    let operands = match options.operand(0) {
        _ if call.name == "zip" => options.from(0),
        "a" => options.from(1),
        _ => &[],
    };
    let Some((archive, members)) = operands.split_first() else { return };
    let excludes = call.args[cut..].iter().map(|word| word.text.trim_end_matches("/*"));
    let content = pack(call, members, Selection::of(std::iter::empty(), excludes, call.budget()));
    fs::write(call, archive, &content, WriteMode::Append);
    if options.has("-m --move") && call.name == "zip" || call.args.iter().any(|word| word.is("-sdel")) {
        members.iter().for_each(|member| fs::delete_after_copy(call, member, archive));
    }
}

/// Only the members that the command names are known: the archive is not opened.
fn unpack(call: &mut Call, members: &[Value], directory: Option<&Value>, dropped_names: usize, replaces: bool) {
    let budget = call.budget();
    for member in members.iter().take_while(|_| !budget.is_spent()) {
        let Some(rest) = crate::paths::without_leading(&member.text, dropped_names) else { continue };
        let path = Value::joined([directory.unwrap_or(&".".into()), &member.with_text(rest)], "/");
        if !fs::is_directory(call, &path)
            && !rest.ends_with('/')
            && (replaces || !fs::target(call, &path).exists_unsaved)
        {
            fs::write_opaque(call, &path, WriteMode::Replace);
        }
    }
}

fn print_members(call: &mut Call, members: &[Value]) {
    let secret = members.iter().find_map(|member| call.disk().context.secret_at(&Path::new("/").join(&member.text)));
    call.print(&secret.map_or_else(Value::unknown, Value::secret));
}

fn unzip(call: &mut Call) {
    let cut = call.args.iter().position(|word| word.is("-x")).unwrap_or(call.args.len());
    let (options, named) = (Options::parse(call.args, "-d -P"), Options::parse(&call.args[..cut], "-d -P"));
    if options.has("-p -c") {
        print_members(call, named.from(1));
    } else if !options.has("-l -t -v -z -Z") {
        let flattens = options.has("-j");
        let flat = |member: &Value| if flattens { member.with_text(member.file_name()) } else { member.clone() };
        unpack(call, &Vec::from_iter(named.from(1).iter().map(flat)), options.value("-d"), 0, options.has("-o"));
    }
}

fn pack(call: &mut Call, members: &[Value], selection: Selection) -> Value {
    let (selection, mut content) = (Rc::new(selection), Value::unknown());
    let budget = call.budget();
    for member in members.iter().take_while(|_| !budget.is_spent()) {
        let whole = fs::target(call, &Value::from(".").beneath(Rc::clone(&selection)));
        let path = fs::entry(call, member).path;
        let disk = call.disk();
        let kind = disk.kind(&path).unwrap_or(FileKind::File);
        let is_excluded =
            path.starts_with(&whole.path) && path != whole.path && !disk.selects(&whole, &selection, &path, kind);
        if !is_excluded {
            content.origin.join(&fs::read_tree(call, member, &selection).transformed().origin);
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
        "-f -C -T -X -I --file --directory --exclude --exclude-from --files-from --transform --strip-components",
    );
    if options.has("-x --extract --get") {
        if options.has("-O --to-stdout") {
            return print_members(call, &options.operands);
        }
        let dropped = options.value("--strip-components").and_then(|count| count.text.parse().ok()).unwrap_or(0);
        let replaces = !options.has("-k --keep-old-files --skip-old-files");
        let members = if options.has("--one-top-level --transform --xform") { &[][..] } else { &options.operands };
        return unpack(call, members, options.value("-C --directory"), dropped, replaces);
    }
    if !options.has("-c -r -u --create --append") {
        return;
    }
    let mut selection = Selection::of(std::iter::empty(), options.texts("--exclude"), call.budget());
    selection.skips_ignored = options.has("--exclude-vcs-ignores")
        || options.texts("-X --exclude-from").any(|list| list.ends_with(".gitignore"));
    let archive = options.value("-f --file").filter(|archive| !archive.is("-"));
    let content = call.scoped(|call| {
        options.values("-C --directory").for_each(|directory| env::change_directory(call, directory));
        if options.has("--remove[-files]") {
            let archive = archive.cloned().unwrap_or_else(Value::unknown);
            options.operands.iter().for_each(|member| fs::delete_after_copy(call, member, &archive));
        }
        pack(call, &options.operands, selection)
    });
    match archive {
        Some(archive) => fs::write(call, archive, &content, WriteMode::Replace),
        None => call.print(&content),
    }
}
