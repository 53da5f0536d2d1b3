//! Gives a proxy that is running the values that are stored now.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use palisade_policies::hosts::{Entry, Rule};
use palisade_process::interrupt::with_signals_blocked;
use palisade_proxy::Proxy;

use super::interception::Substitution;
use super::logins::AccessTokens;
use super::{Bindings, Credentials, sources};
use crate::secrets::Store;
use crate::secrets::{Key, Secret};

const POLL: Duration = Duration::from_millis(200);

/// Following ends when this is dropped.
pub struct RotationThread {
    _alive: Sender<()>,
}

impl Credentials {
    /// Puts them in force. A value that is stored from now on takes over, wherever the last one came from, and one
    /// that is deleted from the store is withdrawn. `access_tokens` is asked for the logins' again and again.
    pub fn enable_in(
        &self,
        proxy: Proxy,
        store: Store,
        mut access_tokens: impl FnMut() -> AccessTokens + Send + 'static,
    ) -> Result<RotationThread> {
        let mut config = self.config();
        config.access_tokens = access_tokens();
        proxy.set_interception(config.interception().context("cannot set up interception")?);
        let (alive, ended) = mpsc::channel();
        let mut in_force = stored(&config.substitutions, &store)?;
        let follow = move || {
            let mut seen = in_force.clone();
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                let mut has_changed = mem::replace(&mut config.access_tokens, access_tokens()) != config.access_tokens;
                if let Ok(now) = stored(&config.substitutions, &store) {
                    // Seen twice, so that a file which an editor is half way through withdraws nothing.
                    if now == seen && now != in_force {
                        let each = config.substitutions.iter_mut().zip(now.iter().zip(&in_force));
                        each.filter(|(_, (new, old))| new != old)
                            .for_each(|(substitution, (new, _))| substitution.update_value(new.as_ref(), &store));
                        in_force.clone_from(&now);
                        has_changed = true;
                    }
                    seen = now;
                }
                match has_changed.then(|| config.interception()) {
                    Some(Ok(interception)) => proxy.set_interception(interception),
                    Some(Err(error)) => store.operator.notify(format_args!("{error:#}; the old values stay in use")),
                    None => {}
                }
            }
        };
        with_signals_blocked(|| thread::Builder::new().name("rotation".into()).spawn(follow))?;
        Ok(RotationThread { _alive: alive })
    }
}

fn stored(substitutions: &[Substitution], store: &Store) -> Result<Vec<Option<Secret>>> {
    let stored = store.read()?;
    let value = |it: &Substitution| Ok(stored.first_of(&it.keys()?).cloned().or_else(|| it.in_project()));
    substitutions.iter().map(value).collect()
}

/// Takes each value from the first store that has it, but never from a later one than before, whose token may be wider.
pub(super) fn refresh(substitutions: &mut [Substitution], stores: &[Store]) -> Result<()> {
    let stored = stores.iter().map(Store::read).collect::<Result<Vec<_>>>()?;
    for substitution in substitutions {
        let keys = substitution.keys()?;
        let mut near =
            stored.iter().enumerate().take_while(|(at, _)| substitution.store.is_none_or(|last| *at <= last));
        match near.find_map(|(at, stored)| Some((at, stored.first_of(&keys)?))) {
            Some((at, value)) => {
                substitution.store = Some(at);
                substitution.update_value(Some(value), &stores[at]);
            }
            None if substitution.store.is_some() => substitution.value = None,
            None if let Some(store) = stores.first().filter(|_| substitution.project.is_some()) => {
                substitution.update_value(substitution.in_project().as_ref(), store);
            }
            None => {}
        }
    }
    Ok(())
}

impl Substitution {
    pub(super) fn keys(&self) -> Result<Vec<Key>> {
        self.secrets.iter().map(|name| name.parse()).collect()
    }

    fn in_project(&self) -> Option<Secret> {
        sources::in_project(self.project.as_ref()?, &self.keys().ok()?)
    }

    /// A value that cannot be used withdraws this credential, and holds up no other.
    fn update_value(&mut self, value: Option<&Secret>, store: &Store) {
        if self.value.as_deref() == value.map(Secret::expose) {
            return;
        }
        self.value = value.map(|value| value.expose().into());
        if let Some(Err(error)) = value.map(|_| self.credential().and_then(|_| self.check_hosts(store))) {
            self.value = None;
            store.operator.notify(format_args!("{error:#}; a running sandbox has no {} now", self.name));
        }
    }

    /// A value that was stored for named hosts goes to no others.
    fn check_hosts(&self, store: &Store) -> Result<()> {
        let (bindings, keys) = (Bindings::for_store(store)?, self.keys()?);
        if !keys.iter().any(|key| bindings.name(key)) {
            return Ok(());
        }
        let spelt = |rule: &Rule| Rule { port: rule.port.or(Some(443)), ..rule.clone() };
        let meant: Vec<Rule> = keys.iter().flat_map(|key| bindings.hosts(key)).map(|rule| spelt(&rule)).collect();
        match self.hosts.iter().find(|host| !matches!(host, Entry::Rule(rule) if meant.contains(&spelt(rule)))) {
            Some(host) => bail!("the new value is not stored for {host}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The values of A and B, bound to a.test and taken from the first of two stores, once these files are there.
    fn after(files: &[(&str, &str)]) -> Vec<Option<String>> {
        let top = tempfile::tempdir().unwrap();
        let stores = ["own", "wide"].map(|name| top.path().join(name));
        stores.iter().for_each(|folder| fs::create_dir(folder).unwrap());
        files.iter().for_each(|(name, text)| fs::write(top.path().join(name), text).unwrap());
        let mut substitutions = ["A", "B"].map(|name| Substitution {
            name: name.into(),
            placeholder: "placeholder".into(),
            value: Some("old-value".into()),
            hosts: vec!["a.test".parse().unwrap()],
            headers: Vec::new(),
            secrets: vec![name.into()],
            store: Some(0),
            project: None,
        });
        refresh(
            &mut substitutions,
            &stores.map(|folder| Store::at(&folder, palisade_system::operator::Operator::ABSENT)),
        )
        .unwrap();
        substitutions.map(|substitution| substitution.value).into()
    }

    #[test]
    fn a_value_that_is_bad_gone_or_for_another_host_withdraws_its_own_credential_alone() {
        let only_b = [None, Some("new-value".into())];
        assert_eq!(after(&[("own/.env", "A=short\nB=new-value")]), only_b);
        assert_eq!(after(&[("own/.env", "B=new-value"), ("wide/.env", "A=wider-value")]), only_b);
        let bindings = "access.credentials = ['A=b.test', 'B=a.test:443,b.test']";
        assert_eq!(after(&[("own/.env", "A=new-value\nB=new-value"), ("own/palisade.toml", bindings)]), only_b);
    }
}
