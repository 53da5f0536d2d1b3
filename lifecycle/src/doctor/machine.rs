//! What this machine lacks for a sandbox.

use std::path::Path;

use palisade_broker::Absence;

use super::diagnosis::{Diagnosis, Fault, Health, faulty, healthy};

const SUBJECT: &str = "machine";

pub(super) fn diagnose(absence: Option<Absence>, project: &Path) -> Vec<Diagnosis> {
    let journal = absence.map(|absence| {
        let message = format!("sandboxes start only with --allow-no-journal, if at all, because {}", absence.cause());
        (message, absence.remedy().into())
    });
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    let wsl = of_wsl(&read("/proc/sys/kernel/osrelease"), &read("/proc/self/mounts"), project);
    let lacks = Vec::from_iter(wsl.into_iter().chain(journal).chain(cgroup()));
    if lacks.is_empty() {
        return vec![healthy(SUBJECT, "the journal can run, and cgroups hold the limits")];
    }
    lacks.into_iter().map(|fault| faulty(SUBJECT, Health::Note, fault)).collect()
}

#[cfg(target_os = "linux")]
fn cgroup() -> Option<Fault> {
    let fix = "use cgroups v2, and a login session of systemd. On WSL2, set systemd=true in /etc/wsl.conf";
    let reminder = palisade_native::limits_reminder(&Default::default());
    Some((reminder.unwrap_or_else(|error| Some(format!("{error:#}")))?, fix.into()))
}

#[cfg(not(target_os = "linux"))]
fn cgroup() -> Option<Fault> {
    None
}

/// `release` is the kernel's. Only that of WSL 1 spells its maker with a capital.
fn of_wsl(release: &str, mounts: &str, project: &Path) -> Option<Fault> {
    if release.trim().ends_with("-Microsoft") {
        let message = "this is WSL 1, which has no Linux kernel, so no sandbox starts";
        return Some((message.into(), "in Windows: wsl --set-version DISTRIBUTION 2".into()));
    }
    let is_drive = |line: &&str| line.contains("aname=drvfs") || line.split(' ').nth(2) == Some("virtiofs");
    let mut drives = mounts.lines().filter(is_drive).filter_map(|line| line.split(' ').nth(1));
    let drive = drives.find(|drive| release.contains("microsoft") && project.starts_with(drive))?;
    let message = format!(
        "the project is on the Windows drive {drive}, where WSL2 does not report changes. A secret file that a Windows \
         program adds during a run may not be masked"
    );
    Some((message, "move the project into your Linux home".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wsl_1_and_a_project_on_a_windows_drive_are_named() {
        let mounts = "/dev/sdc / ext4 rw 0 0\nC:\\134 /mnt/c 9p rw,noatime,aname=drvfs;path=C:\\;uid=1000 0 0\n";
        let said = |release, project: &str| of_wsl(release, mounts, project.as_ref()).map(|fault| fault.0);
        assert!(said("4.4.0-19041-Microsoft\n", "/home/me/p").unwrap().contains("WSL 1"));
        assert!(said("6.6.87.2-microsoft-standard-WSL2\n", "/mnt/c/p").unwrap().contains("drive /mnt/c,"));
        assert_eq!(said("6.6.87.2-microsoft-standard-WSL2\n", "/mnt/code"), None);
        assert_eq!(said("6.12.0-amd64\n", "/mnt/c/p"), None);
    }
}
