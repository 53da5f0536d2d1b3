//! `palisade run` on each runtime, and the images that projects describe.

mod boundary;
pub(crate) mod images;
mod ssh_and_kube;

use std::process::Command;

use crate::support::fixture::{Done, finish};
use crate::support::lab::{Lab, ROOTLESS_DOCKER, with_an_account};

/// An operator whose project names an image, and the runtime that is under test.
struct Stage<'a> {
    lab: &'a Lab,
    runtime: &'static str,
}

impl Stage<'_> {
    /// `flags` are read by a shell.
    fn sandbox(&self, flags: &str, script: &str) -> Command {
        let mut shell = self.lab.command("sh");
        let line = format!(r#"exec palisade run --runtime {} {flags} -- sh -ec "$0""#, self.runtime);
        shell.args(["-c", &line, script]);
        shell
    }

    fn run(&self, flags: &str, script: &str) -> Done {
        finish(&mut self.sandbox(flags, script))
    }
}

/// The project's folder has a name that would upset a careless mount, and that the lab's clean-up knows its images by.
pub(crate) fn rename_project(lab: &Lab) {
    lab.host(r#"cd; mv project "$NAME-A,b \"c=\$d"; ln -s "$NAME-A,b \"c=\$d" project"#).ok();
}

fn the_same_boundary_holds(runtime: &'static str, engine: &'static str) {
    with_an_account(&format!("on-{runtime}-{engine}"), engine, |lab| {
        rename_project(lab);
        lab.host(
            r#"printf 'image = { base = "%s", agents = [], pullPolicy = "never" }\n' $NAME-ssh > palisade.toml
               git add .; git commit -qm image; palisade trust --yes"#,
        )
        .ok();
        if runtime != "native" {
            lab.host(
                r#"cd ~/image; cp -L --parents /usr/bin/ssh $(ldd /usr/bin/ssh | grep -o '/[^ ]*') .
                   tar c --owner=0 --group=0 . | $ENGINE import - $NAME-ssh"#,
            )
            .ok();
        }
        let stage = Stage { lab, runtime };
        boundary::files_guard_and_variables(&stage);
        boundary::network_and_credentials(&stage);
        stage.run("", "/bin/busybox unshare --user true").fails().stderr_contains("not permitted");
        boundary::lifetime(&stage);
        boundary::a_replaced_secret_stays_masked(&stage);
        ssh_and_kube::one_machine_and_one_cluster(&stage);
        if runtime != "native" {
            boundary::a_link_in_the_home_moves_no_mount(&stage);
            lab.host(r#"find "$PALISADE_HOME"/projects ! -user user; ls "$PALISADE_HOME"/projects/*/scratch"#)
                .ok()
                .prints("");
        }
    });
}

#[test]
#[ignore = "needs root, Docker, node, OpenSSH and static busybox"]
fn the_boundary_holds_natively() {
    the_same_boundary_holds("native", "docker");
}

#[test]
#[ignore = "needs root, Docker, node, OpenSSH and static busybox"]
fn the_boundary_holds_on_docker() {
    the_same_boundary_holds("docker", "docker");
}

#[test]
#[ignore = "needs root, Podman, node, OpenSSH and static busybox"]
fn the_boundary_holds_on_podman() {
    the_same_boundary_holds("podman", "podman");
}

#[test]
#[ignore = "needs root, Docker, RootlessKit, node, OpenSSH and static busybox"]
fn the_boundary_holds_on_rootless_docker() {
    the_same_boundary_holds("docker", ROOTLESS_DOCKER);
}
