//! The kinds of Docker that people have: each works, or is refused with the remedy.

use crate::support::fixture::{Fixture, MASKED, SECRET};
use crate::support::lab::{ROOTLESS_DOCKER, with_an_account};

#[test]
fn the_snap_and_remapped_users_are_refused_after_one_question() {
    let it = Fixture::new(None);
    for (info, remedy) in [
        (r#"{"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}"#, "Install Docker from apt"),
        (r#"{"SecurityOptions": ["name=userns"]}"#, "Use rootless Docker or a daemon without userns-remap"),
    ] {
        it.stand_in("docker", &format!("echo $1 >> ~/asked; echo '{info}'"));
        for verb in ["run --runtime docker true", "sandbox install docker --yes", "compose overlay --service a"] {
            it.host(&format!("rm -f ~/asked; palisade {verb}")).fails().stderr_contains(remedy);
            assert_eq!(it.read("asked"), "info\n");
        }
        it.host("palisade doctor").stdout_contains(&format!("fix: {remedy}"));
    }
}

#[test]
fn a_program_for_another_processor_than_the_engines_is_refused() {
    let it = Fixture::new(None);
    it.stand_in(
        "docker",
        r#"case $1 in info) echo '{"Architecture": "riscv64"}' ;; *) [ "$2" != inspect ] || echo [] ;; esac"#,
    );
    for verb in ["sandbox install docker --yes", "compose overlay --service a"] {
        it.host(&format!("palisade {verb} --linux-binary {}", it.binary.display())).fails().stderr_contains(&format!(
            "is built for {}, but the containers of docker run on riscv64",
            std::env::consts::ARCH
        ));
    }
}

#[test]
#[ignore = "needs root, Docker, Podman, Compose and static busybox"]
fn podman_behind_dockers_name_is_refused() {
    with_an_account("as-docker", "podman", |lab| {
        lab.host(
            r#"podman system service --time=0 unix://$XDG_RUNTIME_DIR/api >/dev/null 2>&1 & trap "kill $!" EXIT
               export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/api; timeout 60 sh -c 'until docker ps; do sleep 0.2; done'
               palisade run --runtime docker true"#,
        )
        .fails()
        .stderr_contains("this `docker` is Podman");
        lab.host("mkdir ~/shim; ln -s $(command -v podman) ~/shim/docker; PATH=~/shim:$PATH palisade run --runtime docker true")
            .fails()
            .stderr_contains("this `docker` is Podman");
    });
}

#[test]
#[ignore = "needs root, Docker, RootlessKit, Compose and static busybox"]
fn on_rootless_docker_a_long_lived_sandbox_cannot_change_its_image() {
    with_an_account("rootless", ROOTLESS_DOCKER, |lab| {
        lab.install("--image=$NAME --checkout . --ssh").fails().stderr_contains("does not work on rootless Docker");
        lab.install("--image=$NAME --checkout .").ok().never_shows("chown");
        lab.host("palisade verify $NAME").ok().stdout_contains("git hook");
        lab.inside("cat .env; echo two > README; echo planted > .git/hooks/pre-commit; touch new ~/kept")
            .ok()
            .prints(MASKED)
            .never_shows(SECRET);
        lab.host("test ! -e .git/hooks/pre-commit; test -O new; palisade undo --yes >&2; cat README")
            .ok()
            .prints("one");

        let change = "mv /etc /aside || touch /bin/planted || echo refused";
        lab.inside(change).prints("refused").stderr_contains("Read-only");
        lab.as_root("echo installed > /bin/by-root; ls -A /home/sandbox/harness; ! mount -t tmpfs none /tmp")
            .ok()
            .prints("");
        lab.inside(&format!("cat /bin/by-root .env; {change}")).prints(&format!("installed\n{MASKED}\nrefused"));
        lab.host("echo 'services: {sandbox: {read_only: false}}' > ~/open.yml").ok();
        lab.install("--compose-override ~/open.yml").fails().stderr_contains("sandbox.read_only");

        lab.host("palisade destroy $NAME --yes").ok();
        lab.leftovers().prints("");
    });
}
