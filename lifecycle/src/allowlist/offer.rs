//! Offers the hosts that a program needs to a sandbox's allowlist.

use anyhow::Result;
use palisade_policies::hosts::Entry;
use palisade_system::display::quoted;

use super::Target;
use crate::terminal::{OPERATOR, print_notice};

/// Offers what the program `user` needs. Unless `is_agreed`, it asks. It lifts no deny entry.
pub(crate) fn offer_for(user: &str, needed: Vec<Entry>, target: &Target, is_agreed: bool) -> Result<()> {
    let in_force = target.in_force()?;
    let is_allowed = |entry: &Entry| match entry {
        Entry::Preset(preset) if !in_force.allows(entry) => {
            let hosts = target.hosts_of(*preset);
            !hosts.is_empty() && hosts.iter().all(|host| in_force.allows(host))
        }
        _ => in_force.allows(entry),
    };
    let (denied, missing): (Vec<_>, Vec<_>) =
        needed.into_iter().filter(|entry| !is_allowed(entry)).partition(|entry| in_force.denies(entry));
    let spell = |entries: &[Entry]| Vec::from_iter(entries.iter().map(|entry| quoted(&entry.to_string()))).join(" ");
    if !denied.is_empty() {
        print_notice(format_args!("{user} uses {}, which {target} is denied; the deny entry stays", spell(&denied)));
    }
    if missing.is_empty() {
        return Ok(());
    }
    let words = spell(&missing);
    print_notice(format_args!("{user} uses hosts that {target} may not reach: {words}"));
    if is_agreed || OPERATOR.confirm("Allow them from now on?")? == Some(true) {
        target.change(|access| {
            let new = Vec::from_iter(missing.into_iter().filter(|entry| !access.egress_allow.contains(entry)));
            access.egress_allow.extend(new);
        })?;
        print_notice(format_args!(
            "they are on its list now; to take them off: palisade egress remove {} {words}",
            target.flag()
        ));
    } else {
        print_notice(format_args!(
            "continuing without those hosts; to allow them: palisade egress allow {} {words}",
            target.flag()
        ));
    }
    Ok(())
}
