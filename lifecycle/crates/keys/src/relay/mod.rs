//! Relays git over SSH to the project's own remotes, through the operator's ssh.

mod carry;
pub(crate) mod client;
mod judge;
mod ssh;

use anyhow::{Context, Result, anyhow};
use palisade_access::remotes::{Remote, Remotes, Transport};
use palisade_policies::hosts::RequestRules;
use palisade_policies::text::printable;
use palisade_proxy::git::Push;
use palisade_proxy::{Destination, LocalSession, Refusal};
use palisade_system::display::quoted;
use palisade_system::git::SANDBOX_REMOTE_KEY;

use self::carry::{Carried, Checks, JudgePush, carry};
use self::judge::Judge;
use self::ssh::{Ssh, host_name, login, path};
use crate::KeyInputs;
use crate::config::Config;
use crate::inside::Inside;
use crate::trusted::Trusted;
use crate::wire::{Channel, Kind, SshRequest};

const USUAL_PORT: u16 = 22;
/// What ssh exits with when it cannot connect.
const FAILED: i32 = 255;
const NO_ANSWER: &str = "Palisade: that error came from the operator's ssh on the host, which has no terminal to \
     prompt on. It will work once `git fetch` on the host needs no prompt: the host's key has to be known, and a \
     locked key added with \
     ssh-add.\n";

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Fetch,
    Push,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }
}

pub(crate) struct Relay {
    remotes: Remotes,
    /// Or why it cannot be trusted.
    ssh: Result<Ssh, String>,
    rules: RequestRules,
    has_github: bool,
    has_defaults: bool,
}

fn is_ssh(remote: &&Remote) -> bool {
    remote.transport == Transport::Ssh
}

/// With GitHub's credential, git goes there over HTTPS.
pub(crate) fn is_needed(config: &Config, has_github: bool) -> bool {
    let Remotes { own, submodules, .. } = config.remotes();
    own.iter().chain(&submodules).filter(is_ssh).any(|remote| !(has_github && remote.is_on_github()))
}

impl SshRequest {
    /// Whether it is for that remote. Servers find a repository with or without `.git`.
    fn is_for(&self, remote: &Remote, asked_path: &str) -> bool {
        let bare = |path: &str| path.trim_end_matches('/').trim_end_matches(".git").to_owned();
        is_ssh(&remote)
            && login(remote) == self.login
            && remote.port == self.port
            && bare(&path(remote)) == bare(asked_path)
    }

    /// Where the sandbox's own ssh would go.
    fn destination(&self) -> Result<Destination> {
        let host = host_name(self.login.rsplit('@').next().unwrap_or_default());
        let host = host.context("that is not one of the project's remotes, nor a host's name")?;
        Ok(Destination { host, port: self.port.unwrap_or(USUAL_PORT) })
    }
}

impl Relay {
    pub(crate) fn resolve(inputs: KeyInputs, config: &Config, trusted: &Trusted, inside: &mut Inside) -> Option<Self> {
        let remotes = config.remotes();
        let marked = Vec::from_iter(remotes.from_sandbox.iter().filter_map(|url| Remote::parse(url)));
        if !remotes.own.iter().chain(&remotes.submodules).chain(&marked).any(|remote| is_ssh(&remote)) {
            return None;
        }
        let ssh = Ssh::resolve(inputs.host, config, trusted)
            .map_err(|error| printable(&format!("git over SSH is not relayed: {error:#}")).into_owned());
        inside.warnings.extend(ssh.as_ref().err().cloned());
        inside.add_ssh();
        let KeyInputs { rules, has_github, has_defaults, .. } = inputs;
        Some(Self { remotes, ssh, rules, has_github, has_defaults })
    }

    pub(crate) fn serve(&self, session: &LocalSession, channel: &Channel, asked: &SshRequest) -> Result<()> {
        let tunnel = asked.destination().ok().and_then(|destination| session.raw_tunnel(&destination));
        // What the operator allows by name stays a tunnel, for whatever the relay does not do.
        let is_named = tunnel.as_ref().is_some_and(|permit| permit.rule().is_some());
        let direct = || Ok(channel.send(Kind::Direct, &[])?);
        let refuse =
            |destination, refusal| channel.end(FAILED, (session.onward(destination).refuse(refusal) + "\n").as_bytes());

        let (remote, service) = match self.find(asked) {
            Ok(found) => found,
            Err(_) if tunnel.is_some() => return direct(),
            Err(why) => return refuse(asked.destination()?, Refusal::Onward(why)),
        };
        let found = self.ssh.as_ref().map_err(|why| anyhow!("{why}")).and_then(|it| Ok((it, it.destination(remote)?)));
        let (ssh, real) = match found {
            Err(_) if is_named => return direct(),
            found => found?,
        };
        let judge = Judge::new(&self.rules, session, remote, &real);
        let by_credential = self.has_github
            && self.remotes.own.contains(remote)
            && Remote { host: real.host.to_string(), ..remote.clone() }.is_on_github()
            && !judge.has_allow_rules();
        match self.admit(&judge, service, by_credential) {
            Err(_) if is_named => return direct(),
            Err(refusal) => return refuse(real, refusal),
            Ok(()) => {}
        }

        let default = (service == Service::Push && by_credential).then(|| ssh.default_branch(remote)).transpose()?;
        let judge_push: JudgePush = &|push: &Push| {
            push.updates.iter().try_for_each(|update| {
                judge.check_deny_rules(Service::Push, Some(update))?;
                match &default {
                    Some(default) => update.judge(default.as_ref()).map_err(|why| why.to_string()),
                    None if judge.has_push_rule(Some(update)) => Ok(()),
                    None => Err(format!("no push rule names {}", update.name)),
                }
            })
        };
        let push = (service == Service::Push).then_some(judge_push);
        session.used_credential("your SSH login", &real.to_string());
        let log = session.onward(real);
        let connection = ssh.connect(remote, service, asked.wants_version_2 && push.is_none())?;
        let checks = Checks { still_allowed: &|| judge.check_deny_entries(), push };
        carry(channel, connection, &checks, |Carried { up, down, refusal, status, message }| {
            if let Some(refusal) = refusal {
                return channel.end(FAILED, (log.refuse(refusal) + "\n").as_bytes());
            }
            if down > 0 {
                log.finish(format!("{} {} over SSH", service.name(), path(remote)), up, down);
                return channel.end(status, &message);
            }
            log.fail(String::from_utf8_lossy(&message).lines().last().unwrap_or("ssh failed"));
            if is_named { direct() } else { channel.end(FAILED, &[&message, NO_ANSWER.as_bytes()].concat()) }
        })
    }

    /// The error is the end of a sentence about the host.
    fn find(&self, asked: &SshRequest) -> Result<(&Remote, Service), String> {
        let words = shlex::split(&asked.command).unwrap_or_default();
        let named = |name: &str| [Service::Fetch, Service::Push].into_iter().find(|service| service.name() == name);
        let (service, path) = match &words[..] {
            [name, path] if let Some(service) = named(name) => (service, path),
            [name, ..] if name.starts_with("git-lfs-") => {
                return Err(
                    "is not relayed for Git LFS, whose login would hand the sandbox a token. The operator can \
                            set lfs.url to the HTTPS address, and bind a token with --credential"
                        .into(),
                );
            }
            _ => return Err("is relayed for git's fetches and pushes alone".into()),
        };
        let Remotes { own, submodules, from_sandbox } = &self.remotes;
        if let Some(remote) = own.iter().chain(submodules).find(|remote| asked.is_for(remote, path)) {
            return Ok((remote, service));
        }
        let marked = from_sandbox.iter().find(|url| Remote::parse(url).is_some_and(|it| asked.is_for(&it, path)));
        Err(match marked {
            Some(url) => format!(
                "is not relayed for a remote that a sandbox added. The operator can adopt it for the next run with: \
                 git config --fixed-value --unset-all {SANDBOX_REMOTE_KEY} {}",
                quoted(url)
            ),
            None => "is relayed only for the remotes and submodules that the project had when this run began. The \
                     operator can add one for the next run, with `git remote add` or `git submodule init`. For a key that the \
                     sandbox has, --allow HOST:PORT opens a plain tunnel"
                .into(),
        })
    }

    fn admit(&self, judge: &Judge, service: Service, by_credential: bool) -> Result<(), Refusal> {
        judge.check_deny_entries()?;
        judge.check_deny_rules(service, None).map_err(|why| Refusal::Onward(format!("is not relayed: {why}")))?;
        let (is_granted, what, action) = match service {
            Service::Fetch => (self.has_defaults || judge.is_listed(), "is not on the allow list", "read-only"),
            Service::Push => (by_credential || judge.has_push_rule(None), "is relayed for fetching only", "push"),
        };
        let rule = format!("{action} {}{}", judge.subject(), if service == Service::Fetch { "/**" } else { "" });
        let why = format!("{what}. The operator can allow this with: palisade run --allow-request {}", quoted(&rule));
        if is_granted { Ok(()) } else { Err(Refusal::Onward(why)) }
    }
}
