//! Generates the manual's page of commands from their help.

use std::collections::HashMap;

use clap::{Arg, Command, CommandFactory};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/commands.md");

#[derive(Default)]
struct Page {
    text: String,
    /// The first command to have each table of arguments.
    tables: HashMap<String, String>,
}

impl Page {
    fn add(&mut self, path: &str, command: &Command) {
        let (is_top, about) = (!path.contains(' '), command.get_about().map(ToString::to_string).unwrap_or_default());
        self.text += &if is_top { format!("\n## {path}\n\n{about}.\n") } else { format!("\n**`{path}`**: {about}.\n") };
        let shown =
            command.get_arguments().filter(|it| !it.is_hide_set() && !it.is_global_set() && it.get_id() != "help");
        let rows = String::from_iter(shown.map(row));
        match self.tables.get(&rows) {
            _ if rows.is_empty() => {}
            Some(first) => self.text += &format!("It takes the same arguments as `{first}`.\n"),
            None => {
                self.text += &format!("\n{rows}");
                self.tables.insert(rows, path.into());
            }
        }
        visible(command).for_each(|below| self.add(&format!("{path} {}", below.get_name()), below));
    }
}

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|letter| format!("`-{letter}`, "));
    let choices = argument
        .get_possible_values()
        .into_iter()
        .filter(|it| !it.is_hide_set() && it.get_name() != "true" && it.get_name() != "false");
    let choices = Vec::from_iter(choices.map(|it| format!("`{}`", it.get_name())));
    let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(", ")) };
    let defaults = argument.get_default_values().iter().filter(|_| argument.get_action().takes_values());
    let defaults = String::from_iter(defaults.map(|value| format!(" [default: {}]", value.display())));
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default().replace('\n', " ");
    format!("- {}`{argument}`{choices}: {help}{defaults}\n", short.unwrap_or_default())
}

#[test]
fn the_generated_page_is_current() {
    let mut program = super::Cli::command().disable_help_subcommand(true);
    program.build();
    let mut page = Page::default();
    page.text += "# All commands\n\nThis page is generated from `--help`. Put `palisade` before each command. Every command also \
                  takes `--verbose`, which logs each step.\n";
    visible(&program).for_each(|verb| page.add(verb.get_name(), verb));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        return palisade_system::disk::write(FILE.as_ref(), page.text.as_bytes(), 0o644).unwrap();
    }
    let is_current = std::fs::read_to_string(FILE).is_ok_and(|present| present == page.text);
    assert!(is_current, "run: UPDATE_GENERATED=1 cargo test --workspace generated");
}
