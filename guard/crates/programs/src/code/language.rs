//! The languages whose code is read.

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
