//! `--ssh` and `--minikube`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::Stage;
use crate::support::fixture::{Fixture, SECRET, free_port, serve};

fn write_kubeconfig(it: &Fixture, server: &str) {
    it.host("mkdir -p ~/.kube; printf key > ~/.kube/client.key").ok();
    let config = format!(
        "current-context: production
contexts:
- {{name: production, context: {{cluster: production, user: admin}}}}
- {{name: minikube, context: {{cluster: local, user: me, namespace: dev}}}}
clusters:
- {{name: production, cluster: {{server: 'https://production.test'}}}}
- {{name: local, cluster: {{server: '{server}', extensions: []}}}}
users:
- {{name: admin, user: {{token: {SECRET}, exec: {{command: login}}}}}}
- {{name: me, user: {{client-key: client.key}}}}
"
    );
    fs::write(it.home.join(".kube/config"), config).unwrap();
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Against a real SSH server, and a web server in the cluster's place.
pub(super) fn one_machine_and_one_cluster(stage: &Stage) {
    let (lab, port, cluster) = (stage.lab, free_port(), serve("127.0.0.2", |_| Some(b"cluster\n".to_vec())));
    write_kubeconfig(&lab.it, &format!("http://cluster.test:{cluster}"));
    lab.host(&format!(
        r#"cd; for key in host key; do ssh-keygen -qt ed25519 -N '' -f $key; done
           for name in '[127.0.0.4]:{port}' other.test; do echo "$name $(cat host.pub)"; done > .ssh/known_hosts
           printf '%s\n' "HostKey $PWD/host" "AuthorizedKeysFile $PWD/key.pub" 'StrictModes no' 'PidFile none' \
               'ListenAddress 127.0.0.4:{port}' 'ListenAddress 127.0.0.5:{port}' > sshd_config"#
    ))
    .ok();
    let mut sshd = lab.command("/usr/sbin/sshd");
    let mut sshd =
        Server(sshd.arg("-Def").arg(lab.it.home.join("sshd_config")).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(sshd.0.stderr.take().unwrap()).lines();
    assert!(log.by_ref().take(2).all(|line| line.unwrap().contains("listening")));

    let script = format!(
        "ssh -n 127.0.0.4 whoami; ssh -n -p {port} user@127.0.0.5 true || echo refused; curl -s cluster.test:{cluster}
         cat /run/palisade/passes/* ~/.kube/config $KUBECONFIG >&2"
    );
    let done = stage.run(&format!("--ssh user@127.0.0.4:{port} --ssh-key ~/key --minikube"), &script);
    done.ok().prints("user\nrefused\ncluster").stderr_contains(&format!("--allow 127.0.0.5:{port}"));
    done.never_shows(SECRET).never_shows("production").never_shows("other.test");
}

#[test]
fn only_one_context_leaves_the_host() {
    let (it, port) = (Fixture::new(None), serve("127.0.0.1", |_| Some(b"cluster".to_vec())));
    it.run(&["--minikube"], "true").fails().stderr_contains("minikube start");
    let server = format!("http://127.0.0.1:{port}");
    write_kubeconfig(&it, &server);
    let done = it.run(&["--minikube"], &format!("cat $KUBECONFIG; curl -s {server} >&2"));
    let expected = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "minikube",
        "contexts": [{"name": "minikube", "context": {"cluster": "minikube", "user": "minikube", "namespace": "dev"}}],
        "clusters": [{"name": "minikube", "cluster": {"server": server}}],
        "users": [{"name": "minikube", "user": {"client-key-data": "a2V5"}}],
    });
    assert_eq!(serde_json::from_str::<Value>(&done.ok().stderr_contains("\ncluster").stdout).unwrap(), expected);

    let given = |file: &str| it.run(&["--minikube-kubeconfig", file], "cat ~/.kube/config");
    fs::write(it.home.join("filtered"), &done.stdout).unwrap();
    given("../filtered").ok().prints(done.stdout.trim());
    given("../.kube/config").fails().stderr_contains("logs in by a program").never_shows(SECRET);
    it.host(&format!("cp ~/filtered planted; echo 'a: [{SECRET}' > ~/broken; ln -s ~/.ssh/id_ed25519 key")).ok();
    given("planted").fails().stderr_contains("the sandbox can write");
    given("../broken").fails().stderr_contains("not YAML").never_shows(SECRET);
    it.run(&["--ssh", "me@127.0.0.1", "--ssh-key", "key"], "true").fails().stderr_contains("a sandbox can write");
    it.run(&["--ssh", "me@127.0.0.1", "--ssh-key", "README"], "true").fails().stderr_contains("no private key");
}
