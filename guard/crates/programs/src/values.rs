//! Programs whose output can be worked out, so that what is built from it can be too.

use std::path::Path;
use std::rc::Rc;

use palisade_effects::disk::{self, Planned};
use palisade_effects::selection::Selection;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, fs};
use palisade_shell::bytes::path_to_text;
use palisade_shell::escapes::unescape;

pub(crate) fn run(call: &mut Call) -> bool {
    let output = match call.name {
        "echo" => echo(call.args),
        "printf" => printf(call),
        "pwd" => fs::cwd(call).line(),
        "yes" => Value::joined(call.args, " ").line(),
        "dirname" | "basename" | "realpath" | "readlink" | "which" => {
            let options = Options::parse(call.args, "-s --suffix --relative-to");
            let count = if call.name == "basename" && !options.has("-a -s") { 1 } else { usize::MAX };
            let lines: Vec<_> =
                options.operands.iter().take(count).map(|path| path_line(call, path, &options).line()).collect();
            Value::joined(&lines, "")
        }
        "whoami" => env::variable(call, "USER").line(),
        "mktemp" => mktemp(call).line(),
        "ls" if call.is_piped() => ls(call),
        // These print settings for `eval`, and no command that matters.
        "ssh-agent" | "dircolors" | "starship" | "zoxide" | "fnm" | "minikube"
            if !call.args.iter().any(|word| word.is("delete exec")) =>
        {
            Value::default()
        }
        _ if is_shell_hook(call) => Value::default(),
        "ls" | "seq" | "date" | "sleep" | "true" | "false" | "stat" | "file" | "du" | "df" | "tree" | "type" | "wc"
        | "id" => return true,
        _ => return false,
    };
    call.print(&output);
    true
}

fn is_shell_hook(call: &Call) -> bool {
    palisade_effects::text::is_one_of(call.name, "brew pyenv rbenv nodenv direnv conda mamba micromamba mise opam")
        && call.args.first().is_some_and(|word| word.is("shellenv init virtualenv-init hook shell shell.bash activate"))
}

/// The evaluator has no NUL to spare, and as a separator a newline does as well.
fn decoded(text: &str) -> String {
    text.split(UNKNOWN_MARK)
        .map(|piece| unescape(&piece.replace("\\0", "\\")).replace(UNKNOWN_MARK, "\n"))
        .collect::<Vec<_>>()
        .join("\0")
}

fn echo(arguments: &[Value]) -> Value {
    let is_option = |word: &&Value| {
        word.text.strip_prefix('-').is_some_and(|flags| !flags.is_empty() && flags.chars().all(|c| "neE".contains(c)))
    };
    let (options, words) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let has = |flag| options.iter().any(|option| option.text.contains(flag));
    let mut output = Value::joined(words, " ");
    if has('e') {
        output.text = decoded(&output.text);
    }
    if has('n') { output } else { output.line() }
}

fn printf(call: &Call) -> Value {
    let arguments = if call.args.first().is_some_and(|first| first.is("--")) { &call.args[1..] } else { call.args };
    let Some((format, mut rest)) = arguments.split_first() else { return Value::default() };
    let mut output = format.with_text("");
    let literal = |text: &str| {
        text.split(UNKNOWN_MARK).map(|piece| unescape(piece).replace(UNKNOWN_MARK, "\n")).collect::<Vec<_>>().join("\0")
    };
    while call.budget().spend(2 + format.text.len() / 4) {
        let (mut text, before) = (format.text.as_str(), rest.len());
        while let Some((head, tail)) = text.split_once('%').filter(|_| call.budget().spend(4)) {
            output.text.push_str(&literal(head));
            let conversion = tail.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.*".contains(c));
            let mut letters = conversion.chars();
            match letters.next() {
                Some('%') => output.text.push('%'),
                letter => {
                    let argument = rest.split_off_first().cloned().unwrap_or_default();
                    output.push(&match letter {
                        Some('s' | 'd') if conversion.len() == tail.len() => argument,
                        Some('b') => argument.with_text(decoded(&argument.text)),
                        Some('q') => argument.with_text(palisade_shell::quote(&argument.text)),
                        _ => argument.transformed(),
                    });
                }
            }
            text = letters.as_str();
        }
        output.text.push_str(&literal(text));
        if rest.is_empty() || rest.len() == before {
            break;
        }
    }
    // A format that is not known may print any argument.
    if format.known().is_none() {
        rest.iter().for_each(|argument| output.origin.join(&argument.origin));
    }
    output
}

fn path_line(call: &mut Call, path: &Value, options: &Options) -> Value {
    let trimmed = path.text.trim_end_matches('/');
    let mut result = match (call.name, trimmed.rsplit_once('/')) {
        ("which", _) => Value {
            text: format!("/usr/bin/{}", path.file_name()),
            origin: palisade_effects::value::Origin { guessed: true, ..Default::default() },
        },
        ("basename", _) => {
            let suffix = options.value("-s --suffix").map_or(options.operand(1), |suffix| &suffix.text);
            path.with_text(path.file_name().strip_suffix(suffix).unwrap_or(path.file_name()))
        }
        ("dirname", _) if trimmed.ends_with(UNKNOWN_MARK) => return path.with_text(trimmed),
        ("dirname", Some((directory, _))) => path.with_text(if directory.is_empty() { "/" } else { directory }),
        ("dirname", None) => path.with_text(if path.text.starts_with('/') { "/" } else { "." }),
        _ if path.known().is_none() => return path.clone(),
        _ if options.has("--relative-to") || (call.name == "readlink" && !options.has("-f -e -m")) => {
            path.transformed()
        }
        _ => {
            let target = fs::target(call, path);
            if target.has_known_location() { path.with_text(path_to_text(&target.path)) } else { path.transformed() }
        }
    };
    (result.origin.listing, result.origin.glob) = Default::default();
    result
}

fn mktemp(call: &mut Call) -> Value {
    let options = Options::parse(call.args, "-p --suffix");
    let template = options.operands.first().map_or("tmp.XXXXXXXXXX", |template| &template.text);
    let directory = match options.value("-p --tmpdir") {
        Some(directory) => directory.text.clone(),
        None if options.operands.is_empty() || options.has("-t --tmpdir") => env::variable(call, "TMPDIR").text,
        None if template.starts_with(['/', UNKNOWN_MARK]) => String::new(),
        None => ".".into(),
    };
    let path =
        format!("{directory}{}{template}{}", if directory.is_empty() { "" } else { "/" }, call.disk().planned.len());
    let mut path = Value::from(if path.starts_with('/') {
        disk::normalised(Path::new(&path)).to_string_lossy().into_owned()
    } else {
        path
    });
    path.origin.guessed = true;
    let target = fs::target(call, &path);
    fs::plan(
        call,
        &target,
        if options.has("-d --directory") { Planned::Directory } else { Planned::File(Value::default()) },
    );
    path
}

fn ls(call: &mut Call) -> Value {
    let options = Options::parse(call.args, "-I -w");
    let mut output = Value::default();
    for path in &options.operands {
        // The names in another directory come without its path.
        let is_listed = !options.has("-d") && fs::is_directory(call, path);
        output.push(&if is_listed { Value::unknown() } else { path.clone() }.line());
    }
    if options.operands.is_empty() {
        let selection = Selection { depth: 1..=1, ..Selection::default() };
        let selection = if options.has("-a -A") { selection } else { selection.without_hidden(call.budget()) };
        output = Value::from(".").beneath(Rc::new(selection)).line();
    }
    if options.has("-l") { output.transformed() } else { output }
}
