//! Follows each guide in a terminal, and checks the effect of every command in its `sh` blocks.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{CALL, blocks, captures, top};
use crate::agents::launch::isolated;
use crate::support::fixture::{Fixture, ORDINARY_USER, finish};
use crate::support::lab::with_an_account;
use crate::support::origin::{Origin, TOKEN};
use crate::support::terminal::Terminal;

/// These need the tool that they move from. `commands` runs what it can of them.
const MIGRATIONS: [&str; 2] = ["moving-agro.md", "moving-cc-safety-net.md"];

/// Defines `soon`, which repeats a command until it succeeds.
const SOON: &str = r#"soon() { for _ in $(seq 900); do "$@" && return; sleep 0.1; done; false; }"#;

/// Ends the sandboxes and the database of the scratch home.
const CLEAN_UP: &str = "set +e; palisade stop --all; kill -QUIT $(head -1 ~/data/postmaster.pid)";

struct Guide {
    page: &'static str,
    /// A script that makes what the guide takes for granted.
    before: &'static str,
    /// The script that stands in for `claude`.
    agent: &'static str,
    /// One for each command, in order.
    steps: &'static [Step],
}

#[derive(Clone, Copy)]
struct Step {
    /// How the guide's command starts.
    start: &'static str,
    /// What it asks, and what is typed in reply.
    answer: Option<(&'static str, &'static str)>,
    succeeds: bool,
    /// A part of its output.
    output: &'static str,
    /// A script that has to succeed on the host afterwards.
    check: &'static str,
}

const fn step(start: &'static str) -> Step {
    Step { start, answer: None, succeeds: true, output: "", check: "" }
}

impl Step {
    const fn answers(self, question: &'static str, reply: &'static str) -> Self {
        Self { answer: Some((question, reply)), ..self }
    }

    const fn fails(self) -> Self {
        Self { succeeds: false, ..self }
    }

    const fn shows(self, output: &'static str) -> Self {
        Self { output, ..self }
    }

    const fn then(self, check: &'static str) -> Self {
        Self { check, ..self }
    }
}

const GUIDES: &[Guide] = &[
    Guide {
        page: "web-app.md",
        before: r#"PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
            initdb --no-sync --auth-local trust --auth-host scram-sha-256 ~/data
            pg_ctl -D ~/data -l ~/data/log -o "-F -k $HOME/data" start
            psql -qh ~/data postgres -c "create user shop password 'dev-password'" -c 'create database shop owner shop'
            psql -qh ~/data -U shop -c 'create table orders as select generate_series(1, 1234)'
            echo DATABASE_URL=postgres://shop:dev-password@localhost/shop > .env
            echo '{"scripts": {"start": "node server.js"}}' > package.json
            echo 'const ask = [process.env.DATABASE_URL, "-Atc", "select count(*) from orders"];
                  const count = () => require("child_process").execFileSync("psql", ask);
                  require("http").createServer((_, page) => page.end("orders: " + count())).listen(3000)' > server.js"#,
        agent: r#"psql "$DATABASE_URL" -c 'delete from orders'"#,
        steps: &[
            step("palisade config set --project access.hostPorts").then(
                "palisade run -- sh -c '. ./.env; psql $DATABASE_URL' 2>&1 | grep 'password authentication failed'",
            ),
            // The query below works only with this value.
            step("export DATABASE_URL"),
            step("palisade config set --project access.env").then("palisade config show | grep DATABASE_URL"),
            step("palisade run -- psql").shows("1234"),
            step("palisade run --detach").then("soon curl -f http://127.0.0.1:3000"),
            step("curl").shows("orders: 1234"),
            step("palisade port publish").then("curl http://127.0.0.1:8080 | grep 'orders: 1234'"),
            step("palisade stop").then("! curl http://127.0.0.1:3000"),
            step("palisade run --publish").shows("DELETE 1234"),
        ],
    },
    Guide {
        page: "pull-request.md",
        before: "sed -i /egressDefaults/d ~/.palisade/palisade.toml; git remote add origin git@github.com:me/shop.git
            git clone -q --bare . ~/../origin/repositories/me/shop.git
            git -C ~/../origin/repositories/me/shop.git branch -m trunk",
        agent: "case $2 in
                Fix*) git switch -qc cart; echo tax > README; git commit -qam Fix
                      git push -q origin cart || echo refused;;
                *) git commit -qm Reviewed --allow-empty; git push -q; git push -q origin cart:trunk || echo refused;;
            esac",
        steps: &[
            step("git remote").shows("me/shop.git (push)"),
            step("palisade run -- claude")
                .shows("refused")
                .then("! git -C ~/../origin/repositories/me/shop.git rev-parse cart"),
            step("palisade diff").shows("+tax"),
            step("palisade run --credential github -- git push")
                .then("git -C ~/../origin/repositories/me/shop.git show cart:README | grep tax"),
            step("palisade run --credential github -- gh pr create")
                .then("grep 'createPullRequest repository:me/shop' ~/../origin/log"),
            step("palisade config set").then("palisade config show | grep 'credentials.*github'"),
            step("palisade run -- claude").shows("is the default").then(
                "cd ~/../origin/repositories/me/shop.git; git log cart | grep Reviewed
                 git show trunk:README | grep one",
            ),
        ],
    },
    Guide {
        page: "several-agents.md",
        before: "",
        agent: r#"task=$(git branch --show-current); echo "$2" > ${task#task/}.txt; echo wrote $task
            [ $task = task/login ] || exec sleep 300"#,
        steps: &[
            step("palisade run --task login").then("git rev-parse task/login"),
            step("palisade run --task search").then(r#"soon sh -c "palisade diff search | grep search.txt""#),
            step("palisade watch").answers("search", "q").then("palisade ps | grep search"),
            step("palisade logs").shows("wrote task/login"),
            step("palisade task list").shows("running"),
            step("palisade diff").shows("+Add a login page").then("test ! -e login.txt"),
            step("palisade task accept").answers("[y/N]", "y\n").then("git show main:login.txt; test ! -e search.txt"),
            step("palisade stop").then("palisade task list | grep 'search *stopped'"),
            step("palisade task drop").answers("[y/N]", "y\n").then("! git rev-parse task/search"),
            step("palisade task restore").then("palisade diff search | grep '+Add search'"),
        ],
    },
    Guide {
        page: "team-sandboxes.md",
        before: "cp ~/../bin/claude ~/image/bin; tar c -C ~/image --owner=0 --group=0 . | docker import - $NAME:team",
        agent: "echo fixed > README; echo plan > ~/notes",
        steps: &[
            step("palisade vendor").then("palisade guard check 'npm publish' | grep denied"),
            step("palisade sandbox install")
                .then("palisade egress check pastebin.com --sandbox $NAME | grep -F .pastebin.com"),
            step("palisade verify").shows("a new git hook does not reach the host"),
            step("palisade shell").then("soon palisade shell $NAME -- grep plan ../notes"),
            step("palisade sandbox list").shows("ready"),
            step("palisade diff").shows("+fixed"),
            step("palisade sandbox backup").then("tar tf ../api-home.tar | grep notes"),
            step("palisade destroy")
                .answers("name to go on", " api\n")
                .then("grep fixed README; ! docker container inspect $NAME"),
        ],
    },
    Guide {
        page: "ci.md",
        before: "echo 'grep fixed README' > run-tests.sh; git add .; git commit -qm tests
            git update-ref refs/remotes/origin/main HEAD; git clone -q . ~/elsewhere",
        agent: "echo fixed > README; git commit -qam Fix; echo true > .git/hooks/pre-push",
        steps: &[
            step("palisade verify").shows("a new git hook does not reach the host"),
            step("palisade run --name").then("git log -1 | grep Fix"),
            step("palisade guard scan").shows("no credential found"),
            step("palisade diff").then("cd ~/elsewhere; git apply ../fix.patch; grep fixed README"),
            step("palisade runs show").then("grep README ../report.html"),
            step("palisade held list").shows(".git/hooks/pre-push").then("test ! -e .git/hooks/pre-push"),
            step("palisade run -- sh").shows("fixed"),
        ],
    },
    Guide {
        page: "replacing-squid.md",
        before: "echo .other.test > egress-allow.txt",
        agent: "",
        steps: &[
            step("palisade proxy serve --allow-file").then("! palisade proxy health"),
            step("palisade proxy serve --listen").then(
                "soon palisade proxy health
                 curl -sS -x 127.0.0.1:3128 https://service.test 2>&1 | grep 403",
            ),
            step("echo").then("grep -x service.test egress-allow.txt"),
            step("palisade proxy reload").then("curl -f -x 127.0.0.1:3128 https://service.test/start"),
            step("curl").shows("Welcome").then("soon grep 'TCP_TUNNEL/200 .* CONNECT service.test:443' access.log"),
            step("palisade proxy image").then("docker rmi palisade-squid"),
        ],
    },
    Guide {
        page: "blocked.md",
        before: "mkdir ~/datasets; touch ~/datasets/orders.csv; palisade run -- git config core.hooksPath .husky/_
            call 'git push -f origin fix'",
        agent: "",
        steps: &[
            step("palisade run -- curl").fails().shows("response 403"),
            step("palisade egress suggest").shows("1  service.test"),
            step("palisade egress allow").shows("may reach service.test until"),
            step("palisade run -- curl").shows("Welcome"),
            step("palisade guard log").shows("git push -f origin fix"),
            step("palisade guard explain").shows("[git-force-push]"),
            step("palisade guard allow")
                .then(r#"[ -z "$(call 'git push -f origin fix')" ]; call 'git push -f origin fix' | grep denied"#),
            step("palisade run --expose").shows("orders.csv").then("! palisade run -- ls ~/datasets/orders.csv"),
            step("palisade held show").shows(".husky/_").then("! git config core.hooksPath"),
            step("palisade held accept").answers("[y/N]", "y\n").then("git config core.hooksPath"),
        ],
    },
];

pub(super) fn is_followed(page: &str) -> bool {
    GUIDES.iter().any(|guide| guide.page == page)
}

fn guide(page: &str) -> &'static Guide {
    GUIDES.iter().find(|guide| guide.page == page).unwrap()
}

struct RunOnDrop(Command);

impl Drop for RunOnDrop {
    fn drop(&mut self) {
        let _ = self.0.output();
    }
}

impl Guide {
    fn text(&self) -> String {
        fs::read_to_string(top().join("docs/guides").join(self.page)).unwrap()
    }

    /// Fails unless each of the page's commands has its step.
    fn commands(&self) -> Vec<String> {
        let script = blocks("sh", &self.text()).concat().replace("\\\n", "");
        let commands = Vec::from_iter(script.lines().map(String::from));
        assert_eq!(commands.len(), self.steps.len(), "{}: give each command a step: {commands:#?}", self.page);
        for (command, step) in commands.iter().zip(self.steps) {
            assert!(command.starts_with(step.start), "{}: {command:?} is not {:?}", self.page, step.start);
        }
        commands
    }

    /// `program` gives a command with the user's environment, and `shell` is for [`Terminal::with`]. `names`
    /// replaces the guide's example hosts and names with the test's own.
    fn follow(&self, it: &Fixture, program: impl Fn(&str) -> Command, shell: Command, names: &[(&str, &str)]) {
        let script = |text: &str| {
            let mut command = program("sh");
            command.arg("-ec").arg(format!("{CALL}\n{SOON}\n{text}"));
            command
        };
        let _clean_up = RunOnDrop(script(CLEAN_UP));
        let programs = it.top().join("bin");
        fs::set_permissions(&programs, PermissionsExt::from_mode(0o777)).unwrap();
        let _ = fs::remove_file(programs.join("claude"));
        it.stand_in("claude", self.agent);

        let prepared = finish(&mut script(self.before));
        let denial = captures(r"guard (allow [0-9a-f]{8})", &prepared.ok().stdout).pop().unwrap_or_default();
        let adapt = |text: &str| {
            names.iter().fold(text.replace("allow ID", denial), |text, &(example, own)| text.replace(example, own))
        };
        let mut terminal = Terminal::with(shell);
        terminal.send("PS1='[status $?] '\n").see("[status 0] ");
        for (command, step) in self.commands().iter().zip(self.steps) {
            println!("{}: {command}", self.page);
            // The terminal's echo of the command is not output.
            terminal.send(&format!("{}\n", adapt(command))).see("\n");
            let mut output = String::new();
            if let Some((question, reply)) = step.answer {
                output = terminal.read_to(question);
                terminal.send(&adapt(reply));
            }
            output.push_str(&terminal.read_to("[status "));
            assert_eq!(terminal.read_to("] ") == "0", step.succeeds, "{command}: {output}");
            assert!(output.contains(step.output), "{command}: no {:?} in {output}", step.output);
            finish(&mut script(&adapt(step.check))).ok();
        }
    }
}

/// Serves `https://service.test/start`, with a certificate that the isolated system trusts.
fn start_site(it: &Fixture) -> Origin {
    let origin = Origin::start(it);
    origin.host(
        "touch public; mkdir -p files/service.test; echo Welcome > files/service.test/start
         cat root.pem >> /etc/ssl/certs/ca-certificates.crt",
    );
    origin
}

#[test]
fn every_command_of_every_guide_is_run_by_a_test() {
    for entry in fs::read_dir(top().join("docs/guides")).unwrap() {
        let page = entry.unwrap().file_name().into_string().unwrap();
        if MIGRATIONS.contains(&page.as_str()) {
            continue;
        }
        let has_test = include_str!("guides.rs").contains(&format!("guide({page:?})"));
        assert!(is_followed(&page) && has_test, "no test follows {page}");
        assert!(!guide(&page).commands().is_empty(), "{page} has no commands");
        let text = guide(&page).text();
        let languages = captures(r"(?s)```(\w*)\n.*?```", &text);
        assert!(languages.iter().all(|it| ["sh", "toml"].contains(it)), "{page}: only `sh` blocks are run");
    }
}

#[test]
fn several_agents() {
    let it = Fixture::new(None);
    guide("several-agents.md").follow(&it, |name| it.command(name), it.command("setsid"), &[]);
}

#[test]
fn an_agent_in_ci() {
    let it = Fixture::new(None);
    guide("ci.md").follow(&it, |name| it.command(name), it.command("setsid"), &[]);
}

#[test]
#[ignore = "needs root, Node and PostgreSQL"]
fn a_web_app_with_a_database() {
    isolated(Some(ORDINARY_USER), |it| {
        guide("web-app.md").follow(it, |name| it.command(name), it.command("setsid"), &[]);
    });
}

#[test]
#[ignore = "needs root, node, git and gh"]
fn pushing_and_opening_a_pull_request() {
    isolated(None, |it| {
        let github = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/access/tests/cli/credentials/github.mjs");
        let _origin = Origin::start_script(it, github);
        // The default list is on, and is to name no registry.
        it.stand_in("npm", "exit 1");
        let mut shell = it.command("setsid");
        shell.env("GH_TOKEN", TOKEN);
        guide("pull-request.md").follow(it, |name| it.command(name), shell, &[]);
    });
}

#[test]
#[ignore = "needs root, node and curl"]
fn when_something_is_blocked() {
    isolated(None, |it| {
        let _origin = start_site(it);
        let names = [("docs.example.com", "service.test")];
        guide("blocked.md").follow(it, |name| it.command(name), it.command("setsid"), &names);
    });
}

#[test]
#[ignore = "needs root, node, curl and Docker"]
fn replacing_squid() {
    isolated(None, |it| {
        let _origin = start_site(it);
        let image = format!("test-guide-squid-{}", std::process::id());
        let names =
            [("wiki.example.com", "service.test"), ("10.0.0.5", "127.0.0.1"), ("palisade-squid", image.as_str())];
        // In a PID namespace, the proxy in the background ends with the terminal.
        let mut shell = it.command("unshare");
        shell.args(["-pf", "--kill-child", "setsid"]);
        guide("replacing-squid.md").follow(it, |name| it.command(name), shell, &names);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_teams_long_lived_sandboxes() {
    with_an_account("guide", "docker", |lab| {
        let team = guide("team-sandboxes.md");
        fs::write(lab.it.project.join("palisade.toml"), blocks("toml", &team.text()).concat()).unwrap();
        let (name, image) = (format!(" {}", lab.name), format!("{}:team", lab.name));
        let names = [(" api", name.as_str()), ("acme/dev", image.as_str())];
        team.follow(&lab.it, |name| lab.command(name), lab.command("setsid"), &names);
    });
}
