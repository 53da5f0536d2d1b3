//! What the operator hears as a run starts.

use anyhow::Result;
use palisade_agents::launch::AgentHome;
use palisade_policies::text::printable;
use palisade_project::masks::{self, Masks};
use palisade_sandbox::spec::SandboxSpec;
use palisade_system::disk;
use palisade_system::display::{quoted, short_list};

use super::context::{Run, RunRequest};

/// What the sandbox was not given, and what it can read all the same.
pub(super) fn at_start(run: &Run, spec: &SandboxSpec, masks: &Masks, home: &AgentHome) -> Result<Vec<String>> {
    let RunRequest { host, project, reminders, .. } = &run.request;
    let mut notices = Vec::from_iter(project.repository_notice().into_iter().chain(spec.notices.warnings.clone()));
    notices.extend(masks::notices(&spec.filesystem.masked, &masks.tracked, &host.directory, "--expose"));
    notices.extend(withheld_variables(&spec.notices.withheld_variables));
    notices.extend(spec.network.notices());
    notices.extend(not_shown_last_time(
        run,
        [&spec.notices.reminders[..], reminders, &mcp_servers(run, spec, home)].concat(),
    )?);
    Ok(notices)
}

/// What will keep one of the operator's MCP servers from working.
fn mcp_servers(run: &Run, spec: &SandboxSpec, home: &AgentHome) -> Vec<String> {
    let is_blocked = |host| spec.network.egress.as_ref().is_some_and(|egress| !egress.allows(host));
    let blocked = run.request.agent.extensions.remote_servers.iter().filter(|(_, host)| is_blocked(host));
    let blocked = blocked.map(|(name, host)| format!("the MCP server {} needs --allow {host}", printable(name)));
    let left_out = Some(&home.left_out_of_servers).filter(|it| !it.is_empty()).map(|parts| {
        let remedy = "write ${NAME} in the place of one, and pass that variable with --credential or --env";
        format!("left out of your MCP servers, as they may be secrets: {}; {remedy}", printable(&parts.join(", ")))
    });
    blocked.chain(left_out).collect()
}

fn withheld_variables(names: &[String]) -> Option<String> {
    let names = Vec::from_iter(names.iter().map(|name| quoted(&printable(name))));
    Some(format!("dropped {} (to pass one: --env {})", short_list(&names, 8), names.first()?))
}

/// Also stores `notices` for the next run to compare with.
fn not_shown_last_time(run: &Run, mut notices: Vec<String>) -> Result<Vec<String>> {
    let file = run.records.join("said.json");
    let shown: Vec<String> = disk::read_json(&file)?.unwrap_or_default();
    if shown != notices {
        disk::write_json(&file, &notices)?;
    }
    notices.retain(|notice| !shown.contains(notice));
    Ok(notices)
}
