//! Into a long-lived sandbox, through its proxy.

use crate::support::lab::Lab;

#[test]
#[ignore = "needs root, Docker, Compose and static busybox"]
fn a_harness_is_installed_into_a_sandbox_once_its_hosts_are_allowed() {
    let lab = Lab::docker("catalog", None);
    lab.install("--image=$NAME --deny denied.test").ok();
    let (address, port) = lab.origin();
    lab.host(&format!(
        r#"cd ~/image/www; printf '#!/bin/sh\nprintf "pi 1.0\\033]0;title\\007"\n' > pi
           printf '%s\n' '[harness.pi]' 'guard = "pi"' 'hosts = ["model.test", "denied.test"]' '[[harness.pi.download]]' \
             'url = "http://{address}:{port}/pi"' "sha256 = '$(sha256sum < pi | cut -c-64)'" > "$PALISADE_HOME/catalog.toml""#
    ))
    .ok();
    lab.host(&format!("palisade egress allow --address {address}")).ok();
    let offer = format!("palisade egress allow --sandbox {} ", lab.name);
    lab.host("palisade harness install pi")
        .fails()
        .stderr_contains(&offer)
        .stderr_contains("model.test")
        .stderr_contains("not on the allow list");
    lab.host("palisade harness install pi --allow-hosts")
        .ok()
        .stderr_contains("denied.test, which")
        .never_shows("\x1b");
    lab.host("palisade egress check model.test; test ! -e ~/.local/bin").ok();
    lab.host("palisade egress check denied.test").fails();
    lab.inside(r#"pi; grep '"/run/palisade/bin/palisade","guard","hook","--managed"' ~/.pi/agent/extensions/*"#).ok();
    let listed = lab.host("palisade harness list --sandbox $NAME | grep yes; palisade harness status pi");
    assert!(listed.ok().never_shows("\x1b").stdout.contains("installed  sandbox  /home/sandbox/.local/bin/pi"));

    lab.inside("palisade harness uninstall pi; ls ~/.local/bin | wc -l | grep -x 0").ok();
    lab.host("palisade harness status pi").fails();
    lab.host("palisade stop >&2; palisade tool list | grep -c '?$'").ok().stderr_contains("is stopped");
}
