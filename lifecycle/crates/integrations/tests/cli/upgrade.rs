//! `self-upgrade`, `install.sh` and the release script. A newer release is a shell script, which keeps archives small.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::support::fixture::{Fixture, ORDINARY_USER, finish, serve};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../release");

/// Serves `~/www`. While `~/stall` exists, an archive is asked for and never sent.
fn release_server(it: &Fixture) -> String {
    let home = it.home.clone();
    let port = serve("127.0.0.1", move |path| {
        if path.ends_with(".tar.gz") && home.join("stall").exists() {
            fs::write(home.join("asked"), "").unwrap();
            while home.join("stall").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        fs::read(home.join("www").join(&path[1..])).ok()
    });
    format!("http://127.0.0.1:{port}")
}

/// Its program runs `first` unless it is being packed. The publisher's keys are `~/key` and `~/key.pub`.
fn publish(it: &Fixture, address: &str, version: &str, first: &str) {
    it.host("[ -e ~/key ] || minisign -GW -s ~/key -p ~/key.pub").ok();
    it.stand_in("next", &format!("[ -n \"$PACKING\" ] || {{ {first}; }}\necho palisade {version}"));
    it.host(&format!(
        "rm -rf ~/www; PACKING=1 {SCRIPTS}/build.sh --url {address} --key ~/key --binary ~/../bin/next ~/www"
    ))
    .ok();
}

#[track_caller]
fn has(it: &Fixture, version: &str) {
    it.host("PACKING=1 palisade --version").ok().prints(&format!("palisade {version}"));
}

#[test]
#[ignore = "needs minisign"]
fn a_file_is_replaced_only_by_a_newer_one_that_works() {
    let it = Fixture::new(None);
    let address = release_server(&it);
    it.host("palisade update").fails().stderr_contains("set PALISADE_RELEASE_URL");
    it.host("PALISADE_RELEASE_URL=http://release.invalid palisade update").fails().stderr_contains("needs https");
    it.host(&format!("echo {address}/ > ~/.palisade/release-url; palisade update"))
        .fails()
        .stderr_contains("set PALISADE_RELEASE_KEY");
    it.host("PALISADE_RELEASE_KEY=none palisade update").fails().stderr_contains("holds no minisign public key");
    // The key's whole file will do, as an editor on Windows saves it.
    it.host(r"minisign -GW -s ~/key -p ~/key.pub; sed 's/$/\r/' ~/key.pub > ~/.palisade/release-key; palisade update")
        .fails()
        .stderr_contains("answered 404");
    let in_place = r#"case $0 in */bin/palisade) exit 3; esac"#;
    for (version, first, damage, said) in [
        ("0.0.1", ":", ":", "older than"),
        ("9.0.0", ":", "echo x | tee -a ~/www/*.gz", "SHA-256"),
        ("9.0.0", ":", "sed -i s/-linux/-other/ ~/www/SHA256SUMS", "lists no archive"),
        ("9.0.0", "exit 3", ":", "does not work here"),
        ("9.0.0", "echo palisade 8.0.0; exit", ":", "reports 8.0.0"),
        ("9.0.0", in_place, ":", "is back in place"),
    ] {
        publish(&it, &address, version, first);
        it.host(&format!("{damage}; palisade self-upgrade")).fails().stderr_contains(said);
        has(&it, VERSION);
        it.host("ls -A ~/../bin | xargs").prints("next palisade");
    }
    publish(&it, &address, VERSION, "exit 3");
    it.host("palisade self-upgrade").ok().stdout_contains("up to date");
    publish(&it, &address, "9.0.0", ":");
    it.host("palisade self-upgrade --dry-run")
        .ok()
        .stdout_contains("would be upgraded to 9.0.0")
        .stdout_contains(&address);
    has(&it, VERSION);

    // Killed during the download, during the trial, and after the rename.
    it.host(
        "touch ~/stall; palisade self-upgrade & until [ -e ~/asked ]; do kill -0 $!; sleep 0.02; done
         palisade self-upgrade 2>&1 | grep 'another upgrade'; kill -9 $!; rm ~/stall",
    )
    .ok();
    has(&it, VERSION);
    publish(&it, &address, "9.0.0", "kill -9 $PPID");
    it.host("palisade self-upgrade").fails();
    has(&it, VERSION);
    publish(&it, &address, "9.0.0", "case $0 in */bin/palisade) kill -9 $PPID; esac");
    it.host("palisade self-upgrade").fails();
    has(&it, "9.0.0");
    it.host("cd ~/../bin; ln -f palisade.prev palisade").ok();

    publish(&it, &address, "9.0.0", ":");
    it.host("palisade self-upgrade").ok().stdout_contains("it is now 9.0.0");
    has(&it, "9.0.0");
    it.host("ls -A ~/../bin | xargs; git status --short").prints("next palisade");
}

#[test]
#[ignore = "needs minisign"]
fn only_what_the_publisher_signed_under_that_name_is_taken() {
    let it = Fixture::new(None);
    let address = release_server(&it);
    let sign_as = |name: &str| {
        format!("mv $archive {name}; minisign -Ss ~/key -m {name} -x $archive.minisig; mv {name} $archive")
    };
    for (damage, said) in [
        ("rm *.minisig".into(), "404"),
        ("echo '<html>' > $archive.minisig".into(), "sign"),
        ("minisign -GWf -s ~/other -p ~/other.pub; minisign -Ss ~/other -m $archive".into(), "did not sign it"),
        ("echo x >> $archive; sha256sum $archive > SHA256SUMS".into(), "did not sign it"),
        (sign_as("${archive/9.0.0/8.0.0}"), "signed it as palisade-8.0.0"),
        (sign_as("${archive/linux/macos}"), "signed it as palisade-9.0.0"),
        (format!("{}; sed -i s/8.0.0/9.0.0/ *.minisig", sign_as("${archive/9.0.0/8.0.0}")), "did not sign it"),
    ] {
        publish(&it, &address, "9.0.0", "touch ~/ran");
        it.stand_in("damage", "exec bash -ec 'cd ~/www; archive=$(echo *.gz); eval \"$1\"' - \"$1\"");
        finish(it.command(it.top().join("bin/damage")).arg(damage)).ok();
        let publisher = format!("export PALISADE_RELEASE_URL={address} PALISADE_RELEASE_KEY=$(tail -n 1 ~/key.pub)");
        it.host(&format!("{publisher}; palisade self-upgrade")).fails().stderr_contains(said);
        it.host("sh ~/www/install.sh").fails().stderr_contains(said);
        it.host("[ ! -e ~/ran ] && [ ! -e ~/.local/bin/palisade ]").ok();
        has(&it, VERSION);
    }
}

#[test]
#[ignore = "needs minisign"]
fn the_installer_checks_no_signature_without_minisign_and_says_so() {
    let it = Fixture::new(None);
    publish(&it, &release_server(&it), "9.0.0", ":");
    let without =
        "mkdir -p ~/few; cp -sn /usr/bin/* ~/few || :; rm -f ~/few/minisign; key=$(tail -n 1 ~/key.pub); PATH=~/few";
    it.host(&format!("{without}; PALISADE_RELEASE_KEY=$key sh ~/www/install.sh"))
        .fails()
        .stderr_contains("install minisign");
    it.host(&format!("{without}; sh ~/www/install.sh")).ok().stderr_contains("signature was not checked");
}

#[test]
#[ignore = "needs minisign"]
fn the_publishers_settings_reach_binstall_and_the_installer() {
    let it = Fixture::new(None);
    let address = release_server(&it);
    it.stand_in("next", "echo palisade 9.0.0");
    it.host(&format!(
        "mkdir -p ~/source/lifecycle; cd {SCRIPTS}/..; cp -r release LICENSE-* ~/source; cp lifecycle/Cargo.toml ~/source/lifecycle
         cd ~; minisign -GW -s key -p key.pub; minisign -GW -s other -p other.pub
         source/release/configure.sh https://earlier.invalid other.pub; source/release/configure.sh {address}/ key.pub"
    ))
    .ok();
    let build = |key| it.host(&format!("~/source/release/build.sh --key ~/{key} --binary ~/../bin/next ~/www"));
    build("other").fails().stderr_contains("is not the key");
    build("key").ok();
    it.host("sh ~/www/install.sh").ok().stdout_contains("9.0.0 is at");

    // What binstall does with these, by its documentation.
    let manifest: toml::Table =
        fs::read_to_string(it.home.join("source/lifecycle/Cargo.toml")).unwrap().parse().unwrap();
    let binstall = &manifest["package"]["metadata"]["binstall"];
    let text = |value: &toml::Value| value.as_str().unwrap().to_owned();
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let url = text(&binstall["overrides"][&target]["pkg-url"]).replace("{ version }", "9.0.0");
    let signature = text(&binstall["signing"]["file"]).replace("{ url }", &url);
    let (key, member) =
        (text(&binstall["signing"]["pubkey"]), text(&binstall["bin-dir"]).replace("{ bin }", "palisade"));
    it.host(&format!(
        "cd ~; curl -fsS {url} -o got {signature} -o got.minisig; minisign -VHqP {key} -m got; tar -xzf got {member}; ./{member}"
    ))
    .prints("palisade 9.0.0");
}

#[test]
fn an_install_that_is_not_ours_to_replace_is_refused() {
    let user = nix::unistd::geteuid().is_root().then_some(ORDINARY_USER);
    let it = Fixture::new(user);
    crate::support::fixture::copy_program(&it.binary);
    [&it.binary, &it.top().join("bin")].into_iter().for_each(|own| std::os::unix::fs::chown(own, user, user).unwrap());
    let from = |folder: &str| format!("mkdir -p {folder}; ln ~/../bin/palisade {folder}; {folder}/palisade update");
    for (script, said) in [
        ("palisade update --from-remote".into(), "`palisade vendor`"),
        ("palisade update --ref v1".into(), "`palisade vendor`"),
        ("palisade update --force --from x".into(), "`palisade vendor`"),
        ("PALISADE_SANDBOX=docker palisade update".into(), "palisade sandbox upgrade"),
        (from("~/.palisade/bin"), "a copy for hooks"),
        (format!("mkdir -p ~/target/debug/.fingerprint; {}", from("~/target/debug")), "source checkout"),
        (from("~/other"), "your PATH leads to"),
        ("chmod 555 ~/../bin; trap 'chmod 755 ~/../bin' EXIT; palisade update".into(), "cannot write to"),
        ("exec 3< ~/other/palisade; rm ~/other/palisade; /proc/self/fd/3 update".into(), "cannot find this program"),
    ] {
        it.host(&script).fails().stderr_contains(said);
    }
}

#[test]
fn doctor_names_a_sandbox_with_an_older_program() {
    let it = Fixture::new(None);
    it.stand_in("older", "echo palisade 0.0.1");
    let done = it.host(
        "cd ~/.palisade; for pair in old:older new:palisade; do entry=sandboxes/${pair%:*}
           mkdir -p $entry/generated/bin; touch $entry/palisade.toml; ln ~/../bin/${pair#*:} $entry/generated/bin/palisade
         done; cd ~/project; PATH=~/../bin palisade doctor",
    );
    done.stdout_contains("sandbox old: its guard and proxy are 0.0.1")
        .stdout_contains("sandbox upgrade old")
        .never_shows("sandbox new");
}

#[test]
fn what_cargo_installed_is_upgraded_by_cargo() {
    let it = Fixture::new(None);
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let run = |script: &str| {
        let start = format!(
            r#"export PATH=~/.cargo/bin:{toolchain}:$PATH; cd ~
               commit() {{ (cd ~/source; echo 'fn main() {{ println!("palisade '$1'") }}' > src/main.rs; git add .; git commit -qm $1); }}"#
        );
        finish(it.command("bash").args(["-ec", &format!("{start}\n{script}")]))
    };
    // Cargo's own record, around the real program.
    run(r#"mkdir -p source/src; cd source; git init -qb main; printf '[package]\nname="palisade"\nversion="0.0.1"\nedition="2021"\n' > Cargo.toml
           touch src/main.rs; cargo generate-lockfile -q; commit 0.0.1
           cargo install -q --debug --git file://$HOME/source; ln -f ~/../bin/palisade ~/.cargo/bin/"#)
    .ok();
    run("palisade update").ok().stdout_contains("built by cargo from file://").stdout_contains("up to date");
    run("commit 0.0.2; palisade update --dry-run").ok().stdout_contains("would be upgraded to commit");
    run("palisade update").fails().stderr_contains("0.0.2 is older");
    run("cp .cargo/.crates.toml record; sed -i 's/#/?tag=v1#/' .cargo/.crates.toml; palisade update")
        .fails()
        .stderr_contains("--tag NEW");
    run("mv record .cargo/.crates.toml; commit 9.0.0; palisade update").ok().stdout_contains("it is now 9.0.0");
    run("grep -q $(git -C source rev-parse HEAD) .cargo/.crates.toml; ls -A .cargo/bin; palisade")
        .prints("palisade\npalisade 9.0.0");
}

#[test]
#[ignore = "needs minisign"]
fn the_installer_leaves_a_program_that_new_shells_find() {
    let it = Fixture::new(None);
    let address = release_server(&it);
    let install = format!("PATH=/usr/bin:/bin; curl -fsS {address}/install.sh | sh");
    it.host(&format!("sh {SCRIPTS}/install.sh")).fails().stderr_contains("set PALISADE_RELEASE_URL");
    for other in ["http://release.invalid", "http://127.0.0.1.release.invalid", "http://localhost:1.invalid"] {
        it.host(&format!("PALISADE_RELEASE_URL={other} sh {SCRIPTS}/install.sh"))
            .fails()
            .stderr_contains("needs https");
    }
    publish(&it, &address, "9.0.0", "exit 3");
    it.host(&install).fails().stderr_contains("does not report 9.0.0");
    it.host(&format!("echo x | tee -a ~/www/*.gz; {install}")).fails().stderr_contains("SHA-256");
    it.host("ls -A ~/.local/bin").prints("");

    publish(&it, &address, "9.10.0", ":");
    let older = |version| format!("sed -n 1s/9.10.0/{version}/p SHA256SUMS >> SHA256SUMS");
    it.host(&format!("cd ~/www; {}; {}; sed -i 's/$/\\r/' SHA256SUMS", older("9.9.0"), older("9.10.0-rc.1"))).ok();
    it.host(&format!("{install}; {install}")).ok().stdout_contains("palisade 9.10.0 is at");
    it.host("PATH=/usr/bin:/bin; bash -lc palisade; bash -ic palisade").prints("palisade 9.10.0\npalisade 9.10.0");
    it.host("tail -n 1 ~/key.pub | cmp - ~/.palisade/release-key").ok();
    it.host("grep -c local/bin ~/.bashrc; cat ~/.palisade/release-url").prints(&format!("1\n{address}"));
}
