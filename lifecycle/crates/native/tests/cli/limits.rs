//! A runaway is stopped, and the operator hears why. These hold with a cgroup and without; see also `guest`.

use crate::support::fixture::{Fixture, ORDINARY_USER, as_each_user};
use crate::support::terminal::Terminal;

#[test]
fn past_the_memory_limit_the_largest_process_is_ended_and_that_is_said() {
    let it = Fixture::new(None);
    let run = |script: &str| it.run(&["--memory", "150M"], &format!(r#"perl -e '{script}' || echo $?"#));
    run("$a .= 1 x 1e6 for 1..200; sleep 60")
        .ok()
        .prints("137")
        .stderr_contains("out of memory at 150 MiB, which ended");
    // Together they seem to have more, but they share it.
    run("$a .= 1 x 1e6 for 1..60; fork; fork; sleep 1; 1 while wait > 0").ok().prints("").never_shows("out of memory");
}

#[test]
fn shared_memory_counts_and_cannot_take_it_all() {
    let script = "head -c 120M /dev/zero > /dev/shm/a || du -m /dev/shm/a; perl -e '$a .= 1 x 1e6 for 1..120; sleep 60' || echo $?";
    Fixture::new(None).run(&["--memory", "160M"], script).ok().prints("80\t/dev/shm/a\n137");
}

#[test]
fn the_kernel_would_end_the_command_before_init() {
    let script = "until [ $(cat /proc/1/oom_score_adj) -lt $(cat /proc/self/oom_score_adj) ]; do sleep 0.01; done";
    as_each_user(|it| _ = it.run(&[], &format!("timeout 60 sh -c '{script}'")).ok());
}

#[test]
#[ignore = "needs root, to run as another user too"]
fn processes_are_limited() {
    as_each_user(|it| {
        it.host("palisade config set limits.processes 40").ok().never_shows("cannot honour");
        // Bounded, should the limit fail. It ends once the notice is there.
        let script = r#"for (1..60) { $child = fork // last; $child or sleep 60, exit }
            for (1..600) { exit 9 if grep /and threads/, do { open F, "said"; <F> }; select undef, undef, undef, 0.1 }"#;
        it.host(&format!("palisade run -- perl -e '{script}' 2> said")).fails();
        assert!(it.read("project/said").contains("40 processes and threads"));
    });
}

/// No systemd serves that user.
#[test]
#[ignore = "needs root, to run as another user"]
fn without_a_cgroup_the_means_are_stated() {
    let it = Fixture::new(Some(ORDINARY_USER));
    it.run(&["--cpus", "0.5"], "nproc").ok().prints("1").stderr_contains("programs start on 1 of the CPUs");
    it.host("prlimit --nproc=5000 palisade run -- prlimit --nproc -o hard --noheadings --raw").ok().prints("2500");
    Terminal::open(&it)
        .send("palisade run true\n")
        .see("limits without a cgroup (")
        .see("memory is polled")
        .see("host> ");
}
