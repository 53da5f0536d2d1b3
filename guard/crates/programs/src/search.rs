//! grep and its kin. A recursive search is denied only if it would print a line of a secret file.

use std::path::Path;

use palisade_effects::disk::Disk;
use palisade_effects::effect::Extent;
use palisade_effects::selection::{Filter, Selection, line_regex};
use palisade_effects::text::is_one_of;
use palisade_effects::value::{Secret, Value};
use palisade_eval::options::Options;
use palisade_eval::{Call, fs};
use palisade_secrets::is_secret_variable;
use palisade_shell::limits::cost;
use regex::bytes::Regex;

use crate::text::{names_only, some_lines_of};

const GREP_VALUED: &str =
    "-e -f -m -A -B -C -d -D --regexp --file --include --exclude --exclude-dir --max-count --context";
const RG_VALUED: &str = "-e -f -m -A -B -C -g -t -T -j -M -r -E -d --regexp --file --glob --iglob --type --type-not --max-count \
                         --context --max-depth --replace --sort --color --max-columns --threads --ignore --ignore-dir";
/// Parts of variables' names that people look for when they debug a toolchain, and that name no credential.
const TOOLCHAIN_WORDS: &str = "path home proxy lang locale lc shell term tz display editor pwd tmp tmpdir xdg java jdk python pythonpath \
                               virtual venv conda node nvm rust cargo rustup go gopath goroot cuda nvidia ld cc cflags ci debug log port";
/// How the names of such settings end.
const PLAIN_SETTINGS: &str = "PORT HOST ENV DEBUG LEVEL MODE REGION TZ VERSION ENABLED TIMEOUT";
const SECRET_FILE_BYTES: usize = 1 << 20;

pub(crate) fn run(call: &mut Call) -> bool {
    let is_grep = match call.name {
        "grep" | "egrep" | "fgrep" | "zgrep" | "ggrep" | "rgrep" => true,
        "rg" | "ag" | "ack" | "ugrep" => false,
        _ => return false,
    };
    let options = Options::parse(call.args, if is_grep { GREP_VALUED } else { RG_VALUED });
    if options.has("--files") {
        let selection = std::rc::Rc::new(selection(call, &options, false));
        call.print(&options.operands.first().unwrap_or(&".".into()).beneath(selection).line());
    } else {
        search(call, &options, is_grep);
    }
    true
}

fn selection(call: &Call, options: &Options, is_grep: bool) -> Selection {
    let directories = Vec::from_iter(options.texts("--exclude-dir --ignore-dir").map(|name| format!("{name}/")));
    let globs = || options.texts("-g --glob --iglob");
    let includes = options.texts("--include").chain(globs().filter(|glob| !glob.starts_with('!')));
    let excludes = options
        .texts("--exclude --ignore")
        .chain(directories.iter().map(String::as_str))
        .chain(globs().filter_map(|glob| glob.strip_prefix('!')));
    let mut selection = Selection::of(includes, excludes, call.budget());
    // A glob that takes a file wins over its being hidden or ignored.
    if is_grep || globs().any(|glob| !glob.starts_with('!')) {
        return selection;
    }
    if options.has("-t --type") {
        let kinds = options.texts("-t --type").map(|kind| Filter::name(&format!("*.{kind}"), false, call.budget()));
        selection.filter = selection.filter.and(Filter::Any(kinds.collect()));
    }
    let clusters = call.args.iter().filter(|word| word.text.starts_with('-') && !word.text.starts_with("--"));
    let unrestricted: usize =
        clusters.map(|word| word.text.matches('u').count()).sum::<usize>() * if call.name == "ag" { 2 } else { 1 };
    selection.skips_ignored =
        call.name != "ack" && unrestricted == 0 && !options.has("--no-ignore --no-ignore-vcs --unrestricted");
    if unrestricted > 1 || call.name == "ack" || options.has("--hidden -.") {
        selection
    } else {
        selection.without_hidden(call.budget())
    }
}

fn search(call: &mut Call, options: &Options, is_grep: bool) {
    let has_pattern = options.has("-e -f --regexp --file");
    let pattern =
        Value::joined(options.values("-e --regexp").chain(options.operands.first().filter(|_| !has_pattern)), "|");
    let mut paths = options.from(usize::from(!has_pattern)).to_vec();
    let recursive = !is_grep || call.name == "rgrep" || options.has("-r -R --recursive --dereference-recursive");
    if paths.is_empty() && recursive && (is_grep || !call.has_input()) {
        paths.push(".".into());
    }
    let is_basic = call.name != "egrep" && is_grep && !options.has("-E -P --extended-regexp --perl-regexp");
    let mut matcher = Matcher { options, pattern: &pattern, is_basic, is_fixed: call.name == "fgrep", regex: None };
    if options.has("-l --files-with-matches --files-without-match") || (is_grep && options.has("-L")) {
        return list_files(call, &matcher, &paths, is_grep);
    }
    let shows_only_pattern = options.has("-o --only-matching")
        && shows_only_matching_lines(options)
        && !options.has("-f --file --json")
        && pattern.known().is_some_and(is_fixed_words);
    if shows_only_pattern || options.has("-q -c --quiet --silent --count --count-matches") {
        return;
    }

    let mut output = if paths.is_empty() { call.input() } else { Value::default() };
    for path in &paths {
        let target = fs::target(call, path);
        let selection = match &target.extent {
            Extent::Selected(listed) => Selection::clone(listed),
            Extent::Exact if recursive && (fs::is_directory(call, path) || !fs::is_local(call)) => {
                selection(call, options, is_grep)
            }
            _ => {
                output.push(&fs::read(call, path));
                continue;
            }
        };
        let secret = call.disk().secret_beneath(&target, &selection, &mut |disk, file| {
            selection.named_secret().is_some() || matcher.would_print(disk, file)
        });
        output.push(&match secret {
            Some(secret) => Value::secret(secret),
            None if fs::is_local(call) => Value::unknown(),
            // On another machine, what was taken for a directory may be a secret file.
            None => fs::read(call, path).transformed(),
        });
    }
    print_matches(call, &matcher, output, !paths.is_empty());
}

/// A search that prints only the names of the files that match.
fn list_files(call: &mut Call, matcher: &Matcher, paths: &[Value], is_grep: bool) {
    let Matcher { options, pattern, .. } = *matcher;
    let mut selection = selection(call, options, is_grep);
    let is_testable =
        pattern.known().is_some() && !matcher.takes_any_secret() && !options.has("-L --files-without-match");
    let content = matcher
        .source()
        .filter(|_| is_testable)
        .map_or(Filter::UnknownSpecific, |source| Filter::Contains(source.into()));
    selection.filter = selection.filter.and(content);
    let selection = std::rc::Rc::new(selection);
    for path in paths {
        let listed = if call.is_piped() && fs::is_directory(call, path) {
            path.beneath(selection.clone())
        } else {
            path.clone()
        };
        call.print(&some_lines_of(listed).line());
    }
}

/// Prints as much of `output` as the pattern lets through.
fn print_matches(call: &mut Call, matcher: &Matcher, mut output: Value, reads_files: bool) {
    let Matcher { options, pattern, .. } = *matcher;
    if options.has("-o --only-matching") && matches_only_names(&pattern.text) {
        output = names_only(output);
    }
    let is_plain = shows_only_matching_lines(options);
    // In a pipe, the lines may have been joined.
    if is_plain && reads_files && !options.has("-f --file") && asks_for_plain_settings(&pattern.text) {
        output = names_only(output);
    }
    if output.origin.secret.as_deref() == Some(&Secret::Environment)
        && is_plain
        && asks_for_toolchain(call, &pattern.text)
    {
        output.origin.secret = None;
    }
    if let (Some(listing), Some(text)) = (&mut output.origin.listing, pattern.known().filter(|_| is_plain)) {
        let name =
            Filter::path(&format!("*{}*", text.replace(".*", "*").trim_matches(['^', '$'])), true, call.budget());
        let is_literal = !text.contains(['|', '[', '(', '+', '?']);
        let filter = listing.filter.clone().and(if is_literal { name } else { Filter::UnknownSpecific });
        *listing = std::rc::Rc::new(Selection { filter, ..Selection::clone(listing) });
    }
    call.print(&if options.has("-o --only-matching") { output.transformed() } else { some_lines_of(output) });
}

fn shows_only_matching_lines(options: &Options) -> bool {
    let context_options = "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9 -A -B -C --cont[ext] --be[fore-context] --a[fter-context]";
    !options.has(context_options) && !options.has("-v -z --inv[ert-match] --null-[data] --passthr[ough] --passthru")
}

/// Whether a pattern such as `^(A|B)=` matches only words that it spells out.
fn is_fixed_words(pattern: &str) -> bool {
    let plain = ["\\|", "\\(", "\\)", "\\b"].iter().fold(pattern.to_owned(), |text, sign| text.replace(sign, ""));
    plain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-^$()|= ".contains(&byte))
}

/// Whether a pattern such as `^[A-Z_]*=` cannot reach past the `=`.
fn matches_only_names(pattern: &str) -> bool {
    let name = pattern.trim_end_matches("(?==)").trim_end_matches('=');
    let plain = name.replace("[^=]", "").replace("[^=#]", "").replace("[^#=]", "");
    name.starts_with('^') && !plain.contains(['.', '=', '|']) && !plain.contains("[^") && !plain.contains("\\S")
}

/// Whether each choice of a pattern is like `^PORT=`: the whole name of a setting that is no credential.
fn asks_for_plain_settings(pattern: &str) -> bool {
    let pattern = pattern.replace('\\', "");
    let is_plain = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
            && is_one_of(name.rsplit('_').next().unwrap_or_default(), PLAIN_SETTINGS)
            && !is_secret_variable(name)
    };
    match pattern.strip_prefix("^(").and_then(|rest| rest.strip_suffix(")=")) {
        Some(names) => names.split('|').all(is_plain),
        None => pattern
            .split('|')
            .all(|choice| choice.strip_prefix('^').and_then(|it| it.strip_suffix('=')).is_some_and(is_plain)),
    }
}

fn asks_for_toolchain(call: &mut Call, pattern: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    let choices: Vec<&str> = pattern.split('|').map(|choice| choice.trim_matches(|c| "^$()=\\".contains(c))).collect();
    let is_toolchain = |choice: &&str| {
        let is_whole_name = pattern.starts_with('^') && pattern.ends_with('=');
        choice.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !is_secret_variable(choice)
            && (is_whole_name || choice.split('_').any(|word| is_one_of(word, TOOLCHAIN_WORDS)))
    };
    let is_asked_for = |name: &String| {
        choices.iter().any(|choice| name.to_ascii_lowercase().contains(choice)) && is_secret_variable(name)
    };
    choices.len() < 32
        && choices.iter().all(is_toolchain)
        && call.budget().spend(2000)
        && !call.disk().context.environment.names().iter().any(is_asked_for)
}

struct Matcher<'a> {
    options: &'a Options,
    pattern: &'a Value,
    is_basic: bool,
    is_fixed: bool,
    /// Compiled when the first secret file is met.
    regex: Option<Option<Regex>>,
}

impl Matcher<'_> {
    /// When that cannot be told, it would.
    fn would_print(&mut self, disk: &mut Disk, file: &Path) -> bool {
        let text = disk.text(file, SECRET_FILE_BYTES).filter(|_| !disk.planned.contains_key(file));
        // A sandbox's mask is empty, and a binary file is only said to match.
        let Some(text) = text else {
            return file
                .metadata()
                .map_or(true, |metadata| metadata.len() > SECRET_FILE_BYTES as u64 || self.options.has("-a"));
        };
        if text.is_empty() {
            return false;
        }
        if self.takes_any_secret() {
            return true;
        }
        // A pattern that is not known is one of many ordinary ones.
        if self.pattern.known().is_none() {
            return false;
        }
        if self.regex.is_none() && disk.budget.spend(cost::PATTERN) {
            self.regex = Some(self.compile());
        }
        disk.budget.spend(text.len() * (1 + self.pattern.text.len() / 16) / 4);
        self.regex
            .as_ref()
            .and_then(Option::as_ref)
            .is_none_or(|regex| !disk.budget.is_spent() && regex.is_match(text.as_bytes()))
    }

    fn takes_any_secret(&self) -> bool {
        self.options.has("-v -f --invert-match --file")
            || self.pattern.text.len() > 1024
            || self.searches_for_credentials()
    }

    /// Today's file may not hold the name, but the search is plainly for its value.
    fn searches_for_credentials(&self) -> bool {
        let text = if self.options.has("-i --ignore-case") {
            self.pattern.text.to_uppercase()
        } else {
            self.pattern.text.clone()
        };
        let is_credential_name =
            |word: &str| !word.contains(char::is_lowercase) && (word == "KEY" || is_secret_variable(word));
        text.split('|').map(|choice| choice.trim_matches(|c| "^$()=\\".contains(c))).any(|choice| {
            choice.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_?[]-".contains(&byte))
                && choice.split(['[', '?']).chain([choice]).any(is_credential_name)
        })
    }

    /// What this engine lacks, such as look-around, is judged by the pattern's longest word.
    fn compile(&self) -> Option<Regex> {
        let longest_word =
            || self.pattern.text.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|word| word.len());
        line_regex(&self.source()?).or_else(|| line_regex(longest_word()?))
    }

    fn source(&self) -> Option<String> {
        let is_fixed = self.is_fixed || self.options.has("-F --fixed-strings");
        let mut source = String::new();
        let mut chars = self.pattern.text.chars();
        while let Some(c) = chars.next() {
            match c {
                '|' if is_fixed || self.options.values("-e --regexp").count() > 1 => source.push(c),
                _ if is_fixed => source.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
                '\\' => match chars.next()? {
                    special if self.is_basic && "|(){}+?".contains(special) => source.push(special),
                    other => source.extend([c, other]),
                },
                _ if self.is_basic && "|(){}+?".contains(c) => source.extend(['\\', c]),
                _ => source.push(c),
            }
        }
        let source = if self.options.has("-w --word-regexp") { format!(r"\b(?:{source})\b") } else { source };
        Some(if self.options.has("-i -S --ignore-case --smart-case") { format!("(?i){source}") } else { source })
    }
}
