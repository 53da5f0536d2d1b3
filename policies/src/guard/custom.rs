//! The operator's own rules: `[[guard.custom]]`.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::RuleId;
use super::action::Action;
use super::command_pattern::{check_options, check_pattern};
use crate::InvalidValue;

/// A custom rule. It matches a program by its expanded arguments, even behind a wrapper such as `sudo`. All of the
/// conditions given must match.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CustomRule {
    /// The rule's name, shown in denials.
    pub id: CustomId,
    /// The file name of the program that the rule applies to.
    pub program: ProgramName,
    /// The program's options that take a value, so that `when` and `unless` can parse its arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valued: Option<OptionNames>,
    /// Argument patterns. The rule applies only if at least one matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<CommandPattern>,
    /// Argument patterns. The rule does not apply if any matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unless: Vec<CommandPattern>,
    /// Words that must appear, in this order, among the arguments that are not options.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subcommand: Vec<Word>,
    /// The rule applies only if at least one of these arguments is present.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub any_args: Vec<String>,
    /// The rule does not apply if any of these arguments is present.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unless_args: Vec<String>,
    /// A regular expression that at least one argument must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arg_matches: Option<ArgPattern>,
    /// What happens when the rule matches.
    #[serde(default)]
    pub action: Action,
    /// The reason for the rule, shown to the agent.
    pub reason: String,
    /// What to do instead, shown to the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// Example commands that the rule must match. `palisade guard test` checks them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denies: Vec<String>,
    /// Example commands that the rule must not match. `palisade guard test` checks them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allows: Vec<String>,
}

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The text, as written.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidValue;

            fn try_from(text: String) -> Result<Self, InvalidValue> {
                $check(&text).map(|()| Self(text)).map_err(InvalidValue::new)
            }
        }
    };
}

checked_text!(
    /// A name that no built-in rule has.
    CustomId,
    check_id
);
checked_text!(
    /// A program's file name, without its folder.
    ProgramName,
    check_program
);
checked_text!(
    /// One word of a command, which is no option.
    Word,
    check_operand
);
checked_text!(
    /// A program's operands and options, as in `db push --force-reset|--accept-data-loss`.
    CommandPattern,
    check_pattern
);
checked_text!(
    /// Options with their dashes, and a space between them.
    OptionNames,
    check_options
);
checked_text!(
    /// A branch's name, or the start of one and `*`.
    BranchPattern,
    check_branch
);
checked_text!(
    /// A valid regular expression. Its classes are ASCII.
    ArgPattern,
    |text: &str| compile(text).map(drop)
);

impl ArgPattern {
    /// Whether any of the arguments matches.
    pub fn matches_any<'a>(&self, mut arguments: impl Iterator<Item = &'a str>) -> bool {
        compile(&self.0).is_ok_and(|pattern| arguments.any(|argument| pattern.is_match(argument.as_bytes())))
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).unicode(false).size_limit(1 << 16).build().map_err(|error| error.to_string())
}

fn check_id(id: &str) -> Result<(), String> {
    if id.is_empty() || id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    {
        Err("a rule's id is 1 to 64 letters, digits and `-_./`".into())
    } else if RuleId::ALL.iter().any(|built_in| built_in.name() == id) {
        Err(format!("`{id}` is a built-in rule; choose another id, such as `our/{id}`"))
    } else {
        Ok(())
    }
}

fn check_word(word: &str) -> Result<(), String> {
    if word.is_empty() || word.contains(char::is_whitespace) {
        return Err(format!("`{word}` is not one word; list the words after the program in `subcommand`"));
    }
    Ok(())
}

fn check_program(name: &str) -> Result<(), String> {
    match name.rsplit_once('/') {
        Some((_, bare)) => Err(format!("`{name}` could never match: write `{bare}`, which holds in any folder")),
        None => check_word(name),
    }
}

fn check_operand(word: &str) -> Result<(), String> {
    if word.starts_with('-') {
        return Err(format!("`{word}` could never match: it is an option, so list it in `anyArgs`"));
    }
    check_word(word)
}

fn check_branch(name: &str) -> Result<(), String> {
    let start = name.strip_suffix('*').unwrap_or(name);
    if name.is_empty() || name.starts_with("refs/") || start.contains(|c: char| c.is_whitespace() || "*?[".contains(c))
    {
        return Err(format!("`{name}` could never match: write a branch such as `main`, with `*` only at its end"));
    }
    Ok(())
}
