//! `gateway`, in a tmux server of its own, with stand-ins for the agents and for npm.

use crate::support::fixture::{Done, Fixture, SECRET};
use crate::support::lab::Lab;

/// It acts on what is typed into its terminal, and like Pi it outlives a stale context.
const PI: &str = r#"[ ! -e ~/broken ] || { echo "invalid_auth for $PI_SLACK_BOT_TOKEN"; exit 1; }
echo "$PI_SLACK_APP_TOKEN $PI_SLACK_BOT_TOKEN $*" >> ~/launches; echo $$ > ~/pid
trap '' HUP; (trap '' TERM; exec sleep 300) & echo $! > ~/helper
while read -r line; do case $line in
  crash) exit 1 ;; quit) exit 0 ;; idle) echo 'Error: This extension ctx is stale' ;;
  flood) head -c 6000000 /dev/zero; touch ~/flooded ;; *) echo "$line" >> ~/typed ;;
esac; done; sleep 300"#;

const NPM: &str = r#"[ ! -e ~/offline ] || { echo 'npm error code ENOTFOUND' >&2; exit 1; }
echo "$6$PI_SLACK_APP_TOKEN" >> ~/installs; mkdir -p "$5/node_modules/pi-messenger-bridge/dist"; cd "$5"/node_modules/*/dist; touch index.js"#;

struct Tmux(Fixture);

impl Tmux {
    /// The script can wait for a condition with `soon`, and type into Pi with `say`.
    fn run(&self, script: &str) -> Done {
        self.0.host(&format!(
            r#"export TMUX_TMPDIR=$HOME GATEWAY_STATE_DIR="$HOME/st#ate %s 'x'"; S=$GATEWAY_STATE_DIR
               soon() {{ for _ in $(seq 300); do if eval "$1" > /dev/null 2>&1; then return; fi; sleep 0.1; done; echo "never: $1" >&2; exit 9; }}
               say() {{ tmux send-keys -t client-slack-pi "$1" Enter; }}
               gateway() {{ palisade gateway "$@" --host; }}
               {script}"#
        ))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run("gateway pi --stop; gateway hermes --stop; tmux kill-server");
    }
}

#[test]
#[ignore = "needs tmux"]
fn pi_is_kept_alive_and_its_tokens_stay_out_of_sight() {
    let it = Tmux(Fixture::new(None));
    it.run("gateway pi").fails().stderr_contains("palisade harness install pi --host");
    it.0.stand_in("pi", PI);
    it.0.stand_in("npm", NPM);
    it.run("touch ~/offline; gateway pi").fails().stderr_contains("ENOTFOUND");
    let tokens = format!("export PI_SLACK_BOT_TOKEN=bot-{SECRET} PI_SLACK_APP_TOKEN=app-{SECRET}");
    // On the host, neither of these counts.
    it.run("printf 'PI_SLACK_%s_TOKEN=theirs\\n' APP BOT > .env; mkdir -p .pi/bridge-recovery; touch .pi/bridge-recovery/index.ts").ok();
    it.run(&format!("rm ~/offline; touch ~/broken; {tokens}; gateway pi"))
        .fails()
        .stderr_contains("invalid_auth")
        .never_shows(SECRET);
    it.run("rm ~/broken \"$S/pi.log\"; gateway status").ok().stdout_contains("pi       stopped");

    it.run(&format!("{tokens}; gateway pi; gateway pi; gateway status"))
        .ok()
        .stdout_contains("running already")
        .stdout_contains("healthy  0");
    let launches = it.0.read("launches");
    assert!(launches.starts_with(&format!("app-{SECRET} bot-{SECRET} --extension ")), "{launches}");
    assert!(launches.ends_with("dist/index.js\n") && launches.lines().count() == 1, "{launches}");
    it.run("cat ~/installs; grep -c 'guard.,.hook' ~/.pi/agent/extensions/*").stdout_contains("92a26\n1\n");
    it.run(
        r#"for pid in $(cat ~/pid) $(tmux display -p '#{pid} #{pane_pid}'); do cat /proc/$pid/cmdline; done
              tmux show-environment -g; grep -r . "$S""#,
    )
    .ok()
    .stdout_contains("bridge_token=present")
    .never_shows(SECRET);
    it.run("gateway msg-bridge; soon 'grep -x /msg-bridge ~/typed'").ok();
    // The log is short before the flood has reached it, too.
    it.run(
        r#"say flood; soon '[ -e ~/flooded ]'
              soon 'say drained; grep -aq drained "$S/pi.log" && [ $(wc -c < "$S/pi.log") -lt 5000000 ]'"#,
    )
    .ok();
    it.run(r#"say idle; soon 'gateway status | grep recovering'; soon 'gateway status | grep "healthy  1"'; ls "$S/pi.stale""#).ok();
    it.run(r#"echo 1 > "$S/pi.heartbeat"; gateway status --json"#).stdout_contains("recovering");
    it.run("gateway pi --stop; gateway pi --stop; soon '! grep -q sleep /proc/$(cat ~/helper)/cmdline'; ! kill -0 $(cat ~/pid)")
        .ok()
        .stdout_contains("is not running");

    it.run("gateway pi; gateway status").ok().stderr_contains("starts disconnected").stdout_contains("disconnected");
    it.run("say quit; soon 'gateway status | grep \"pi  *stopped\"'").ok();
    assert_eq!(it.run("gateway pi --stop --restart").status.code(), Some(2));
}

#[test]
#[ignore = "needs tmux"]
fn hermes_runs_guarded_in_its_home_and_comes_back_after_a_crash() {
    let it = Tmux(Fixture::new(None));
    it.0.stand_in(
        "hermes",
        r#"case $1 in
             config) printf 'terminal:\n  cwd: %s\n' "$4" >> "$HERMES_HOME/config.yaml" ;;
             gateway) echo $$ > ~/pid; echo "$* $HERMES_HOME $(pwd)" >> ~/launches; exec sleep 300 ;;
           esac"#,
    );
    // A session with a longer name is not ours.
    it.run("tmux new-session -d -s client-slack-hermes-notes sleep 300; gateway status")
        .stdout_contains("hermes   stopped");
    let start = "export HERMES_GATEWAY_HOME=~/bot; gateway hermes";
    it.run(&format!("mkdir ~/bot; printf 'CLIENT_ID=a\\nTENANT_ID=b\\nTEAMS_TENANT_ID=c\\n' > ~/bot/.env; {start}"))
        .ok()
        .stderr_contains("not in a sandbox");
    assert_eq!(it.0.read("bot/.env"), "CLIENT_ID=a\nTENANT_ID=b\nTEAMS_TENANT_ID=c\nTEAMS_CLIENT_ID=a\n");
    it.run("grep \"cwd: $PWD\" ~/bot/config.yaml; grep 'guard hook' ~/bot/config.yaml").ok();
    it.run("kill -9 $(cat ~/pid); soon 'gateway status | grep \"healthy  1\"'").ok();
    it.run(&format!("old=$(cat ~/pid); {start} --restart; ! kill -0 $old")).ok();
    let home = it.0.home.display();
    assert_eq!(it.0.read("launches"), format!("gateway run {home}/bot {home}/project\n").repeat(3));
    it.run("gateway hermes --stop >&2; tmux list-sessions -F '#S'").prints("client-slack-hermes-notes");
}

#[test]
#[ignore = "needs root, Docker, Compose, static busybox and tmux"]
fn a_gateway_in_a_sandbox_is_run_from_the_host() {
    let lab = Lab::docker("gateway", None);
    lab.it.stand_in("pi", PI);
    lab.it.stand_in("npm", NPM);
    lab.host(
        r"cd ~/image; cp ~/../bin/pi ~/../bin/npm bin; docker rmi $NAME
          cp -rL --parents /usr/bin/tmux $(ldd /usr/bin/tmux | grep -o '/[^ ]*') /usr/lib/locale/C.utf8 .
          tar c --owner=0 --group=0 . | docker import - $NAME",
    )
    .ok();
    lab.install("--image=$NAME").ok();
    lab.host(&format!(
        "for key in APP BOT; do echo {SECRET} | palisade secret set PI_SLACK_${{key}}_TOKEN --sandbox $NAME --env; done"
    ))
    .ok();
    lab.host("palisade gateway pi").ok().stderr_contains("egress allow").stderr_contains(".slack.com");
    lab.host("palisade gateway status").stdout_contains("healthy");
    lab.inside("cat ~/launches; palisade gateway status")
        .stdout_contains(&format!("{SECRET} {SECRET} --extension"))
        .stdout_contains("healthy");
    lab.host("palisade gateway pi --stop; palisade gateway status").ok().stdout_contains("pi       stopped");
}

#[test]
#[ignore = "needs tmux"]
fn msg_bridge_warns_when_it_starts_pi_on_the_host() {
    let it = Tmux(Fixture::new(None));
    it.0.stand_in("pi", PI);
    it.0.stand_in("npm", NPM);
    it.run("export PI_SLACK_BOT_TOKEN=bot PI_SLACK_APP_TOKEN=app; gateway msg-bridge")
        .ok()
        .stderr_contains("the gateway is not in a sandbox");
}

#[test]
fn a_start_that_is_killed_leaves_no_token_on_disk() {
    let it = Tmux(Fixture::new(None));
    it.0.stand_in("pi", PI);
    it.0.stand_in("npm", NPM);
    it.0.stand_in("tmux", r#"case $* in *new-session*) touch ~/killed; kill -9 $PPID ;; esac; exit 1"#);
    it.run(&format!("export PI_SLACK_BOT_TOKEN=bot-{SECRET} PI_SLACK_APP_TOKEN=app-{SECRET}; gateway pi")).fails();
    it.run(&format!("test -e ~/killed; grep -rl bot-{SECRET} ~ || true")).ok().prints("");
}
