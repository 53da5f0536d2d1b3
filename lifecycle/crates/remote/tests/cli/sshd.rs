//! The ssh provider and the check driver, against a real sshd in a container that has no network.

use std::os::unix::fs::symlink;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::remote::support::{Done, Home, finish, signal, write_program};

const WAITS: &str = "echo RESULT A PASS; sleep 600; echo SUMMARY";

/// The image is a skeleton, into which the host's `/usr` is mounted read-only. Each login starts sshd as inetd would.
struct Host {
    home: Home,
    name: String,
}

fn shell(script: &str) -> Done {
    finish(Command::new("bash").args(["-ec", script]))
}

impl Host {
    fn start(purpose: &str) -> Self {
        let mut host = Self { home: Home::new(), name: format!("test-sshd-{purpose}-{}", std::process::id()) };
        let (name, top) = (&host.name, host.home.shown(""));
        shell(&format!(
            r#"cd {top}; mkdir -p image/{{etc/ssh,home/me,run/sshd,tmp,usr}}; ssh-keygen -q -t ed25519 -N '' -f key
            cd image; ssh-keygen -q -t ed25519 -N '' -f etc/ssh/key; cp ../key.pub etc/ssh/allowed
            for folder in bin lib lib64; do ln -s usr/$folder $folder; done
            printf '%s\n' root:x:0:0::/:/bin/sh sshd:x:100:100::/:/bin/false me:x:1000:1000::/home/me:/bin/bash > etc/passwd
            printf '%s\n' 'HostKey /etc/ssh/key' 'AuthorizedKeysFile /etc/ssh/allowed' 'AcceptEnv *' > etc/ssh/sshd_config
            echo 'printf "a greeting"' > home/me/.bashrc; chown -R 1000 home/me; chmod 1777 tmp; chmod 755 . run/sshd
            tar c . | docker import - {name}
            # These let a native sandbox start in it.
            docker run -d --init --pull never --name {name} --network none -v /usr:/usr:ro --security-opt seccomp=unconfined \
              --security-opt apparmor=unconfined --security-opt systempaths=unconfined {name} tail -f /dev/null
            echo "lab $(cat etc/ssh/key.pub)" > ../known_hosts
            cat > ../ssh_config <<END
            Host *
              User me
              IdentityFile {top}key
              UserKnownHostsFile {top}known_hosts
              KexAlgorithms curve25519-sha256
              Ciphers aes128-gcm@openssh.com
              ProxyCommand $(command -v docker) exec -i {name} /usr/sbin/sshd -i
END"#
        ))
        .ok();
        symlink("/usr/bin/ssh", host.home.path("bin/ssh")).unwrap();
        let config = host.home.shown("ssh_config");
        host.home.set("PALISADE_SSH_CONFIG", config).set("PALISADE_SSH_HOST", "lab").set("POLL_INTERVAL", "0.3");
        host.home.write("work/waits.sh", WAITS);
        host
    }

    fn inside(&self, script: &str) -> Done {
        finish(Command::new("docker").args(["exec", &self.name, "bash", "-c", script]))
    }

    /// Its machines' folders, and the processes in them.
    fn leftovers(&self) -> String {
        self.inside("ls /home/me/.palisade-machines; grep -hx sleep /proc/[0-9]*/comm").stdout
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        shell(&format!("docker rm -f {0}; docker rmi {0}", self.name));
    }
}

#[test]
#[ignore = "needs root, Docker and sshd"]
fn a_machine_is_a_folder_and_only_what_is_in_it_is_destroyed() {
    let mut host = Host::start("folder");
    let home = &host.home;
    let id = home.run("remote create ssh --label job --yes").ok().stdout.trim().to_owned();
    let said = finish(home.command("remote exec job -- printf [%s]").args(["a b", "$HOME", "it's\\"])).ok().stdout;
    assert_eq!(said, "a greeting[a b][$HOME][it's\\]");
    let script = "setsid sleep 600 >/dev/null 2>&1 & ln -s /home/me/.bashrc link; echo $HOME >&2; exit 7";
    home.exec("job", script).exits(7, "/home/me/.palisade-machines/palisade-");
    home.run("remote exec job --timeout 1 -- sleep 60").fails("did not finish within 1 s");
    assert!(home.run("remote list").ok().stdout.contains(" yes "));

    let known = home.read("known_hosts");
    home.write("known_hosts", "");
    home.run("remote list").exits(0, "Host key verification failed");
    assert_eq!(home.state_of(&id), "booted");
    home.write("known_hosts", known);

    let rows = home.rows();
    home.run("remote rm job --box --yes").ok();
    assert_eq!(host.leftovers(), "");
    host.inside("test -s /home/me/.bashrc").ok();
    host.home.set("PALISADE_SSH_HOST", "").set_rows(&rows);
    host.home.run("remote list").ok();
    assert_eq!(host.home.state_of(&id), "gone");
}

#[test]
#[ignore = "needs root, Docker and sshd"]
fn this_binary_passes_the_fresh_install_and_the_rows_that_need_no_engine() {
    let host = Host::start("checks");
    let passed = format!("PASS palisade {}", env!("CARGO_PKG_VERSION"));
    let rows = ["F1-new-login-shell", "F2-new-interactive-shell", "F3-absolute-path", "F4-empty-environment"];
    let lines = rows.map(|row| format!("RESULT {row} {passed}"));
    host.home.run("remote check ssh --yes").ok().logs(&lines.each_ref().map(String::as_str));
    host.home.run("remote check ssh palisade-rows --yes").fails("R01-docker").logs(&[
        "RESULT R02-workspace PASS",
        "RESULT R16-verify-native PASS",
        "RESULT R05-sandbox-boot SKIPPED",
        "RESULT R09-disconnect PASS",
        "RESULT R10-ssh-inbound PASS",
        "remaining agro-matrix resources on ssh: 0",
        "RUN DONE",
    ]);
    assert_eq!(host.leftovers(), "");
    assert_eq!(host.inside("cat /home/me/.bashrc; ls /home/me/.local").stdout, "printf \"a greeting\"\n");
}

#[test]
#[ignore = "needs root, Docker and sshd"]
fn nothing_is_left_when_the_driver_or_the_host_is_killed_mid_run() {
    let host = Host::start("killed");
    let (home, name) = (&host.home, &host.name);
    let start = || home.start_check("remote check ssh waits.sh --yes", "RESULT A");
    let end = |child: std::process::Child| Done::from(child.wait_with_output().unwrap());

    let child = start();
    signal(&child, Signal::SIGHUP);
    signal(&child, Signal::SIGTERM);
    end(child).exits(143, "interrupted").logs(&["remaining agro-matrix resources on ssh: 0", "RUN DONE"]);
    assert_eq!(host.leftovers(), "");

    let child = start();
    signal(&child, Signal::SIGKILL);
    end(child);
    assert!(host.leftovers().contains("sleep"));
    home.run("remote gc --apply").ok();
    assert_eq!(host.leftovers(), "");

    let child = start();
    shell(&format!("docker kill {name}")).ok();
    end(child).fails("was not destroyed").logs(&["remaining agro-matrix resources on ssh: unknown", "RUN DONE"]);
    shell(&format!("docker start {name}")).ok();
    home.run("remote gc --apply").ok();
    assert_eq!(host.leftovers(), "");
}

#[test]
#[ignore = "needs root, Docker and sshd"]
fn the_restart_test_passes_when_palisade_comes_back_and_fails_when_it_is_lost() {
    let mut host = Host::start("restart");
    let (name, adapters) = (host.name.clone(), host.home.shown("adapters"));
    host.home.set("REMOTE_SANDBOX_ADAPTERS", adapters);
    let docker = shell("command -v docker").ok().stdout.trim().to_owned();
    let hook = |damage: &str| {
        format!("ssh_restart() {{ {docker} exec {name} sh -c '{damage}'; {docker} restart -t 0 {name}; }}")
    };

    write_program(&host.home.path("work/build"), "true");
    host.home.write("adapters/hook.sh", hook("true"));
    host.home
        .run("remote restart-test ssh sync --linux-binary build --yes")
        .ok()
        .logs(&["RESULT R08-vm-restart PASS mode=sync"]);

    host.home.write(
        "adapters/hook.sh",
        hook("cd /home/me/.palisade-machines/*/home && rm .palisade-checks/*/marker .local/bin/palisade"),
    );
    let done = host.home.run("remote restart-test ssh sync --linux-binary build --yes");
    done.fails("R08").logs(&["marker: lost", "RESULT R08-vm-restart FAIL mode=sync", "RUN DONE"]);
    assert_eq!(host.leftovers(), "");
}

#[test]
#[ignore = "needs root, Docker and sshd"]
fn the_cgroup_probe_reports_the_controllers_that_a_user_cannot_enable() {
    let mut host = Host::start("probe");
    host.home.set("PALISADE_SSH_THROWAWAY", "1").run("remote check ssh cg-probe --yes").fails("only on a throwaway");
    // The driver knows a container for what it is, so the probe is started by hand. All it can reach is read-only.
    let checks = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/remote/data/checks");
    let done = shell(&format!(
        "docker cp {checks} {0}:/tmp/checks; docker exec -u 1000 -e MATRIX_OFFLINE=1 -e PATH=/tmp/bin {0} /bin/bash -c '
           /bin/mkdir /tmp/bin; /bin/ln -s /bin/{{cat,dirname,id,stat}} /tmp/bin
           PALISADE_THROWAWAY=$(cat /proc/sys/kernel/random/boot_id) /bin/bash /tmp/checks/cg-probe.sh'",
        host.name
    ));
    let said = done.ok().stdout;
    assert!(
        said.contains("\nmemory FAIL ") && said.contains("\npids FAIL ") && said.ends_with("\nPROBE-END\n"),
        "{said}"
    );
}
