//! The cluster of `cluster.sh`, and an operator who has it in their kubeconfig.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use nix::sched::{CloneFlags, unshare};

use crate::support::fixture::{Done, finish};
use crate::support::lab::Lab;

/// The node's address, where a test's own servers listen.
pub(super) const NODE: &str = "10.77.0.1";

pub(super) struct Cluster<'a> {
    pub(super) lab: &'a Lab,
    first_process: Child,
}

/// On a thread whose network has the cluster and no way out.
pub(super) fn with_a_cluster(test: impl Fn(&Cluster) + Sync) {
    let lab = Lab::docker("cluster", None);
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNET).expect("needs root");
        test(&Cluster::start(&lab));
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap());
}

impl<'a> Cluster<'a> {
    fn start(lab: &'a Lab) -> Self {
        let programs = env::var("PALISADE_TEST_KUBERNETES").expect("set PALISADE_TEST_KUBERNETES to kubelet's folder");
        lab.host(&format!(
            r#"ln -s {programs}/kubectl ~/../bin/; mkdir ~/cluster; echo 'image.pullPolicy = "never"' >> "$PALISADE_HOME/palisade.toml"
               tar c -C ~/image . | docker import --change 'CMD ["/bin/sleep", "1d"]' - images.test/$NAME:1.0.0
               docker tag images.test/$NAME:1.0.0 images.test/$NAME:2.0.0; palisade proxy image --tag images.test/$NAME:proxy
               docker save -o ~/cluster/images.tar images.test/$NAME"#
        ))
        .ok();
        let mut start = Command::new("unshare");
        start.args(["--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]);
        start.args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/crates/kubernetes/tests/cli/cluster.sh"),
            &lab.name,
            "images.tar",
        ]);
        start.env_clear().env("PATH", format!("/usr/sbin:/usr/bin:/sbin:/bin:{programs}"));
        start.env("PAUSE_IMAGE", format!("images.test/{}:1.0.0", lab.name)).current_dir(lab.it.home.join("cluster"));
        let mut cluster =
            Self { lab, first_process: start.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap() };
        let first_line = BufReader::new(cluster.first_process.stdout.take().unwrap()).lines().next();
        assert_eq!(first_line.expect("the cluster did not start").unwrap(), "ready");
        cluster
    }

    /// The cluster starts as one that accepts NetworkPolicies and ignores them.
    pub(super) fn enforce_policies(&self) {
        fs::write(self.lab.it.home.join("cluster/enforced"), "").unwrap();
    }

    /// A script on the host, which has `$IMAGES` for an install's flags.
    pub(super) fn host(&self, script: &str) -> Done {
        let (mut shell, image) = (self.lab.command("sh"), format!("images.test/{}", self.lab.name));
        shell.env("KUBECONFIG", self.lab.it.home.join("cluster/kubeconfig"));
        shell.env("IMAGES", format!("--image={image}:1.0.0 --proxy-image={image}:proxy"));
        finish(shell.args(["-ec", script]))
    }

    pub(super) fn inside(&self, name: &str, script: &str) -> Done {
        self.host(&format!("palisade shell {name} -- sh -ec '{}'", script.replace('\'', r"'\''")))
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        // Waiting closes its input, and everything in its namespaces ends with it.
        let _ = self.first_process.wait();
        self.lab.host(r#"find /sys/fs/cgroup -depth -type d \( -name $NAME -o -path "*/$NAME/*" \) -exec rmdir {} +"#);
    }
}
