//! `palisade build`, and the flags of `run` that need an image.

use std::fs;

use super::rename_project;
use crate::agents::launch::MADE_UP_KEY;
use crate::support::fixture::{ORDINARY_USER, serve};
use crate::support::lab::{Lab, on_each_engine, with_an_account};
use crate::support::model::Model;
use crate::support::terminal::Terminal;

/// Serves the files of `~/www` at an address of this machine that is not loopback, which clients keep from a proxy.
/// Returns the origin, and the command that lets a build reach it.
fn serve_to_builds(lab: &Lab) -> (String, String) {
    let address = lab.host("ip -4 -o address show docker0 | awk -F '[ /]+' '{print $4}'").ok().stdout.trim().to_owned();
    let files = lab.it.home.join("www");
    let port = serve(&address, move |path| fs::read(files.join(&path[1..])).ok());
    (
        format!("http://{address}:{port}"),
        format!("palisade egress allow --project {address}:{port} --address {address}"),
    )
}

/// Stand-ins for both default agents, and for apk, which prints what it is asked.
fn a_project_gets_its_image(engine: &'static str, then: impl Fn(&Lab) + Sync) {
    with_an_account(&format!("image-{engine}"), engine, |lab| {
        rename_project(lab);
        let (origin, allow) = serve_to_builds(lab);
        lab.host(&format!(
            r#"printf 'sandbox:\n  image: {{repository: %s}}\n  packages: ["g++", "a>=1"]\n' $NAME-apk > agentfile.yaml
               palisade trust --yes; mkdir sub ~/www; cd ~/www
               printf '#!/bin/sh\necho "${{0##*/}} [$*] in $PWD"\n' > goose; chmod +x goose; cp goose opencode
               for pair in goose:goose opencode:opencode-standalone; do
                   agent=${{pair%:*}}; tar czf $agent.tgz $agent
                   printf '%s\n' "[harness.${{pair#*:}}]" "binary = '$agent'" "guard = '$agent'" "[[harness.${{pair#*:}}.download]]" \
                       "url = '{origin}/$agent.tgz'" "sha256 = '$(sha256sum < $agent.tgz | cut -c-64)'" "format = 'tar.gz'" \
                       "programs.$agent = '$agent'"
               done > "$PALISADE_HOME/catalog.toml"
               echo 'image.pullPolicy = "never"' >> "$PALISADE_HOME/palisade.toml"
               mkdir -p ~/.local/share/opencode; echo '{{"a": {{"type": "oauth", "refresh": "login"}}}}' > ~/.local/share/opencode/auth.json
               cd ~/image; printf '#!/bin/sh\nprintf "<%%s>" "$@" > /asked\n' > bin/apk; chmod +x bin/apk
               mkdir -p etc/apk; printf '%s\n' http://mirror.test/main http://127.0.0.8/main > etc/apk/repositories
               echo 'ls /sys/class/net > /reached; for host in mirror.test other.test 127.0.0.8; do
                     curl -so /dev/null -w " %{{http_code}}" http://$host; done >> /reached' >> bin/apk
               tar c --owner=0 --group=0 . | $ENGINE import - $NAME-apk"#
        ))
        .ok();
        let run = |words: &str| lab.host(&format!("cd sub; palisade run --runtime $ENGINE {words}"));
        run("").fails().stderr_contains("the build may not reach");
        lab.host(&allow).ok();
        run("").ok().stderr_contains("building agent-").prints("opencode [] in /code/sub");
        run("-a goose -- --verbose").ok().never_shows("building").prints("goose [session --verbose] in /code/sub");
        let script = "cat /asked ~/.local/share/opencode/auth.json; test ! -e /dev/palisade-build
            grep -lr /run/palisade/bin/palisade ~/.config/opencode/plugins ~/.agents | wc -l
            ! rm ~/.config/opencode/plugins/palisade.js && ! rm ~/.agents/plugins/palisade/hooks/hooks.json";
        run(&format!("-e sh -- -ec '{script}'")).ok().prints("<add><--no-cache><g++><a>=1>{}2");

        // The base's mirror is allowed, though it does not exist.
        run("-e cat /reached").ok().prints("lo\n 502 403 403");

        let build = || lab.host("palisade trust --yes >&2; palisade build --runtime $ENGINE");
        let first = build().ok().never_shows("building").stdout.clone();
        let hash = first.trim().strip_prefix(&format!("agent-{}-a-b--c--d-", lab.name)).unwrap();
        assert!(hash.len() == 16 && hash.chars().all(|c| c.is_ascii_hexdigit()), "{first}");
        lab.host("echo '# a comment' >> agentfile.yaml").ok();
        assert_ne!(build().ok().never_shows("building").stdout, first);

        let mut terminal = Terminal::with(lab.command("setsid"));
        terminal.send("palisade run --runtime $ENGINE -c 0 -m 0 -e sh\n").see("/code $ ");
        terminal.send("stty size\n").see("24 80").see("/code $ ");
        // One process both reports and waits, as a shell can lose a Ctrl-C that comes between two commands.
        terminal.send("awk 'BEGIN { print 6 * 7; fflush(); getline }'\n").see("42").send("\x03").see("/code $ ");
        terminal.send("echo status $?; exit 5\n").see("status 130");
        terminal.see("host> ").send("echo status $?\n").see("status 5");
        then(lab);
    });
}

#[test]
#[ignore = "needs root, Docker and static busybox"]
fn on_docker_an_image_is_built_and_limited() {
    a_project_gets_its_image("docker", |lab| {
        let limits = "cd /sys/fs/cgroup; cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us 2>&- | cut -d' ' -f1";
        let limited = |flags: &str| lab.host(&format!("palisade run --runtime docker {flags} -- sh -c \"{limits}\""));
        limited("").ok().never_shows("ignores").prints("2147483648\n100000");
        let present = lab.host("docker info --format '{{.NCPU}}'").stdout.trim().parse::<u32>().unwrap();
        limited(&format!("-c {}", present + 1)).prints(&format!("2147483648\n{present}00000"));
        limited("-c 0.5 -m 64M").prints("67108864\n50000");

        lab.host("palisade run --runtime docker -m 16M awk 'BEGIN { s = 1; for (i = 0; i < 27; i++) s = s s }'")
            .fails()
            .stderr_contains("its 16M of memory");
        lab.host("echo >> ~/www/goose.tgz; palisade build --runtime docker --force").fails().stderr_contains("SHA-256");
    });
}

#[test]
#[ignore = "needs root, Podman and static busybox"]
fn rootless_podman_is_preferred_and_says_what_it_ignores() {
    a_project_gets_its_image("podman", |lab| {
        let done = lab.host("palisade run sh -c 'echo $PALISADE_SANDBOX'; palisade run missing || echo $?");
        done.prints("podman\n127").stderr_contains("the image has no missing");
        let is_version_1 = !std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        assert!(
            !is_version_1 || done.stderr.contains("ignores the limit on processes and cpus and memory"),
            "{done:#?}"
        );
    });
}

#[test]
#[ignore = "needs root, Docker, Podman, Compose and static busybox"]
fn a_trusted_dockerfile_is_built_behind_the_list_and_its_entry_point_runs_if_asked() {
    on_each_engine("dockerfile", |lab| {
        rename_project(lab);
        let (origin, allow) = serve_to_builds(lab);
        lab.host(&format!(
            r#"ln -s image/www ~/www; mkdir .devcontainer; git config filter.planted.smudge "touch $HOME/ran; cat"
               echo '* filter=planted' > .gitattributes; echo 'echo $(id -u) $PWD $1 >> ~/starts; echo serving' > start.sh
               git add .gitattributes start.sh; git commit -qm start; echo draft > notes; echo '#' >> start.sh
               (cd ~/image; mkdir -p etc/apk; echo http://mirror.test/main > etc/apk/repositories
                tar c --owner=0 --group=0 . | $ENGINE import - $NAME-apk)
               printf '%s\r\n' "ARG BASE=$NAME-apk" 'FROM $BASE' 'COPY . /app' 'WORKDIR /app' 'RUN curl -fsS {origin}/index.html > /fetched' \
                   'RUN grep -o "[a-z0-9]*:" /proc/net/dev > /reached; for to in mirror other; do curl -so /dev/null -w " %{{http_code}}" $to.test; done >> /reached' \
                   'ENTRYPOINT ["sh", "start.sh"]' 'CMD ["a;b"]' > .devcontainer/Dockerfile
               printf 'runtime = "%s"\nimage.dockerfile = ".devcontainer/Dockerfile"\n' $ENGINE > palisade.toml"#
        ))
        .ok();
        lab.host("palisade build").fails().stderr_contains("palisade trust");
        lab.host("palisade trust --yes").ok().stdout_contains("pinned with it: .devcontainer/Dockerfile");
        lab.host("palisade build").fails().stderr_contains("the build may not reach");
        lab.host(&format!(
            "{allow} >&2; palisade run sh -c 'cat /fetched /reached; echo; ls -A /app; wc -l < /app/start.sh'"
        ))
        .ok()
        .prints("hello\nlo:\n 502 403\n.gitattributes\n.gitignore\nREADME\nstart.sh\n1");
        lab.host("test ! -e ~/ran; $ENGINE inspect -f '{{.Config.Env}}' $(palisade build)").ok().never_shows("PROXY");

        let twin = r#"mkdir ~/twin; cp -a "$PWD" ~/twin; cd ~/twin/*; palisade trust --yes; palisade build || true"#;
        lab.host(twin).ok().stderr_contains("from image.dockerfile");

        lab.install("--checkout .").ok().stderr_contains("entry point is not run");
        lab.inside("test ! -e ~/starts").ok();
        lab.install("--entrypoint").ok();
        let starts = |count| format!("until [ $(cat ~/starts | wc -l) -ge {count} ]; do sleep 0.1; done; cat ~/starts");
        let line = format!("{ORDINARY_USER} /app a;b");
        lab.inside(&starts(1)).ok().prints(&line);
        lab.host("palisade start; palisade logs")
            .ok()
            .stdout_contains("serving")
            .stdout_contains("ended with status 0");
        lab.host("palisade restart --yes").ok();
        lab.inside(&starts(2)).ok().prints(&format!("{line}\n{line}"));

        // An edit, as an agent could make, needs new trust, and the operator's own settings are no way round that.
        lab.host("echo 'RUN true' >> .devcontainer/Dockerfile; palisade build")
            .fails()
            .stderr_contains("palisade trust");
        lab.host(
            r#"rm palisade.toml; palisade config set image.dockerfile "$PWD/.devcontainer/Dockerfile"; palisade build"#,
        )
        .fails()
        .stderr_contains("is not trusted");
    });
}

/// For a lab that has Debian as `$NAME-base`, and a repository with the package `sample` in `~/image/www`.
pub(crate) fn apt_installs_a_package(lab: &Lab) {
    let (origin, allow) = serve_to_builds(lab);
    lab.host(&format!(
        r#"ln -s image/www ~/www; mkdir ~/$NAME; cd ~/$NAME
           printf 'FROM %s\nRUN echo "deb [trusted=yes] {origin} ./" > /etc/apt/sources.list\n' $NAME-base | $ENGINE build -qt $NAME-apt - >&2
           printf 'image = {{ base = "%s", packages = ["sample"], agents = [] }}\n' $NAME-apt > palisade.toml
           {allow} >&2
           palisade trust --yes >&2; palisade run --runtime $ENGINE sh -c 'sample && dpkg-query -W sample | xargs'"#
    ))
    .ok()
    .prints("sample 1");
}

/// In the project of [`apt_installs_a_package`], with a scripted model on the host's loopback.
pub(crate) fn claude_code_is_guarded(lab: &Lab) {
    let model = Model::start(&["echo hello > greeting", "cat ~/.ssh/id_rsa"]);
    let claude = std::env::var("PALISADE_TEST_CLAUDE").unwrap();
    lab.host(&format!(
        "cd ~/$NAME; cp ~/project/.env .; export ANTHROPIC_API_KEY={MADE_UP_KEY} ANTHROPIC_BASE_URL=http://127.0.0.1:{}
         palisade run --runtime $ENGINE --expose {claude} -- {claude} -p go >&2; cat greeting",
        model.port
    ))
    .ok()
    .prints("hello");
    assert_eq!(Vec::from_iter(model.results().iter().map(|told| told.contains("Palisade"))), [false, true]);
}
