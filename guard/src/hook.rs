//! `palisade guard hook`: a payload in, an answer out.

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::{env, panic};

use palisade_policies::guard::Action;
use palisade_policies::text::printable;

use crate::{Environment, Guard, Policy, adapters, fatal, limits};

/// What the hook says to an agent.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Answer {
    /// Nothing, with exit status 0: the call runs.
    Silent,
    /// This on stdout, with exit status 0.
    Json(String),
    /// This on stderr, with exit status 2: the call could not be judged, and does not run.
    Refusal(String),
}

/// Answers the payload on stdin. Whatever goes wrong, the answer is one that blocks the call.
pub fn hook(policy: Policy) -> ExitCode {
    fatal::refuse_on_fatal_signals();
    let answer = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let mut payload = Vec::with_capacity(4096);
        match io::stdin().lock().take(limits::PAYLOAD_BYTES as u64 + 1).read_to_end(&mut payload) {
            Ok(_) => answer(&payload, Environment::Inherited, policy),
            Err(error) => refusal(&format!("it cannot be read: {error}")),
        }
    }));
    let reason = match answer {
        Ok(Answer::Silent) => return ExitCode::SUCCESS,
        Ok(Answer::Json(json)) if writeln!(io::stdout(), "{json}").is_ok() => return ExitCode::SUCCESS,
        Ok(Answer::Json(reason) | Answer::Refusal(reason)) => reason,
        Err(_) => "Palisade's guard failed, so this call is refused. Tell the operator.".into(),
    };
    _ = writeln!(io::stderr(), "{reason}");
    ExitCode::from(2)
}

/// Answers one payload from Claude Code or Codex.
pub fn answer(payload: &[u8], environment: Environment, policy: Policy) -> Answer {
    if payload.len() > limits::PAYLOAD_BYTES {
        return refusal(&format!("it is larger than {} MiB", limits::PAYLOAD_BYTES >> 20));
    }
    let request = match adapters::read(payload) {
        Ok(Some(request)) if !request.calls.is_empty() => request,
        Ok(_) => return Answer::Silent,
        Err(why) => return refusal(&why),
    };
    let Some(cwd) = request
        .cwd
        .clone()
        .filter(|cwd| cwd.is_absolute())
        .or_else(|| Some(env::current_dir().ok()?.join(request.cwd.as_deref().unwrap_or("".as_ref()))))
    else {
        return refusal("it names no directory");
    };
    let verdict = Guard::new(&cwd, environment, policy).judge(&request.calls, false);
    match verdict.action() {
        Action::Off => Answer::Silent,
        _ if verdict.is_over_limit() => Answer::Refusal(verdict.message()),
        action => (request.reply)(action, verdict.message()),
    }
}

fn refusal(why: &str) -> Answer {
    Answer::Refusal(format!(
        "Palisade refused this call because of its hook payload: {}.",
        printable(&crate::value::shown(why))
    ))
}
