//! Waits for pods, and says why one does not come up.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use palisade_sandbox::long_lived::Status;
use palisade_system::operator::Operator;
use serde_json::Value;

use super::kubectl::Cluster;
use super::manifests::{ObjectNames, PROXY, REVISION, SANDBOX, part_of};

/// Enough for a large image, or for a new node.
const TIMEOUT: Duration = Duration::from_secs(600);
/// What holds a pod up for longer than this is worth a line.
const REPORT_AFTER: Duration = Duration::from_secs(8);
/// For what a registry or a controller gets over soon, or never.
const DOUBT_TIMEOUT: Duration = Duration::from_secs(60);
const FATAL_REASONS: [&str; 5] =
    ["CrashLoopBackOff", "CreateContainerConfigError", "ErrImageNeverPull", "InvalidImageName", "RunContainerError"];

#[derive(Debug, PartialEq)]
pub enum Progress {
    Done,
    Waiting(String),
    Doubtful(String),
    Failed(String),
}

fn all(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    all(&object["status"]["conditions"]).find(|condition| condition["type"] == kind)
}

pub(crate) fn has_ended(pod: &Value) -> bool {
    ["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]))
}

/// A new namespace takes no pod until a controller has made that.
pub(super) fn lacks_service_account(refusal: &str) -> bool {
    refusal.contains("serviceaccount \"default\" not found")
}

pub(crate) fn is_running(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && all(&pod["status"]["containerStatuses"]).any(|container| container["state"]["running"].is_object())
}

pub(super) fn of_pod(pod: &Value) -> Progress {
    if condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True") {
        return Progress::Done;
    }
    let status = &pod["status"];
    let containers = all(&status["initContainerStatuses"]).chain(all(&status["containerStatuses"]));
    let mut waiting = containers.filter(|container| container["state"]["waiting"].is_object());
    if let Some(container) = waiting.next() {
        let (state, last_words) = (&container["state"]["waiting"], &container["lastState"]["terminated"]["message"]);
        let reason = text(&state["reason"]);
        let why = [last_words, &state["message"]].map(text).into_iter().find(|why| !why.is_empty());
        let line = why.map_or(reason.into(), |why| format!("{reason}: {why}"));
        return match reason {
            "ErrImagePull" | "ImagePullBackOff" => Progress::Doubtful(line),
            _ if FATAL_REASONS.contains(&reason) => Progress::Failed(line),
            _ => Progress::Waiting(line),
        };
    }
    let unscheduled = condition(pod, "PodScheduled").filter(|scheduled| scheduled["status"] == "False");
    Progress::Waiting(unscheduled.map_or("not ready yet", |scheduled| text(&scheduled["message"])).into())
}

/// `objects` are a sandbox's deployments and pods.
fn of_part(objects: &[Value], part: &str) -> Progress {
    let mut own = objects.iter().filter(|object| part_of(object) == part);
    let Some(deployment) = own.clone().find(|object| object["kind"] == "Deployment") else {
        return Progress::Failed("its deployment is gone".into());
    };
    let revision = &deployment["spec"]["template"]["metadata"]["annotations"][REVISION];
    let is_current = |pod: &&Value| {
        pod["metadata"]["annotations"][REVISION] == *revision
            && pod["metadata"]["deletionTimestamp"].is_null()
            && !has_ended(pod)
    };
    if let Some(pod) = own.find(is_current) {
        return of_pod(pod);
    }
    // Admission and quotas refuse a pod, and not its deployment.
    let is_seen = deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"];
    match condition(deployment, "ReplicaFailure").map(|failure| text(&failure["message"])) {
        Some(why) if is_seen && !lacks_service_account(why) => Progress::Failed(why.into()),
        _ if is_seen => Progress::Waiting("it has no pod yet".into()),
        _ => Progress::Doubtful("no controller has looked at its deployment".into()),
    }
}

pub fn of_both(objects: &[Value]) -> Progress {
    let mut worst = Progress::Done;
    for part in [SANDBOX, PROXY] {
        match of_part(objects, part) {
            Progress::Done => {}
            Progress::Doubtful(why) => worst = Progress::Doubtful(format!("the {part}: {why}")),
            Progress::Waiting(_) if worst != Progress::Done => {}
            Progress::Waiting(why) => worst = Progress::Waiting(format!("the {part}: {why}")),
            Progress::Failed(why) => return Progress::Failed(format!("the {part} does not start: {why}")),
        }
    }
    worst
}

fn fetch(cluster: &Cluster, names: ObjectNames) -> Result<Vec<Value>> {
    cluster.list("deployments,pods", &names.selector())
}

pub(super) fn status(cluster: &Cluster, names: ObjectNames) -> Result<Status> {
    let objects = fetch(cluster, names)?;
    let sandbox = objects.iter().find(|object| object["kind"] == "Deployment" && part_of(object) == SANDBOX);
    Ok(match (sandbox, of_both(&objects)) {
        (None, _) => Status::Absent,
        (Some(deployment), _) if deployment["spec"]["replicas"] == 0 => Status::Stopped,
        (_, Progress::Done) => Status::Ready,
        (_, Progress::Waiting(_) | Progress::Doubtful(_)) => Status::Starting,
        (_, Progress::Failed(_)) => Status::Failed,
    })
}

pub(super) fn await_ready(cluster: &Cluster, names: ObjectNames, operator: Operator) -> Result<()> {
    wait(operator, || {
        Ok(fetch(cluster, names).map_or_else(|error| Progress::Doubtful(format!("{error:#}")), |it| of_both(&it)))
    })
}

pub(super) fn await_no_pods(cluster: &Cluster, names: ObjectNames, operator: Operator) -> Result<()> {
    wait(operator, || {
        let left = cluster.list("pods", &names.selector())?;
        let is_ours = |pod: &Value| [SANDBOX, PROXY].contains(&part_of(pod)) && !has_ended(pod);
        Ok(if left.iter().any(is_ours) { Progress::Waiting("its pods to end".into()) } else { Progress::Done })
    })
}

pub(crate) fn wait(operator: Operator, mut fetch: impl FnMut() -> Result<Progress>) -> Result<()> {
    let (began, mut told) = (Instant::now(), String::new());
    let mut last_hopeful = began;
    loop {
        let why = match fetch()? {
            Progress::Done => return Ok(()),
            Progress::Failed(why) => bail!("{why}"),
            Progress::Doubtful(why) => why,
            Progress::Waiting(why) => {
                last_hopeful = Instant::now();
                why
            }
        };
        ensure!(began.elapsed() < TIMEOUT && last_hopeful.elapsed() < DOUBT_TIMEOUT, "gave up waiting for {why}");
        if began.elapsed() > REPORT_AFTER && why != told {
            operator.notify(format_args!("waiting for {why}"));
            told = why;
        }
        thread::sleep((began.elapsed() / 20).clamp(Duration::from_millis(300), Duration::from_secs(3)));
    }
}
