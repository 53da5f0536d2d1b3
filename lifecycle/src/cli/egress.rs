//! `palisade egress`

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use jiff::{Timestamp, Unit};
use palisade_access::egress::log::{Reader, Record};
use palisade_access::egress::{Egress, check, suggest};
use palisade_policies::hosts::{Entry, Exemption, PackageManager, Preset, TemporaryEntry};
use palisade_policies::settings::{AccessSettings, Layer};
use palisade_sandbox::long_lived::Name;
use palisade_system::display::quoted;
use palisade_system::host::Host;
use palisade_system::loopback;
use serde_json::json;

use super::context::open_registry;
use super::output::{self, succeeded};
use super::{durations, target};
use crate::allowlist::{Choice, Target};
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print the connections and requests that the proxy allowed and denied
    Log {
        #[command(flatten)]
        place: NamedListOwner,
        /// Show the logs of all long-lived sandboxes, with the sandbox's name on each line
        #[arg(long, short, conflicts_with_all = ["name", "sandbox", "project"])]
        all: bool,
        /// Keep printing new lines
        #[arg(long, short)]
        follow: bool,
        /// Show only denied connections and requests
        #[arg(long)]
        denied: bool,
        /// How many of the most recent lines to print
        #[arg(long, short = 'n', value_name = "N", default_value_t = 1000)]
        lines: usize,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Add hosts to the allowlist, for running sandboxes and future ones
    Allow {
        #[command(flatten)]
        entries: Entries,
        /// Allow the hosts only for this long, such as 30m or 8h, then close their connections. An --address cannot
        /// expire
        #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse, requires = "entries", conflicts_with = "address")]
        length: Option<Duration>,
    },
    /// Remove hosts from the allowlist, and close their connections
    Remove(Entries),
    /// Show whether a URL is allowed, and by which rule; exit 1 if it is denied
    Check {
        /// The URL, or HOST[:PORT], to check
        #[arg(value_parser = check::parse)]
        url: check::Query,
        /// The HTTP method to check against request rules [default: GET]
        #[arg(long)]
        method: Option<String>,
        #[command(flatten)]
        place: ListOwner,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the most often blocked hosts, each with the preset that would allow it
    Suggest {
        #[command(flatten)]
        place: NamedListOwner,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Apply the host lists in the settings to a running sandbox, without a restart
    Reload(NamedListOwner),
}

#[derive(Args)]
pub(super) struct ListOwner {
    /// Use the allowlist of this sandbox, or of this run's project [default: the sandbox running here, else this
    /// project, else the only sandbox]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<Name>,
    /// Use the allowlist of `palisade run` in this project
    #[arg(long, conflicts_with = "sandbox")]
    project: bool,
}

#[derive(Args)]
pub(super) struct NamedListOwner {
    /// The sandbox's name; the same as --sandbox
    #[arg(conflicts_with_all = ["sandbox", "project"])]
    name: Option<Name>,
    #[command(flatten)]
    place: ListOwner,
}

#[derive(Args)]
pub(super) struct Entries {
    /// Hosts: example.com, .example.com, *.example.com, an IP or a CIDR range, each with an optional :PORT; or a
    /// @PRESET such as @npm
    #[arg(value_name = "ENTRY", required_unless_present = "address")]
    entries: Vec<Entry>,
    /// A private address range that allowed hosts may resolve to; HOST= limits it to one host
    #[arg(long, value_name = "[HOST=]CIDR")]
    address: Vec<Exemption>,
    #[command(flatten)]
    place: ListOwner,
}

impl ListOwner {
    fn find<'a>(&self, host: &'a Host, name: Option<&Name>) -> Result<Target<'a>> {
        let unnamed = if self.project { Choice::Project } else { Choice::Unspecified };
        let Some(name) = name.or(self.sandbox.as_ref()) else { return Target::find(host, unnamed) };
        let run = target::any_run(host, name)?.map(|run| Choice::Run(run.into()));
        Target::find(host, run.unwrap_or(Choice::Sandbox(name.clone())))
    }
}

impl NamedListOwner {
    fn find<'a>(&self, host: &'a Host) -> Result<Target<'a>> {
        self.place.find(host, self.name.as_ref())
    }
}

impl Entries {
    fn words(&self) -> String {
        Vec::from_iter(self.entries.iter().map(Entry::to_string).chain(self.address.iter().map(Exemption::to_string)))
            .join(" ")
    }
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    let (host, registry) = open_registry()?;
    if let Command::Allow { entries: given, .. } | Command::Remove(given) = &command {
        let mut names = given.entries.iter().filter_map(|entry| entry.to_string().parse::<Name>().ok());
        if let Some(name) = names.find(|name| registry.entry(name.clone()).exists()) {
            bail!("{name} is a sandbox, and not a host; write --sandbox {name}");
        }
    }
    match command {
        Command::Log { all: true, follow, denied, lines, json, .. } => {
            let entries = registry.entries()?.into_iter().filter(|entry| entry.proxy_dirs().exists());
            // One whose egress has been opened since has no list.
            let find = |name: Name| Some((Target::find(&host, Choice::Sandbox(name.clone())).ok()?, Some(name)));
            log(&Vec::from_iter(entries.filter_map(|entry| find(entry.name))), follow, denied, lines, json)?;
        }
        Command::Log { place, follow, denied, lines, json, .. } => {
            log(&[(place.find(&host)?, None)], follow, denied, lines, json)?;
        }
        Command::Allow { entries, length } => allow(&entries.place.find(&host, None)?, &entries, length)?,
        Command::Remove(entries) => remove(&entries.place.find(&host, None)?, &entries)?,
        Command::Check { url, method, place, json } => {
            return decide(&place.find(&host, None)?, &url, method.as_deref(), json);
        }
        Command::Suggest { place, json } => suggest(&place.find(&host)?, json)?,
        Command::Reload(place) => {
            let target = place.find(&host)?;
            let running = target.change(|_| ())?;
            writeln!(io::stdout(), "the list of {target} is in force {}", when(running))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn when(running_proxies: usize) -> &'static str {
    if running_proxies > 0 { "now" } else { "from its next start" }
}

/// A target's name, if it is given, goes with each of its lines.
fn log(
    targets: &[(Target, Option<Name>)],
    follow: bool,
    only_denied: bool,
    mut limit: usize,
    as_json: bool,
) -> Result<()> {
    let mut readers = Vec::from_iter(targets.iter().map(|_| Reader::default()));
    let width = targets.iter().flat_map(|(_, name)| name).map(|name| name.as_str().len()).max().unwrap_or_default();
    loop {
        let mut records: Vec<(Record, &Option<Name>)> = Vec::new();
        for ((target, name), reader) in targets.iter().zip(&mut readers) {
            records.extend(reader.new_records(&target.all_proxy_dirs()).into_iter().map(|record| (record, name)));
        }
        records.retain(|(record, _)| record.is_denied() || !only_denied);
        records.sort_by_key(|(record, _)| record.time());
        let first = records.len().saturating_sub(limit);
        for (record, name) in &mut records[first..] {
            let label = name.as_ref().map(|name| format!("{name:width$}  ")).unwrap_or_default();
            name.iter().for_each(|name| record.0["sandbox"] = name.as_str().into());
            writeln!(
                io::stdout(),
                "{}",
                if as_json { output::json_line(&record.0) } else { format!("{label}{record}") }
            )?;
        }
        if !follow {
            for (target, _) in targets.iter().filter(|_| records.is_empty()) {
                print_notice(format_args!(
                    "{target} has {} yet",
                    if only_denied { "been denied nothing" } else { "made no request" }
                ));
            }
            return Ok(());
        }
        limit = usize::MAX;
        thread::sleep(Duration::from_millis(200));
    }
}

fn allow(target: &Target, wanted: &Entries, length: Option<Duration>) -> Result<()> {
    let before = target.in_force().ok();
    let until = length.map(|length| (Timestamp::now() + length).round(Unit::Second)).transpose()?;
    let is_for_good = |entry: &&Entry| before.as_ref().is_some_and(|before| before.list.allow.contains(entry));
    if let Some(entry) = wanted.entries.iter().find(is_for_good).filter(|_| until.is_some()) {
        bail!("{entry} is allowed already, with no end; first: palisade egress remove {} {entry}", target.flag());
    }
    let running = target.change(|access| {
        access.egress_deny.retain(|entry| !wanted.entries.contains(entry));
        access.egress_temporary.retain(|it| !it.has_expired() && !wanted.entries.contains(&it.entry));
        let (mut more, entries) = (AccessSettings::default(), wanted.entries.iter().cloned());
        match until {
            Some(until) => more.egress_temporary.extend(entries.map(|entry| TemporaryEntry { entry, until })),
            None => more.egress_allow.extend(entries),
        }
        more.allow_addresses = wanted.address.clone();
        access.overlay(more);
    })?;
    let in_force = target.in_force()?;
    if let Some(entry) = wanted.entries.iter().find(|entry| in_force.denies(entry)) {
        bail!(
            "{entry} is listed now, but a deny entry wins; see `palisade egress check`, and access.egressDeny in `palisade config show`"
        );
    }
    let scoped = before.iter().flat_map(|before| &before.list.scoped);
    let limited = scoped.filter(|(scope, _)| scope.limits_requests()).flat_map(|(_, entry)| match entry {
        Entry::Preset(Preset::Fixed(preset)) => preset.entries(),
        host => vec![host.clone()],
    });
    let is_lifted =
        |host: &Entry| in_force.allows_fully(host) && before.as_ref().is_some_and(|it| !it.allows_fully(host));
    let lifted = Vec::from_iter(limited.filter(is_lifted).map(|host| host.to_string()));
    if !lifted.is_empty() {
        print_notice(format_args!(
            "this lifts the default list's limits: anything can be sent to {}, under anyone's account. To restore \
             the limits: palisade egress remove {} {}",
            palisade_system::display::short_list(&lifted, 3),
            target.flag(),
            wanted.words()
        ));
    }
    let from = if running > 0 { "now" } else { "from now on" };
    let (local, others): (Vec<_>, Vec<_>) = wanted.entries.iter().partition(|it| loopback::relayed_port(it).is_some());
    let spell = |entries: &[&Entry]| Vec::from_iter(entries.iter().map(ToString::to_string)).join(" ");
    if !others.is_empty() {
        let when = until.map_or(from.into(), |until| format!("until {until}"));
        writeln!(io::stdout(), "{target} may reach {} {when}", spell(&others))?;
    }
    if !local.is_empty() {
        writeln!(io::stdout(), "{} is listed, but clients do not send that name to the proxy", spell(&local))?;
    }
    for exemption in &wanted.address {
        writeln!(io::stdout(), "{target} has the exemption {exemption} {from}")?;
        if let Some(host) = exemption.host().filter(|host| !in_force.lists(host)) {
            print_notice(format_args!("no entry allows {host}, so the address exemption has no effect yet"));
        }
    }
    Ok(())
}

/// What a default, a wider entry or another layer still allows gets a deny entry, unless taking the entry out has
/// brought the default list's limits back.
fn remove(target: &Target, unwanted: &Entries) -> Result<()> {
    let mut removed = Vec::new();
    target.change(|access| {
        removed.extend(
            access.egress_allow.extract_if(.., |entry| unwanted.entries.contains(entry)).map(|entry| entry.to_string()),
        );
        let temporary =
            access.egress_temporary.extract_if(.., |it| it.has_expired() || unwanted.entries.contains(&it.entry));
        removed.extend(temporary.map(|it| it.entry.to_string()));
        let is_stored = |named: &&Exemption| access.allow_addresses.iter().any(|stored| named.covers(stored));
        removed.extend(unwanted.address.iter().filter(is_stored).map(Exemption::to_string));
        access.allow_addresses.retain(|stored| !unwanted.address.iter().any(|named| named.covers(stored)));
    })?;
    let in_force = target.in_force()?;
    let holds = |entry: &Entry, test: fn(&Egress, &Entry) -> bool| match entry {
        Entry::Preset(preset) => {
            test(&in_force, entry) || target.hosts_of(*preset).iter().any(|it| test(&in_force, it))
        }
        _ => test(&in_force, entry),
    };
    let is_limited_again = |entry: &Entry| removed.contains(&entry.to_string()) && !holds(entry, Egress::allows_fully);
    let allowed = unwanted.entries.iter().filter(|entry| holds(entry, Egress::allows)).cloned();
    let (limited, denied): (Vec<_>, _) = allowed.partition(is_limited_again);
    let mut denials = AccessSettings::default();
    denials.egress_deny = denied;
    if !denials.egress_deny.is_empty() {
        let names = Vec::from_iter(denials.egress_deny.iter().map(Entry::to_string));
        target.change(|access| access.overlay(denials))?;
        print_notice(format_args!(
            "a default or another entry allows {}, so a deny entry was added for it",
            names.join(" ")
        ));
        removed.extend(names);
    }
    if let Some(range) = in_force.addresses.iter().find(|left| unwanted.address.iter().any(|it| it.overlaps(left))) {
        bail!(
            "{range} is still exempt: it is wider, or from a flag, a confirmed registry or another settings file; \
             see `palisade config show`"
        );
    }
    let all = unwanted.words();
    let unknown = all.split(' ').find(|word| !removed.iter().any(|removed| removed == word));
    unknown.into_iter().for_each(|word| print_notice(format_args!("{word} was not on the list")));
    let limited = Vec::from_iter(limited.iter().map(Entry::to_string));
    if !limited.is_empty() {
        let names = limited.join(" ");
        writeln!(
            io::stdout(),
            "{target} has the default list's limits for {names} again; to deny that, remove it once more"
        )?;
    }
    let gone = Vec::from_iter(all.split(' ').filter(|word| !limited.iter().any(|it| it == word))).join(" ");
    if !gone.is_empty() {
        writeln!(io::stdout(), "{target} may not reach {gone}")?;
    }
    Ok(())
}

fn decide(target: &Target, asked: &check::Query, method: Option<&str>, as_json: bool) -> Result<ExitCode> {
    let destination = &asked.destination;
    let decision = check::decide(&target.in_force()?, &target.request_rules()?, asked, method)?;
    let cure = decision.remedy.as_ref().map(|words| format!("palisade egress allow {} {words}", target.flag()));
    let line = if as_json {
        let (host, port) = (destination.host.to_string(), destination.port);
        json!({"host": host, "port": port, "allowed": decision.is_allowed, "reason": decision.reason, "remedy": cure})
            .to_string()
    } else {
        format!(
            "{destination} {}{}",
            decision.reason,
            cure.map(|cure| format!("; to allow it: {cure}")).unwrap_or_default()
        )
    };
    writeln!(io::stdout(), "{line}")?;
    Ok(succeeded(decision.is_allowed))
}

fn suggest(target: &Target, as_json: bool) -> Result<()> {
    let records = Reader::default().new_records(&target.all_proxy_dirs());
    let in_force = target.in_force()?;
    let ranked = suggest::rank(&records, &in_force.policy()?, |preset| match preset {
        // To ask them starts a Java, and a project that uses them has their hosts already.
        Preset::Registry(PackageManager::Gradle | PackageManager::Maven) => Vec::new(),
        _ => target.hosts_of_quietly(preset),
    });
    let mut output = io::stdout().lock();
    if as_json {
        return writeln!(output, "{}", serde_json::to_string(&ranked)?).context("cannot print");
    }
    if records.iter().any(suggest::by_request_rule) {
        print_notice(
            "requests that request rules refused are left out, since only a request rule can allow them; see: \
             palisade egress log --denied",
        );
    }
    if let Some(entry) = suggest::last_beyond_its_scope(&records, &in_force) {
        print_notice(format_args!(
            "requests that the default hosts' limits refused are left out; see: palisade egress log --denied. To \
             lift every limit on the last such host: palisade egress allow {} {entry}",
            target.flag()
        ));
    }
    if let Some(words) = suggest::last_for_its_address(&records, &in_force) {
        print_notice(format_args!(
            "what was refused for its address is left out. To allow the last: palisade egress allow {} {words}",
            target.flag()
        ));
    }
    let width = ranked.iter().map(|it| it.entry.to_string().len()).max().unwrap_or_default();
    for it in &ranked {
        let covered = it.preset.as_ref().map(|preset| format!("  covered by {preset}")).unwrap_or_default();
        writeln!(output, "{}", format!("{:>5}  {:width$}{covered}", it.count, it.entry.to_string()).trim_end())?;
    }
    match ranked.first() {
        Some(first) => {
            let entry = first.preset.clone().unwrap_or_else(|| quoted(&first.entry.to_string()));
            print_notice(format_args!(
                "a program in the sandbox asked for these hosts, so allow only those that you trust. To allow the first: palisade egress allow {} {entry}",
                target.flag()
            ));
        }
        None => print_notice(format_args!("every host that {target} was denied is now on its allowlist")),
    }
    Ok(())
}
