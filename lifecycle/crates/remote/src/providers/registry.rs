//! Finds a provider by its name.

use anyhow::Result;
use palisade_system::operator::Operator;

use super::Provider;
use super::adapter::Adapters;
use super::boat::{self, Boat};
use super::console::ConsoleNodes;
use super::e2b::E2b;
use super::exedev::ExeDev;
use super::ssh::Ssh;
use super::vercel::Vercel;
use crate::UsageError;

const BUILT_IN: [&str; 7] = ["e2b", "boat", "box", "exedev", "vercel", "agro-console", "ssh"];

pub struct ProviderRegistry {
    adapters: Adapters,
    operator: Operator,
}

impl ProviderRegistry {
    pub fn load(operator: Operator) -> Result<Self> {
        Ok(Self { adapters: Adapters::load()?, operator })
    }

    /// It looks for no key and makes no call.
    pub fn find(&self, name: &str) -> Result<Option<Box<dyn Provider>>> {
        let operator = self.operator;
        let built_in: Option<Box<dyn Provider>> = match name {
            "e2b" => Some(Box::<E2b>::default()),
            "boat" => Some(Box::new(Boat { flavor: &boat::BOAT, operator })),
            "box" => Some(Box::new(Boat { flavor: &boat::BOX, operator })),
            "exedev" => Some(Box::<ExeDev>::default()),
            "vercel" => Some(Box::new(Vercel)),
            "agro-console" => Some(Box::<ConsoleNodes>::default()),
            "ssh" => Some(Box::new(Ssh)),
            _ => None,
        };
        self.adapters.apply(name, built_in, operator)
    }

    pub fn open(&self, name: &str) -> Result<Box<dyn Provider>> {
        self.find(name)?.ok_or_else(|| {
            let known: Vec<&str> = BUILT_IN.into_iter().chain(self.adapters.names()).collect();
            UsageError(format!(
                "there is no provider named {name}; there are: {}. Adapters come from REMOTE_SANDBOX_ADAPTERS",
                known.join(", ")
            ))
            .into()
        })
    }
}
