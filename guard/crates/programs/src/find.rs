//! find and fd. Their tests become a selection, which is only tried on real files if something acts on it.

use std::rc::Rc;

use palisade_effects::effect::WriteMode;
use palisade_effects::file_kind::FileKind;
use palisade_effects::selection::{Filter, Selection};
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, exec, fs};
use palisade_shell::limits::Budget;

/// Tests with one argument that say nothing of a file's name.
const NON_NAME_TESTS: &str = "-mtime -mmin -atime -amin -ctime -cmin -newer -anewer -cnewer -newermt -newerct -newerat -perm -user \
                           -group -uid -gid -links -used -fstype";
/// An expression with more terms than this is taken to select everything.
const TERMS: usize = 200;

pub(crate) fn run(call: &mut Call) -> bool {
    match call.name {
        "find" | "gfind" | "bfs" => find(call),
        "fd" | "fdfind" => fd(call),
        _ => return false,
    }
    true
}

enum Action<'v> {
    Print,
    Delete,
    Run(&'v [Value]),
    WriteTo(&'v Value),
}

struct Expression<'v, 'b> {
    rest: &'v [Value],
    budget: &'b Budget,
    selection: Selection,
    /// Each with the tests that a file has passed by the time it gets there.
    actions: Vec<(Action<'v>, Filter)>,
    terms: usize,
}

impl<'v> Expression<'v, '_> {
    fn eat(&mut self, words: &str) -> bool {
        self.rest.first().is_some_and(|word| word.is(words)) && self.rest.split_off_first().is_some()
    }

    fn argument(&mut self) -> &'v str {
        self.rest.split_off_first().map_or("", |word| &word.text)
    }

    fn combine(&self, left: Filter, right: Filter, join: fn(Filter, Filter) -> Filter) -> Filter {
        if self.terms > TERMS { Filter::Unknown } else { join(left, right) }
    }

    fn alternatives(&mut self, reached: &Filter) -> Filter {
        let mut passes = self.conjunction(reached);
        while self.eat("-o -or ,") {
            let next = self.conjunction(&self.combine(reached.clone(), passes.clone().negated(), Filter::and));
            passes = self.combine(passes, next, Filter::or);
        }
        passes
    }

    fn conjunction(&mut self, reached: &Filter) -> Filter {
        let mut passes = Filter::Always;
        while self.rest.first().is_some_and(|word| !word.is("-o -or , )")) {
            let next = self.term(&self.combine(reached.clone(), passes.clone(), Filter::and));
            passes = self.combine(passes, next, Filter::and);
        }
        passes
    }

    fn term(&mut self, reached: &Filter) -> Filter {
        self.terms += 1;
        let action = match self.argument() {
            "!" | "-not" if self.terms <= TERMS => return self.term(reached).negated(),
            "(" if self.terms <= TERMS => {
                let inner = self.alternatives(reached);
                self.eat(")");
                return inner;
            }
            test @ ("-name" | "-iname") => return Filter::name(self.argument(), test == "-iname", self.budget),
            test @ ("-path" | "-wholename" | "-ipath") => {
                return Filter::path(self.argument(), test == "-ipath", self.budget);
            }
            test @ ("-regex" | "-iregex") => return whole_path(self.argument(), test == "-iregex", self.budget),
            "-regextype" => {
                self.argument();
                return Filter::Always;
            }
            "-inum" | "-samefile" | "-lname" => {
                self.argument();
                return Filter::UnknownSpecific;
            }
            "-type" | "-xtype" => {
                return match self.argument() {
                    "f" => Filter::Kind(FileKind::File),
                    "d" => Filter::Kind(FileKind::Directory),
                    "l" | "s" | "p" => Filter::Kind(FileKind::Link),
                    _ => Filter::Unknown,
                };
            }
            "-empty" => return Filter::Empty,
            "-size" if self.eat("0 0c") => return Filter::Empty,
            "-size" => return large_size(self.argument()).map_or(Filter::Unknown, Filter::LargerThan),
            "-false" => return Filter::Never,
            bound @ ("-maxdepth" | "-mindepth") => {
                let (depth, limit) = (&self.selection.depth.clone(), self.argument().parse().ok());
                self.selection.depth = if bound == "-maxdepth" {
                    *depth.start()..=limit.unwrap_or(usize::MAX)
                } else {
                    limit.unwrap_or(0)..=*depth.end()
                };
                return Filter::Always;
            }
            "-prune" => {
                self.selection.prune = self.combine(self.selection.prune.clone(), reached.clone(), Filter::or);
                return Filter::Always;
            }
            "-delete" => Action::Delete,
            "-print" | "-print0" | "-ls" => Action::Print,
            "-printf" => {
                self.argument();
                Action::Print
            }
            "-fprint" | "-fprint0" | "-fprintf" | "-fls" if let Some(file) = self.rest.split_off_first() => {
                Action::WriteTo(file)
            }
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                let length = self.rest.iter().position(|word| word.is("; +")).unwrap_or(self.rest.len());
                let (command, rest) = self.rest.split_at(length);
                self.rest = rest.get(1..).unwrap_or_default();
                self.actions.push((Action::Run(command), reached.clone()));
                return if command.first().is_some_and(|name| name.is("grep rg")) {
                    Filter::UnknownSpecific
                } else {
                    Filter::Unknown
                };
            }
            test if palisade_effects::text::is_one_of(test, NON_NAME_TESTS) => {
                self.argument();
                return Filter::Unknown;
            }
            "-depth" | "-xdev" | "-mount" | "-a" | "-and" | "-true" => return Filter::Always,
            _ => return Filter::Unknown,
        };
        self.actions.push((action, reached.clone()));
        Filter::Always
    }
}

/// find's kinds of expression differ in whether these signs take a backslash, so here they count either way.
fn whole_path(pattern: &str, folds_case: bool, budget: &Budget) -> Filter {
    if pattern.len() > 1024 || pattern.contains(UNKNOWN_MARK) || pattern.contains("\\'") {
        return Filter::UnknownSpecific;
    }
    let pattern =
        "(|){}+?".chars().fold(pattern.to_owned(), |text, sign| text.replace(&format!("\\{sign}"), &sign.to_string()));
    Filter::path_matching(&format!("{}^(?:{pattern})$", if folds_case { "(?i)" } else { "" }), budget)
}

/// The bytes in `+100M` or `+1G`. A smaller bound takes too many files to count as a filter.
fn large_size(size: &str) -> Option<u64> {
    let bound = size.strip_prefix('+')?;
    let (count, unit) = bound.strip_suffix('M').zip(Some(1 << 20)).or(bound.strip_suffix('G').zip(Some(1 << 30)))?;
    count.parse::<u64>().ok().filter(|count| *count > 0)?.checked_mul(unit)
}

fn find(call: &mut Call) {
    let arguments = &call.args
        [call.args.iter().take_while(|word| word.is("-H -L -P -E -x -s") || word.text.starts_with("-O")).count()..];
    let (roots, rest) =
        arguments.split_at(arguments.iter().take_while(|word| !word.text.starts_with('-') && !word.is("( !")).count());
    let here = [Value::from(".")];
    let mut expression =
        Expression { rest, budget: call.budget(), selection: Selection::default(), actions: Vec::new(), terms: 0 };
    let mut passes = expression.alternatives(&Filter::Always);
    while expression.eat(")") {
        passes = expression.alternatives(&Filter::Always);
    }
    if expression.actions.is_empty() {
        expression.actions.push((Action::Print, passes));
    }
    // `-delete` works from the bottom up, so nothing is pruned.
    if expression.actions.iter().any(|(action, _)| matches!(action, Action::Delete)) {
        expression.selection.prune = Filter::Never;
    }
    for (action, filter) in expression.actions {
        let selection = Rc::new(Selection { filter, ..expression.selection.clone() });
        for root in if roots.is_empty() { &here } else { roots } {
            if !call.budget().spend(10) {
                return;
            }
            let is_file =
                fs::target(call, root).local().is_some_and(|path| call.disk().kind(path) == Some(FileKind::File));
            let found =
                if is_file || *selection.depth.end() == 0 { root.clone() } else { root.beneath(Rc::clone(&selection)) };
            match action {
                Action::Print => call.print(&found.line()),
                Action::Delete => fs::delete(call, &found, false),
                Action::WriteTo(file) => fs::write(call, file, &found.line(), WriteMode::Replace),
                Action::Run(command) => {
                    exec::run(call, &command.iter().map(|word| word.substituted("{}", &found)).collect::<Vec<_>>())
                }
            }
        }
    }
}

fn fd(call: &mut Call) {
    let cut = call.args.iter().position(|word| word.is("-x -X --exec --exec-batch")).unwrap_or(call.args.len());
    let options = Options::parse(
        &call.args[..cut],
        "-e -t -E -d -S --extension --type --exclude --max-depth --size --changed-before --changed-within",
    );
    let budget = call.budget();
    let mut selection = Selection::of(std::iter::empty(), options.texts("-E --exclude"), budget);
    let named = match options.operand(0) {
        "" | "." | ".*" => Filter::Always,
        glob if options.has("-g --glob") => Filter::name(glob, true, budget),
        text if text.contains(['|', '[', '(', '+']) => Filter::UnknownSpecific,
        text => Filter::name(&format!("*{}*", text.replace(".*", "*").trim_matches(['^', '$'])), true, budget),
    };
    let extensions: Rc<[_]> = options
        .texts("-e --extension")
        .map(|extension| Filter::name(&format!("*.{extension}"), true, budget))
        .collect();
    selection.filter =
        selection.filter.and(named).and(if extensions.is_empty() { Filter::Always } else { Filter::Any(extensions) });
    selection.skips_ignored = !options.has("-I -u --no-ignore");
    let selection = Rc::new(if options.has("-H -u --hidden") { selection } else { selection.without_hidden(budget) });
    let here = [Value::from(".")];
    for root in if options.from(1).is_empty() { &here } else { options.from(1) } {
        let found = root.beneath(Rc::clone(&selection));
        match call.args.get(cut + 1..) {
            Some(command) => crate::xargs::run_with(call, command, "{}", &found),
            None => call.print(&found.line()),
        }
    }
}
