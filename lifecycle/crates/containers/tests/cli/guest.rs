//! Each release's own Docker and Podman, under systemd, cgroups v2 and AppArmor, and through a reboot.
//!
//! Under emulation that takes longer than CI has: `.ci/guest test` runs it.

use crate::support::fixture::MASKED;
use crate::support::guest::Guest;

const ENGINES: [&str; 2] = ["docker", "podman"];
const ROOTLESS_DOCKER: &str = "export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/docker.sock";

#[test]
#[ignore = "needs QEMU and the guests with engines"]
fn slowly_on_debian_12() {
    engines_work(Guest::boot("bookworm-engines"), "20 4");
}

#[test]
#[ignore = "needs QEMU and the guests with engines"]
fn slowly_on_debian_13() {
    engines_work(Guest::boot("trixie-engines"), "26 5");
}

fn engines_work(mut guest: Guest, versions: &str) {
    guest
        .user(
            r#"echo $(docker --version | cut -d' ' -f3 | cut -d. -f1) $(podman --version | cut -d' ' -f3 | cut -d. -f1)
               mkdir -p ~/image/bin; cd ~/image; mkdir -m 1777 tmp; cp /bin/busybox bin/; bin/busybox --install bin
               printf '[image]\nbase = "test"\nagents = []\npullPolicy = "never"\n' >> ~/.palisade/palisade.toml
               # It looks for the client beside itself.
               mkdir ~/tools; ln -s /usr/share/docker.io/contrib/dockerd-rootless* /usr/bin/docker ~/tools
               PATH=~/tools:$PATH:/usr/sbin dockerd-rootless-setuptool.sh install --force >&2
               docker context use default >&2"#,
        )
        .ok()
        .prints(versions);
    for (engine, choice) in [("docker", ":"), ("podman", ":"), ("docker", ROOTLESS_DOCKER)] {
        guest.user(&format!("{choice}; tar c -C ~/image --owner=0 --group=0 . | {engine} import - test")).ok();
        let limits = guest.the_journal_holds(&format!("{choice}; palisade run --runtime {engine} --memory 500M --"));
        assert_eq!(limits, "524288000\n100000 100000\n", "{choice}; {engine}");
    }
    sandboxes_come_back_after_a_reboot(&mut guest);
}

fn sandboxes_come_back_after_a_reboot(guest: &mut Guest) {
    guest.user("systemctl --user disable --now docker").ok();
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
