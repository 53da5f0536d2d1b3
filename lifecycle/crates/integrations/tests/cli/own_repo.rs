//! `config repo`, with real git and a `gh` whose GitHub is the folder `~/hub`.

use crate::support::fixture::Fixture;
use crate::support::terminal::Terminal;

const GH: &str = r#"echo "$*" >> ~/calls
fail() { echo "$2" >&2; exit $1; }
[ ! -e ~/signed-out ] || fail 1 'You are not logged into any GitHub hosts. To log in, run: gh auth login'
case "$1 $2" in
  'auth status') fail 1 'Failed to log in to github.com account stale' ;;
  'api user') echo me ;;
  'config get') echo ssh ;;
  'repo view')
    [ ! -e ~/offline ] || fail 1 'error connecting to api.github.com'
    [ -d ~/hub/$3.git ] || fail 1 "GraphQL: Could not resolve to a Repository with the name '$3'. (repository)"
    if [ -e ~/hub/$3.git/--public ]; then private=false; else private=true; fi
    echo "{\"isPrivate\": $private, \"nameWithOwner\": \"$(realpath --relative-to ~/hub ~/hub/$3.git | sed 's/.git$//')\"}" ;;
  'repo create')
    [ "${3%/*}" = me ] || fail 1 "GraphQL: me cannot create a repository for ${3%/*}. (createRepository)"
    [ ! -d ~/hub/$3.git ] || fail 1 'GraphQL: Name already exists on this account (createRepository)'
    git init -q --bare ~/hub/$3.git; touch ~/hub/$3.git/$4 ;;
esac"#;

#[test]
fn origin_becomes_a_new_private_repository() {
    let it = Fixture::new(None);
    it.stand_in("gh", GH);
    it.host("git config --global url.$HOME/hub/.insteadOf git@github.com:; git remote add origin ~/old").ok();
    let remotes = "git config --get-regexp 'remote.*url' | sed s,$HOME,~, | xargs";
    for (script, said) in [
        ("palisade config repo", "add --yes"),
        ("palisade config repo --yes --name=-x", "does not start with a dash"),
        ("touch ~/signed-out; palisade config repo --yes", "gh auth login"),
        ("rm ~/signed-out; touch ~/offline; palisade config repo --yes", "cannot tell whether"),
        ("rm ~/offline; palisade config repo --yes --owner them", "git push -u origin HEAD"),
        ("gh repo create me/open --public; palisade config repo --yes --name open", "is public"),
        (
            "ln -s open.git ~/hub/me/was.git; trap 'rm ~/hub/me/was.git' EXIT; palisade config repo --yes --public --name was",
            "has moved to me/open",
        ),
        ("git remote add upstream x; trap 'git remote remove upstream' EXIT; palisade config repo --yes", "is taken"),
        ("mkdir ~/plain; cd ~/plain; palisade config repo --yes", "not a git checkout"),
    ] {
        it.host(script).fails().stderr_contains(said);
        it.host(remotes).prints("remote.origin.url ~/old");
    }
    it.host("ls ~/hub/me").prints("open.git");

    let mut terminal = Terminal::open(&it);
    terminal
        .send("palisade config repo; echo status $?\n")
        .see("[y/N]")
        .send("\n")
        .see("gh repo create")
        .see("status 0");
    terminal.send("palisade config repo\n").see("[y/N]").send("y\n").see("Owner [me]:").send("\n");
    terminal
        .see("Name [project]:")
        .send("a b\n")
        .see("up to 100")
        .send("shop\n")
        .see("public?")
        .send("\n")
        .see("origin is me/shop");
    it.host(remotes).prints("remote.upstream.url ~/old remote.origin.url git@github.com:me/shop.git");
    it.host("ls ~/hub/me/shop.git/--private; git -C ~/hub/me/shop.git log main --format=%s")
        .ok()
        .stdout_contains("start");
    it.host("git rev-parse --abbrev-ref @{u}").prints("origin/main");
    it.host("rm ~/calls; palisade config repo --yes --name shop; ! grep create ~/calls").ok();
}

fn with_hub() -> Fixture {
    let it = Fixture::new(None);
    it.stand_in("gh", GH);
    it.host("git config --global url.$HOME/hub/.insteadOf git@github.com:; git init -q --bare ~/other/me/project.git")
        .ok();
    it
}

#[test]
fn the_branch_goes_to_the_wanted_repository_or_nowhere() {
    for detour in [
        "git remote add origin git@github.com:me/project.git; git config remote.origin.pushurl ~/other/me/project.git",
        "git config url.$HOME/other/.pushInsteadOf git@github.com:",
    ] {
        let it = with_hub();
        it.host(&format!("{detour}; palisade config repo --yes"))
            .fails()
            .stderr_contains("somewhere other than me/project");
        it.host("git -C ~/other/me/project.git for-each-ref").ok().prints("");
    }
}

#[test]
fn nothing_that_a_sandbox_planted_runs_with_the_push() {
    let it = with_hub();
    it.host("git remote add origin git@github.com:me/project.git").ok();
    let plant = "git config remote.origin.receivepack 'touch ~/ran; git-receive-pack'; echo planted; read line";
    let mut sandbox = it.start(&[], plant);
    it.host("palisade config repo --yes; test ! -e ~/ran").ok();
    sandbox.kill().unwrap();
    sandbox.wait().unwrap();

    // An earlier version was killed before its audit.
    it.host("cd ~/.palisade/projects/*; flock running.lock touch baseline.json").ok();
    it.host("palisade config repo --yes").fails().stderr_contains("never audited");
    it.host("palisade config repo --yes").ok();

    it.host("mkdir -p ~/.palisade/sandboxes/box; cd ~/.palisade/projects/*; mkdir -p sandboxes/box; touch sandboxes/box/baseline.json").ok();
    it.host("palisade config repo --yes").fails().stderr_contains("palisade stop box");
    let running = |has| {
        format!(r#"(cd ~/.palisade/projects/*/sandboxes/box; rm *; echo '{{"has_broker": {has}}}' > running.json)"#)
    };
    it.host(&format!("{}; palisade config repo --yes", running(false))).fails().stderr_contains("palisade stop box");
    it.host(&format!("{}; palisade config repo --yes", running(true))).ok();
}
