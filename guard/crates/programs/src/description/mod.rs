//! Programs that are described by a file in `data/`. `docs/reference/guard.md` gives the form.

mod kinds;
mod pattern;
mod sources;
mod table;

use palisade_effects::effect::{Effect, Site, WriteMode};
use palisade_effects::text::for_display;
use palisade_effects::value::{Processes, Secret, Value};
use palisade_eval::options::Options;
use palisade_eval::{Call, env, exec, fs};
use palisade_policies::guard::{CommandPattern, CustomRule, OptionNames, RuleId};
use palisade_shell::limits::Budget;

use self::kinds::{Does, Place, Style};
use self::pattern::Match;
use self::sources::{Sources, lists};
use self::table::{Program, Rule};
use crate::arguments::after_assignments;
use crate::code::{self, Language};
use crate::paths::with_home;
use crate::{network, sql, statements, system, tasks};

/// What a description has made of a call.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Reading {
    NotDescribed,
    Described,
    /// The command that the program runs in turn has been followed.
    Followed,
}

/// The program that a package or a Python module of this name runs, if it is called something else.
pub(crate) fn program_of(package: &str) -> Option<&'static str> {
    Program::of_package(package).map(|program| program.name.get())
}

/// Whether a program of this name, found among another's arguments, is worth judging: only a subcommand or an option
/// makes it harmful, so an ordinary word that happens to be its name does not.
pub(crate) fn is_notable(name: &str) -> bool {
    let is_specific = |rule: &Rule| rule.when.get().lines().next().is_some_and(|pattern| pattern != "*");
    let rules = Program::named(name).map_or(&[][..], Program::rules);
    rules.iter().any(|rule| rule.does == Does::Break) && rules.iter().all(is_specific)
}

pub(crate) fn is_described(name: &str) -> bool {
    Program::named(name).is_some()
}

/// Whether the `when` and `unless` of one of the operator's rules hold for these arguments.
pub fn patterns_hold(rule: &CustomRule, arguments: &[String], budget: &Budget) -> bool {
    let arguments = Vec::from_iter(arguments.iter().map(|argument| Value::from(argument.as_str())));
    let options = Options::parse(&arguments, rule.valued.as_ref().map_or("", OptionNames::as_str));
    let [when, unless] = [&rule.when, &rule.unless].map(|patterns| patterns.iter().map(CommandPattern::as_str));
    pattern::find(when, unless, &options, budget).is_some()
}

/// Applies every rule that matches.
pub(crate) fn run(call: &mut Call) -> Reading {
    let Some(program) = Program::named(call.name) else { return Reading::NotDescribed };
    let (arguments, valued) = (call.args, program.valued.get());
    let options = &match program.style {
        Style::Anywhere => Options::parse(arguments, valued),
        Style::Leading => Options::leading(arguments, valued),
        Style::Words => Options::words(arguments, valued),
    };
    let asks_for_help = options.has("--help -help")
        || options.operand(0) == "help"
        || (options.has("-h") && !lists(valued, "-h") && arguments.last().is_some_and(|last| last.is("-h")));
    let is_dry_run = options.is_dry_run() || options.has(program.dry_run.get());
    let mut reading = Reading::Described;
    for rule in program.rules() {
        let is_skipped = match rule.does {
            // These options may be the other command's.
            Does::RunCommand | Does::RunShell => false,
            Does::PrintToken | Does::PrintEnvironment | Does::PrintHistory | Does::PrintFiles => asks_for_help,
            _ => asks_for_help || is_dry_run,
        };
        let found = || pattern::find(rule.when.get().lines(), rule.unless.get().lines(), options, call.budget());
        let Some(found) = (!is_skipped).then(found).flatten() else { continue };
        let sources = Sources { arguments, options, taken: found.operands };
        if matches!(rule.does, Does::RunCommand | Does::RunShell) {
            reading = Reading::Followed;
        }
        call.scoped(|call| {
            if rule.does.takes_sources() { carry(call, rule, &sources) } else { report(call, rule, options, &found) }
        });
    }
    reading
}

fn report(call: &mut Call, rule: &Rule, options: &Options, found: &Match) {
    // The operand after those of the pattern is usually the target.
    let operands = options.operands.iter().take(found.operands + 1).map(|operand| operand.text.as_str());
    let words = [call.name].into_iter().chain(operands).chain(found.options.iter().map(String::as_str));
    let quoted = format!("`{}`", for_display(&Vec::from_iter(words).join(" ")));
    let advice = Some(rule.alternative.get()).filter(|advice| !advice.is_empty());
    match rule.does {
        Does::Merge => call.record(Effect::MergePullRequest),
        Does::PrintToken => call.print(&Value::secret(Secret::Token { source: quoted, advice })),
        Does::PrintEnvironment => call.print(&env::environment(call)),
        Does::PrintHistory => call.print(&Value::secret(Secret::History)),
        // Elsewhere, the operator's own programs do not run.
        _ if rule.id == RuleId::ProcessKill && !fs::is_local(call) => {}
        Does::PrintProcesses => call.print(&system::process_list(Processes::OfRuntime)),
        _ if rule.id == RuleId::DatabaseReset && tasks::is_for_tests(call) => {}
        _ => call.record(Effect::Hazard {
            rule: rule.id,
            what: format!("runs {quoted}"),
            advice: advice.map(Into::into),
        }),
    }
}

fn carry(call: &mut Call, rule: &Rule, sources: &Sources) {
    let (text, files) = (rule.text.get(), sources.files(rule.files.get()));
    let act = |call: &mut Call, work: &dyn Fn(&mut Call)| match rule.place {
        Place::Same => work(call),
        place => call.scoped(|call| {
            let site = if place == Place::Remote { Site::Remote } else { Site::NewContainer };
            env::switch_site(call, site, "/workdir", Vec::new());
            work(call);
        }),
    };
    let run = |call: &mut Call, code: &Value| act(call, &|call| run_code(call, rule, sources, code));
    let mut texts = match rule.does {
        Does::RunCommand => {
            return act(call, &|call| {
                let words = after_assignments(call, sources.command(text));
                exec::run(call, words);
            });
        }
        Does::RunTask => return tasks::judge_names(call, &sources.each(text)),
        Does::PrintFiles | Does::Upload | Does::Overwrite => {
            return files.iter().for_each(|file| use_file(call, rule.does, file));
        }
        Does::RunRedis => {
            // A variable stands for one key, and another program's output for many.
            let one_key = |word: &Value| if word.origin.unset.is_some() { "key".into() } else { word.clone() };
            vec![Value::joined(&Vec::from_iter(sources.command(text).iter().map(one_key)), " ")]
        }
        Does::RunShell => {
            let line = Some(sources.command(text)).filter(|words| !words.is_empty());
            sources.options.values(text).cloned().chain(line.map(|words| Value::joined(words, " "))).collect()
        }
        _ => sources.each(text),
    };
    texts.retain(|code| !code.text.is_empty());
    texts.iter().for_each(|code| run(call, code));
    // An operand may as well be the address of a database.
    let is_script = |file: &&Value| file.text.ends_with(".js") || !sources.options.operands.contains(file);
    for file in files.iter().take(64).filter(is_script) {
        if file.is("-") { exec::follow_input(call, run) } else { exec::follow(call, file, run) }
    }
    if lists(text, "stdin") && call.has_input() && (texts.is_empty() || rule.does != Does::RunShell) {
        exec::follow_input(call, run);
    }
}

fn use_file(call: &mut Call, does: Does, file: &Value) {
    let file = &with_home(call, file);
    match does {
        Does::Upload => network::upload_file(call, file),
        Does::Overwrite => fs::write(call, file, &Value::unknown(), WriteMode::Replace),
        _ => {
            let content = fs::read(call, file).transformed();
            call.print(&content);
        }
    }
}

fn run_code(call: &mut Call, rule: &Rule, sources: &Sources, code: &Value) {
    let is_for_tests = || sources.one(rule.database.get()).is_some_and(|name| statements::is_test_name(&name.text));
    match rule.does {
        Does::RunSql => sql::sql_in(call, &code.text, is_for_tests()),
        Does::RunMongo if is_for_tests() && !code.text.contains("getSiblingDB") && !code.text.contains("use ") => {}
        Does::RunRedis => statements::redis(call, code),
        Does::RunPython => code::evaluate(call, Language::Python, code, &[]),
        Does::RunJavascript | Does::RunMongo => code::evaluate(call, Language::JavaScript, code, &[]),
        Does::RunRuby => code::evaluate(call, Language::Ruby, code, &[]),
        Does::RunPhp => code::evaluate(call, Language::Php, code, &[]),
        _ => exec::shell(call, code),
    }
}
