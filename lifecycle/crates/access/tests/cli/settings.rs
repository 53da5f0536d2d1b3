//! `palisade config show` and `set`, and how a verb finds its sandbox.

use crate::support::fixture::Fixture;

#[test]
fn a_setting_is_changed_and_the_rest_of_the_file_stays() {
    let it = Fixture::new(None);
    it.host(r#"printf '# mine\n[access] # reach\negressAllow = ["a.test"] # why\nssh = false\n' > ~/.palisade/palisade.toml"#).ok();
    it.host("palisade config set access.egressAllow 'b.test, c.test'; palisade config set access.ssh ''; palisade config set git.userName '-a \"b\"'").ok();
    let text = "# mine\n[access] # reach\negressAllow = [\"b.test\", \"c.test\"] # why\n\n[git]\nuserName = '-a \"b\"'";
    it.host("cat ~/.palisade/palisade.toml").prints(text);
    it.host("palisade config set GH_TOKEN hunter2")
        .fails()
        .stderr_contains("palisade secret set GH_TOKEN")
        .never_shows("hunter2");
    it.host("palisade config set checkout /srv/code").fails().stderr_contains("--sandbox");
    it.host("cat ~/.palisade/palisade.toml").prints(text);

    it.host("echo 'access = { egressAllow = [\"d.test\"], egressDeny = [\"e.test\"] }' > palisade.toml; palisade config show --json")
        .stderr_contains("left out, since a project's file can only tighten: access.egressAllow")
        .prints(r#"{"version":1,"git":{"userName":"-a \"b\""},"access":{"egressAllow":["b.test","c.test"],"egressDeny":["e.test"]}}"#);
    it.host("rm palisade.toml; palisade config set access.egress open; palisade run true")
        .fails()
        .stderr_contains("cannot honour");
}

#[test]
fn a_verb_finds_its_sandbox_by_name_or_by_checkout() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir -p ~/bin ~/project/inner/deep ~/.palisade/sandboxes; printf '#!/bin/sh\n[ $1 != info ] || echo {}\n' > ~/bin/docker; chmod +x ~/bin/docker; cd ~/.palisade/sandboxes
           mkdir outer inner plain broken stray; echo 'checkout = "~/project"' > outer/palisade.toml; touch plain/palisade.toml
           echo 'checkout = "~/project/inner"' > inner/palisade.toml; echo nonsense > broken/palisade.toml"#,
    )
    .ok();
    let ps = |script| it.host(&format!("PATH=~/bin:$PATH; {script}"));
    ps("palisade ps").fails().stderr_contains("outer has never been started");
    ps("cd inner/deep; palisade ps").fails().stderr_contains("inner has never been started");
    ps("palisade ps plain").fails().stderr_contains("plain has never been started");
    ps("cd ~; palisade ps").fails().stderr_contains("name one of the sandboxes: broken, inner, outer, plain");
    ps("palisade ps stray").fails().stderr_contains("no sandbox named stray");
    ps("palisade sandbox list | cut -c-24")
        .ok()
        .stderr_contains("broken/palisade.toml:1")
        .prints("inner  docker  absent   \nouter  docker  absent   \nplain  docker  absent");
}
