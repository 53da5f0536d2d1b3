//! What the proxy tells an agent that tries to log in, refresh, log out or make a key.

use anyhow::Result;
use palisade_access::credentials::logins::{CannedAnswer, CannedReply, LoginToken};
use serde_json::{Value, json};

use super::{Advice, Agent, REFRESH_PLACEHOLDER};

/// An agent refreshes after a 401, which means that the token has just changed outside. The proxy has the new one by then.
const REFRESH_DELAY_MS: u64 = 2000;
const GRANTS: [&str; 3] = ["v1/oauth/**", "create_api_key", "agent/register"];
const YEAR_SECONDS: u32 = 365 * 24 * 3600;

impl Advice {
    fn for_agent(&self, agent: Agent) -> String {
        let (program, arguments) = (agent.program(), agent.log_in_arguments().join(" "));
        match (self, agent) {
            (Self::Run, _) => {
                format!("On the host, run `{program} {arguments}`, and then: palisade run --agent {program}")
            }
            (Self::LongLived(name), _) => format!(
                "On the host, run `{program} {arguments}`, or for a login of this sandbox's own `palisade sandbox login \
                 {program} {name}`, and then: palisade restart {name}"
            ),
            (Self::KeyOnly, Agent::Claude) => "On the host, make a token with `claude setup-token`, and store it: \
                palisade secret set CLAUDE_CODE_OAUTH_TOKEN --host api.anthropic.com"
                .into(),
            (Self::KeyOnly, Agent::Codex) => "On the host, give this sandbox an API key: --credential openai".into(),
        }
    }
}

fn reply(status: u16, body: Value) -> CannedReply {
    CannedReply { status, body, delay_ms: 0 }
}

/// In the shapes of both OAuth's and the models' errors, so that either agent shows it.
fn error(status: u16, message: &str) -> CannedReply {
    let message = format!("Palisade: {message}");
    reply(status, json!({"error": {"type": "palisade", "message": message}, "error_description": message}))
}

/// Agents try again after a 503, and give their login up after a 401.
pub(super) fn when_missing(agent: Agent, advice: &Advice) -> CannedReply {
    error(
        503,
        &format!("the login on the host has expired, or cannot be refreshed right now. {}", advice.for_agent(agent)),
    )
}

pub(super) fn of(agent: Agent, token: Option<&LoginToken>, advice: &Advice) -> Result<Vec<CannedAnswer>> {
    let answer = |requests: &[String], reply: CannedReply| {
        let requests = requests.iter().map(|request| request.parse()).collect::<Result<_, _>>()?;
        anyhow::Ok(CannedAnswer { requests, header_text: None, reply, by_body: None })
    };
    let at = |place: &str, reply: &CannedReply| answer(&[format!("* {place}")], reply.clone());
    let no_login = error(403, &format!("a login made here could be read by the sandbox. {}", advice.for_agent(agent)));
    let no_key = error(403, "a key made here could be read by the sandbox. Make it on the host");
    let same_again = |token: &LoginToken| {
        let body = json!({"access_token": token.placeholder, "refresh_token": REFRESH_PLACEHOLDER, "expires_in": YEAR_SECONDS});
        (REFRESH_PLACEHOLDER.to_owned(), CannedReply { delay_ms: REFRESH_DELAY_MS, ..reply(200, body) })
    };
    let (issue, revoke) = (agent.format().token_endpoint, agent.format().revoke_endpoint);
    let logged_out = Some((REFRESH_PLACEHOLDER.to_owned(), reply(200, json!({}))));
    let mut answers = vec![
        CannedAnswer { by_body: token.map(same_again), ..at(issue, &no_login)? },
        CannedAnswer {
            by_body: logged_out,
            ..at(revoke, &error(403, "that token is still valid. Log out on the host"))?
        },
    ];
    // With our token, these would grant the sandbox a login or a key of its own. A gateway may pass them on.
    let hosts = token.iter().flat_map(|token| &token.hosts);
    let mut grants = Vec::from_iter(hosts.flat_map(|host| GRANTS.map(|path| format!("* {host}/**/{path}"))));
    match agent {
        Agent::Claude => {
            answers.push(at("api.anthropic.com/api/oauth/claude_cli/create_api_key", &no_key)?);
            answers.push(at("api.anthropic.com/v1/oauth/token", &no_login)?);
        }
        Agent::Codex => {
            answers.push(at("auth.openai.com/**/deviceauth/**", &no_login)?);
            grants.extend(["* auth.openai.com/oauth/**", "POST,PUT,PATCH,DELETE auth.openai.com"].map(String::from));
        }
    }
    if let Some(token) = token {
        answers.push(CannedAnswer { header_text: Some(token.placeholder.clone()), ..answer(&grants, no_key)? });
    }
    Ok(answers)
}
