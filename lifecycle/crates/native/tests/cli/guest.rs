//! Cgroups v2, systemd and AppArmor, on Debian's own kernels. A boot is slow, so one serves many checks.

use crate::support::guest::Guest;

/// In a sandbox, goes to its cgroup and prints the name, without the number, and the limits.
const SHOW: &str = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); echo ${PWD##*/} | tr -d 0-9; \
    cat memory.max memory.swap.max pids.max cpu.max";

/// It takes that many MiB, and keeps them for a while if it is let.
fn hog(mebibytes: u32) -> String {
    format!(r#"perl -e "vec(\$a[\$_], 1 << 20, 8) = 1 for 1..{mebibytes}; print qq(fed\n); close STDOUT; sleep 200""#)
}

#[test]
#[ignore = "needs QEMU and the guest"]
fn on_debian_12_the_main_job_works_and_cgroups_hold_the_limits() {
    let mut guest = Guest::boot("bookworm");
    guest.user("uname -r | cut -d. -f1,2").prints("6.1");
    the_main_job_works(&mut guest);
    an_ordinary_user_gets_a_scope(&mut guest);
}

#[test]
#[ignore = "needs QEMU and the guest"]
fn on_debian_13_that_is_so_too_and_apparmors_profile_is_one_step() {
    let mut guest = Guest::boot("trixie");
    the_main_job_works(&mut guest);
    an_ordinary_user_gets_a_scope(&mut guest);
    root_keeps_the_limits_that_it_was_started_under(&mut guest);
    without_systemd_root_makes_the_cgroup(&mut guest);
    a_full_machine_ends_the_sandboxs_runaway(&mut guest);
    the_profile_is_offered_on_a_terminal_alone(&mut guest);
}

fn the_main_job_works(guest: &mut Guest) {
    guest.user("palisade verify").ok().stdout_contains("moved and linked").stdout_contains("git hook");
    guest.the_journal_holds("palisade run --");
}

fn an_ordinary_user_gets_a_scope(guest: &mut Guest) {
    let script = format!(
        r#"{SHOW}; (echo max > pids.max) 2>&- || echo read-only
           {} || echo $?; head -c 70M /dev/zero > /dev/shm/a || echo full
           perl -e "for (1..60) {{ \$child = fork // exit; \$child or sleep 200, exit }} print qq(unlimited\n)""#,
        hog(200)
    );
    guest
        .user(&format!(
            "grep -q session- /proc/self/cgroup; echo 'limits.processes = 40' >> ~/.palisade/palisade.toml
             palisade run --memory 100M --cpus 0.9 -- sh -c '{script}'; sed -i /limits/d ~/.palisade/palisade.toml"
        ))
        .ok()
        .prints("palisade-.scope\n104857600\n0\n40\n90000 100000\nread-only\n137\nfull")
        .stderr_contains("out of memory at 100 MiB, which ended the largest process; for more: --memory")
        .stderr_contains("40 processes and threads were running")
        .never_shows("without a cgroup");
}

fn root_keeps_the_limits_that_it_was_started_under(guest: &mut Guest) {
    guest
        .root(&format!(
            "systemd-run -q --scope -p MemoryMax=300M -p TasksMax=99 palisade run -- sh -c '{SHOW}'
             while systemctl list-units --all | grep -q palisade-; do sleep 0.1; done"
        ))
        .ok()
        .prints("palisade-.scope\n314572800\n0\n99\nmax 100000");
}

/// With only one controller, so that the other limits fall back.
fn without_systemd_root_makes_the_cgroup(guest: &mut Guest) {
    let run = format!("palisade run --memory 100M --cpus 1 -- sh -c '{SHOW} 2>&-; exec {}'", hog(200));
    guest
        .root(&format!(
            "cd /sys/fs/cgroup; mkdir -p own/shell own/palisade-4000000; echo +memory > own/cgroup.subtree_control
             echo $$ > own/shell/cgroup.procs; cd ~/project
             unshare -m sh -c 'mount -t tmpfs none /run/systemd; exec \"$@\"' sh {run} || echo $?
             cd /sys/fs/cgroup/own; echo */"
        ))
        .ok()
        .prints("palisade-\n104857600\n0\n137\nshell/")
        .stderr_contains("out of memory at 100 MiB")
        .stderr_contains("not delegated to you): processes are counted")
        .stderr_contains("programs start on 1 of the CPUs");
}

/// The default limit is more than the host's other programs have left.
fn a_full_machine_ends_the_sandboxs_runaway(guest: &mut Guest) {
    let script = format!(
        "mkfifo ~/fed; {} > ~/fed & read _ < ~/fed
         palisade run -- sh -c '{SHOW} | head -1 > /tmp/limit; read limit < /tmp/limit; echo $((limit >> 27)); {}' || echo $?
         kill $!",
        hog(450),
        hog(600)
    );
    guest
        .user(&script)
        .ok()
        .prints("palisade-.scope\n5\n137")
        .stderr_contains("nearly out of memory, so perl was ended");
}

/// Debian's kernel lacks Ubuntu's switch. So a file stands for that, and a profile without `userns` does its work.
fn the_profile_is_offered_on_a_terminal_alone(guest: &mut Guest) {
    const PROGRAM: &str = "/home/user/zoë@corp bin/palisade";
    guest
        .root(&format!(
            "echo 'abi <abi/4.0>, profile restricted flags=(attach_disconnected) {{
                 capability, network, unix, signal, ptrace, mount, umount, pivot_root, /{{,**}} rwlkm, /** pix, }}' | apparmor_parser -r
             mkdir '/home/user/zoë@corp bin'; ln /usr/local/bin/palisade '{PROGRAM}'
             mount -t proc whole /mnt; mount -t tmpfs none /proc/sys/kernel; cp /mnt/sys/kernel/cap_last_cap /proc/sys/kernel
             echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        ))
        .ok();
    let run = |program: &str| format!("aa-exec -p restricted -- '{program}' run -- expr 40 + 2");
    let on_terminal = |answer: &str| format!(r#"echo {answer} | script -qec "{}" /dev/null"#, run(PROGRAM));
    let installed = "ls /etc/apparmor.d | grep -c palisade || true";

    guest
        .user(&on_terminal("n"))
        .fails()
        .stdout_contains(&format!(r#""{PROGRAM}" flags=(unconfined) {{ userns, }}"#))
        .stdout_contains("with sudo? [y/N]");
    guest.root(installed).prints("0");
    guest.user(&on_terminal("y")).ok().stdout_contains("42\r\n");
    guest.root("apparmor_parser -R /etc/apparmor.d/palisade-*; apparmor_parser -a /etc/apparmor.d/palisade-*").ok();
    guest.user(&on_terminal("")).ok().stdout_contains("42\r\n").never_shows("sudo");

    // That profile does nothing for another copy.
    let refused = guest.user(&format!("yes | {}", run("/usr/local/bin/palisade")));
    refused.fails().stderr_contains("AppArmor restricts").never_shows("[y/N]");
    guest.root(installed).prints("1");
    let advice = refused.stderr.lines().find(|line| line.starts_with("  sudo ")).unwrap();
    guest.user(&format!("{advice}; {}", run("/usr/local/bin/palisade"))).ok().prints("42");
}
