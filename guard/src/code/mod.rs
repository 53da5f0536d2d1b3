//! Reads Python, JavaScript, Ruby, Perl, PHP and awk for deletes, spawned commands and secrets that get printed.
//!
//! This is no parser for any of them. It finds calls by name and works out their arguments as far as literals,
//! variables and the usual path functions go. Strings that reach no such call are left alone.

mod library;
mod reader;
mod tokens;
mod user_functions;

use palisade_policies::guard::RuleId;

use self::reader::Reader;
use crate::eval::Call;
use crate::value::{UNKNOWN_MARK, Value};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Language {
    Python,
    JavaScript,
    Ruby,
    Perl,
    Php,
    Awk,
}

impl Language {
    pub(crate) fn of(interpreter: &str) -> Option<Self> {
        Some(match interpreter.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pypy" | "ipython" | "py" => Self::Python,
            "node" | "nodejs" | "deno" | "bun" | "tsx" | "ts-node" | "zx" => Self::JavaScript,
            "ruby" | "jruby" => Self::Ruby,
            "perl" => Self::Perl,
            "php" => Self::Php,
            "awk" | "gawk" | "mawk" | "nawk" => Self::Awk,
            _ => return None,
        })
    }
}

/// `arguments` start with the script's own name. For awk, the first is its input.
pub(crate) fn evaluate(call: &mut Call, language: Language, code: &Value, arguments: &[Value]) {
    if code.text.trim_start().starts_with(UNKNOWN_MARK) {
        let rule = if code.origin.downloaded_or_decoded { RuleId::DownloadRun } else { RuleId::ShellComputed };
        call.hazard(rule, format!("gives {} code that cannot be read", call.name));
    }
    call.scoped(|call| Reader::new(call, language, code, arguments).program(&code.text));
}
