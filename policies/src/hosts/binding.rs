//! Which hosts a secret may be sent to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Entry, Pattern, Rule};

/// A service whose variables, hosts and headers Palisade knows.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Service {
    /// What the operator calls it.
    pub name: &'static str,
    /// The variables that its clients read, the foremost first.
    pub variables: &'static [&'static str],
    /// Where its token is sent.
    pub hosts: &'static [&'static str],
    /// The headers that its token is sent in.
    pub headers: &'static [&'static str],
}

impl Service {
    /// `github`
    pub const GITHUB: Self = Self {
        name: "github",
        variables: &["GH_TOKEN", "GITHUB_TOKEN"],
        hosts: &["github.com", "api.github.com", "uploads.github.com"],
        headers: &["authorization"],
    };
    /// `anthropic`
    pub const ANTHROPIC: Self = Self {
        name: "anthropic",
        variables: &["ANTHROPIC_API_KEY"],
        hosts: &["api.anthropic.com"],
        headers: &["authorization", "x-api-key"],
    };
    /// `openai`
    pub const OPENAI: Self = Self {
        name: "openai",
        variables: &["OPENAI_API_KEY", "CODEX_API_KEY"],
        hosts: &["api.openai.com"],
        headers: &["authorization"],
    };
}

/// `github`, `anthropic`, `openai`, or `NAME=HOST[,HOST]...`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Binding {
    /// One that is built in.
    Service(&'static Service),
    /// A secret's name, and hosts. One without a port is on 443.
    Named(String, Vec<Rule>),
}

/// Why a text is not a [`Binding`]. It does not repeat the text, which may be a secret given by mistake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a credential is github, anthropic, openai or NAME=HOST, and {0}")]
pub struct BindingError(&'static str);

impl FromStr for Binding {
    type Err = BindingError;

    fn from_str(text: &str) -> Result<Self, BindingError> {
        let Some((name, hosts)) = text.split_once('=') else {
            let mut known = [&Service::GITHUB, &Service::ANTHROPIC, &Service::OPENAI].into_iter();
            let service = known.find(|service| service.name.eq_ignore_ascii_case(text.trim()));
            return service.map(Self::Service).ok_or(BindingError("this one names no host"));
        };
        let name = name.trim();
        if !name.starts_with(|first: char| !first.is_ascii_digit())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(BindingError("NAME has only letters, digits and underscores, with no digit first"));
        }
        Ok(Self::Named(name.into(), hosts.split(',').map(host).collect::<Result<_, _>>()?))
    }
}

fn host(text: &str) -> Result<Rule, BindingError> {
    let not_a_host = BindingError("HOST is a host such as api.example.com: not a URL, a preset or the secret itself");
    let Ok(Entry::Rule(rule)) = text.parse() else { return Err(not_a_host) };
    match &rule.pattern {
        _ if rule.port == Some(80) => {
            Err(BindingError("a credential is sent only over TLS, which port 80 does not carry"))
        }
        // Most tokens would pass for a single label.
        Pattern::Domain(name, _) if !name.as_str().contains('.') && rule.port.is_none() => Err(not_a_host),
        Pattern::Domain(..) if ends_like_a_token(text) => Err(not_a_host),
        Pattern::Network(range) if range.prefix_len() < range.max_prefix_len() => Err(not_a_host),
        _ => Ok(rule),
    }
}

/// Some tokens have dots. No top-level domain is this long, or is written with digits and both cases.
fn ends_like_a_token(text: &str) -> bool {
    let last = text.split(':').next().and_then(|name| name.trim().rsplit('.').next()).unwrap_or_default();
    let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    text.contains('.') && (last.len() > 24 || kinds.iter().all(|is_kind| last.as_bytes().iter().any(is_kind)))
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(service) => f.write_str(service.name),
            Self::Named(name, hosts) => {
                write!(f, "{name}={}", hosts.iter().map(Rule::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl From<Binding> for String {
    fn from(binding: Binding) -> Self {
        binding.to_string()
    }
}

impl TryFrom<String> for Binding {
    type Error = BindingError;

    fn try_from(text: String) -> Result<Self, BindingError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_print_as_text_that_reads_back() {
        for (text, printed) in [(" GitHub", "github"), ("T = A.test, *.b.test:8443", "T=a.test,*.b.test:8443")] {
            assert_eq!(text.parse::<Binding>().unwrap().to_string(), printed);
            assert_eq!(printed.parse::<Binding>(), text.parse());
        }
    }

    #[test]
    fn mistakes_are_refused_and_not_repeated() {
        let mistakes = "hunter2 T=hunter2 T= =a.test 1T=a.test T=https://a.test T=@github T=a.test:80 T=*.com T=10.0.0.0/8 \
            T=SG.hunter2.ZyXw98 T=a.hunter2hunter2hunter2hunter2";
        for text in mistakes.split(' ') {
            assert!(!text.parse::<Binding>().unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }
}
