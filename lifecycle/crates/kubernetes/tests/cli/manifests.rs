//! What `--dry-run` prints. There is no cluster and no kubectl here.

use serde_json::{Value, json};

use crate::support::fixture::Fixture;
use crate::support::origin::TOKEN;

const INSTALL: &str = "palisade sandbox install kubernetes --image=images.test/a --proxy-image=images.test/p --dry-run";

#[test]
fn only_the_proxy_gets_the_credentials_and_no_value_is_printed() {
    let it = Fixture::new(None);
    let printed = it.host(&format!(
        "echo {TOKEN} | palisade secret set API_TOKEN --host a.test >&2; git config --global user.name '$(HOME): [x'
         {INSTALL} --name no --namespace team --metrics-namespace watch
         ls ~/.palisade/sandboxes >&2"
    ));
    printed.ok().never_shows(TOKEN).never_shows("PRIVATE KEY");
    assert!(!printed.stderr.lines().any(|line| line == "no"), "a dry run made an entry");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&printed.stdout).unwrap();
    let object = |kind: &str, part: &str| {
        let found =
            objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == format!("palisade-no-{part}"));
        found.unwrap().clone()
    };
    assert!(objects.iter().all(|it| it["metadata"]["namespace"] == "team"));
    assert_eq!(object("Secret", "credentials")["data"], json!({}));
    assert!(object("ConfigMap", "lists")["data"]["allow.txt"].as_str().unwrap().contains("a.test"));
    assert!(object("ConfigMap", "files").to_string().contains("$(HOME): [x"));

    let [sandbox, proxy] =
        ["sandbox", "proxy"].map(|part| object("Deployment", part)["spec"]["template"]["spec"].take());
    assert!(proxy["volumes"].to_string().contains("palisade-no-credentials"));
    assert!(!sandbox["volumes"].to_string().contains("secret"));
    assert!([&sandbox, &proxy].iter().all(|pod| pod["automountServiceAccountToken"] == false));
    assert_eq!(sandbox["hostname"], "no");
    let mounts = sandbox["containers"][0]["volumeMounts"].as_array().unwrap();
    let writable = Vec::from_iter(mounts.iter().filter(|it| it["readOnly"] != true).map(|it| &it["mountPath"]));
    assert_eq!(writable, ["/home/sandbox", "/run/palisade/guard", "/run/palisade/stash"]);

    let way_out = &object("NetworkPolicy", "sandbox")["spec"]["egress"];
    let proxys_labels = &object("Deployment", "proxy")["spec"]["selector"];
    assert_eq!(
        *way_out,
        json!([{"to": [{"podSelector": proxys_labels}], "ports": [{"port": 3128, "protocol": "TCP"}]}])
    );
    let ways_in = &object("NetworkPolicy", "proxy")["spec"]["ingress"];
    assert_eq!(ways_in[0]["from"], json!([{"podSelector": object("Deployment", "sandbox")["spec"]["selector"]}]));
    assert!(ways_in[1].to_string().contains("watch") && ways_in[1]["ports"][0]["port"] == 3129);
}

#[test]
fn what_a_pod_cannot_honour_is_refused() {
    let it = Fixture::new(None);
    for (flags, named) in [
        ("--checkout .", "checkout"),
        ("--publish 8080 --ssh", "access.publish, access.ssh"),
        ("--egress open", "access.egress"),
        ("--name a-", "end with a dash"),
        ("--namespace A", "lower-case"),
    ] {
        it.host(&format!("{INSTALL} {flags}")).fails().stderr_contains(named).prints("");
    }
    it.host("palisade sandbox install kubernetes --dry-run --image=a").fails().stderr_contains("--proxy-image=REF");
    it.host("palisade sandbox install docker --yes --dry-run").fails().stderr_contains("for that runtime alone");
}
