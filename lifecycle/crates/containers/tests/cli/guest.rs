//! Debian 13's Docker and Podman, under systemd, cgroups v2 and AppArmor, and through a reboot.
//!
//! Under emulation that takes longer than CI has: `.ci/guest test` runs it.

use crate::support::fixture::MASKED;
use crate::support::guest::Guest;

const ENGINES: [&str; 2] = ["docker", "podman"];
const IMAGE: &str = "tar c -C ~/image --owner=0 --group=0 .";
const ROOTLESS_DOCKER: &str = "export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/docker.sock";

/// Docker and Podman each have an image.
fn boot() -> Guest {
    let mut guest = Guest::boot("trixie-engines");
    guest
        .user(&format!(
            r#"echo $(docker --version | cut -d' ' -f3 | cut -d. -f1) $(podman --version | cut -d' ' -f3 | cut -d. -f1)
               mkdir -p ~/image/bin; cd ~/image; mkdir -m 1777 tmp; cp /bin/busybox bin/; bin/busybox --install bin
               printf '[image]\nbase = "test"\nagents = []\npullPolicy = "never"\n' >> ~/.palisade/palisade.toml
               {IMAGE} | docker import - test >&2; {IMAGE} | podman import - test >&2"#
        ))
        .ok()
        .prints("26 5");
    guest
}

#[test]
#[ignore = "needs QEMU and the guest with engines"]
fn slowly_each_engine_has_the_journal_and_its_limits() {
    let mut guest = boot();
    // The script looks for the client beside itself.
    guest
        .user(&format!(
            "mkdir ~/tools; ln -s /usr/share/docker.io/contrib/dockerd-rootless* /usr/bin/docker ~/tools
             PATH=~/tools:$PATH:/usr/sbin dockerd-rootless-setuptool.sh install --force; docker context use default
             {ROOTLESS_DOCKER}; {IMAGE} | docker import - test"
        ))
        .ok();
    for (engine, choice) in [("docker", ":"), ("podman", ":"), ("docker", ROOTLESS_DOCKER)] {
        let limits = guest.the_journal_holds(&format!("{choice}; palisade run --runtime {engine} --memory 500M --"));
        assert_eq!(limits, "524288000\n100000 100000\n", "{choice}; {engine}");
    }
}

#[test]
#[ignore = "needs QEMU and the guest with engines"]
fn slowly_sandboxes_come_back_after_a_reboot() {
    let mut guest = boot();
    for engine in ENGINES {
        guest
            .user(&format!(
                "cp -a . ~/{engine}; cd ~/{engine}
                 palisade sandbox install {engine} --yes --name {engine} --image=test --checkout .; palisade verify {engine}
                 palisade shell {engine} -- sh -c 'echo kept > ~/note; echo two > README'"
            ))
            .ok()
            .stdout_contains("git hook");
    }
    guest.user("palisade sandbox autostart").ok();
    guest.reboot("systemctl reboot");
    // Nobody logs in, and no verb of ours is typed, since those mend a sandbox themselves.
    guest.root("timeout 1200 sh -c 'until [ $(pgrep -cf ^/palisade.__broker) = 2 ]; do sleep 5; done'").ok();
    for engine in ENGINES {
        guest
            .user(&format!(
                "cd ~/{engine}; palisade shell {engine} -- sh -c 'cat ~/note .env README; echo three > README'
                 palisade undo --yes >&2; cat README"
            ))
            .ok()
            .prints(&format!("kept\n{MASKED}\ntwo\ntwo"));
    }
}
