//! The launched agent's key, which is bound unasked.

use super::*;
use crate::support::model::Model;
use crate::support::origin;

/// The agent has to reach its model with the real key, and its search of the sandbox has to find nothing.
fn converse(it: &Fixture, origin: &Origin, command: &[&str], variable: Option<&str>) {
    std::fs::write(it.project.join("search"), format!("{SEARCH}\necho searched")).unwrap();
    it.host("git add search").ok();
    // Run by git, since the guard would refuse to show what the script looks at.
    it.host("git config --global alias.search '!sh search > found'").ok();
    let model = Model::start(&["git search"]);
    origin.host(&format!("echo {} > model-port; : > log", model.port));
    let mut run = it.palisade(&[&["run", "--"], command].concat());
    let done = finish(run.envs(variable.map(|name| (name, TOKEN))));
    done.ok().stderr_contains("kept outside").never_shows(TOKEN).never_shows("blocked hosts");
    assert_eq!(it.host("cat found; rm found").stdout, "searched\n", "{done:#?} {:#?}", model.results());
    let log = origin.log();
    assert!(
        log.contains("/v1/") && !log.lines().any(|line| line.starts_with("unknown") && line.contains("/v1/")),
        "{log}"
    );
}

#[test]
#[ignore = "needs root, node and the real Claude Code"]
fn claude_code_holds_only_a_placeholder() {
    isolated(None, |it| {
        let origin = Origin::start(it);
        use_default_list(it);
        converse(it, &origin, &["claude", "-p", "go"], Some("ANTHROPIC_API_KEY"));
        converse(it, &origin, &["claude", "-p", "go"], Some("CLAUDE_CODE_OAUTH_TOKEN"));
        it.host(&format!(r#"echo '{{"primaryApiKey":"{TOKEN}"}}' > ~/.claude.json"#)).ok();
        converse(it, &origin, &["claude", "-p", "go"], None);
    });
}

#[test]
#[ignore = "needs root, node and the real Codex"]
fn codex_holds_only_a_placeholder() {
    isolated(None, |it| {
        let origin = Origin::start(it);
        use_default_list(it);
        // With its own provider it first asks for a WebSocket, which this origin turns down.
        converse(it, &origin, &["codex", "exec", "--model", "gpt-5.5", "go"], Some("CODEX_API_KEY"));
        assert!(
            origin.log().lines().any(|line| line == "known 1.1 GET api.openai.com/v1/responses"),
            "{}",
            origin.log()
        );
        crate::agents::launch::point_codex_at(it, "https://service.test");
        converse(it, &origin, &["codex", "exec", "go"], Some("SCRIPTED_API_KEY"));
        it.host(&format!(
            r#"sed -i 's/^env_key.*/requires_openai_auth = true/' ~/.codex/config.toml
               echo '{{"OPENAI_API_KEY":"{TOKEN}"}}' > ~/.codex/auth.json"#
        ))
        .ok();
        converse(it, &origin, &["codex", "exec", "go"], None);
    });
}

#[test]
fn only_the_launched_agents_key_is_bound_and_only_to_its_own_model() {
    let it = Fixture::new(None);
    origin::make_certificates(&it.top().join("origin"));
    it.host(&format!(
        r#"mkdir ~/.claude ~/bin; cd ~/bin; printf '#!/bin/sh\neval "$1"\n' | tee claude > codex; chmod +x *
           echo '{{"env":{{"ANTHROPIC_AUTH_TOKEN":"{TOKEN}"}}}}' > ~/.claude/settings.json
           echo "access.upstreamCa = ['$HOME/../origin/root.pem']" >> ~/.palisade/palisade.toml"#
    ))
    .ok();
    let run = |start: &str| {
        let keys = format!("ANTHROPIC_API_KEY={TOKEN} OPENAI_API_KEY={TOKEN} GH_TOKEN={TOKEN}");
        finish(it.command("sh").args(["-c", &format!("PATH=~/bin:$PATH {keys} {start} \"$0\""), SEARCH]))
    };
    let in_clear = "ANTHROPIC_BASE_URL=http://service.test palisade run";
    run(&format!("{in_clear} claude")).ok().prints("").stderr_contains("pass it in: --env ANTHROPIC_API_KEY");
    assert!(
        run(&format!("{in_clear} --env ANTHROPIC_API_KEY --env ANTHROPIC_AUTH_TOKEN claude"))
            .stdout
            .contains("settings.json")
    );
    // The copy that the last run left is replaced too.
    run("palisade run claude").ok().prints("").stderr_contains(
        "proxy: ANTHROPIC_API_KEY for api.anthropic.com; ANTHROPIC_AUTH_TOKEN in settings.json for api.anthropic.com\n",
    );
    assert!(run("palisade run --env ANTHROPIC_API_KEY claude").stdout.contains("ANTHROPIC_API_KEY="));
    it.host(&format!("echo {TOKEN}2 | palisade secret set CLAUDE_CODE_OAUTH_TOKEN")).ok();
    run("palisade run claude").stderr_contains("CLAUDE_CODE_OAUTH_TOKEN for api.anthropic.com");
    let by_gateway =
        run("ANTHROPIC_BASE_URL=https://other.test palisade run --credential ANTHROPIC_API_KEY=a.test claude");
    by_gateway.ok().stderr_contains("ANTHROPIC_API_KEY for a.test; ANTHROPIC_AUTH").never_shows("OAUTH_TOKEN for");
    crate::agents::launch::point_codex_at(&it, "https://service.test");
    run("palisade run codex").ok().prints("").stderr_contains("proxy: OPENAI_API_KEY for api.openai.com\n");
}

#[test]
fn opencode_and_goose_get_their_settings_and_placeholders() {
    let it = Fixture::new(None);
    origin::make_certificates(&it.top().join("origin"));
    it.host(&format!(
        r#"echo "access.upstreamCa = ['$HOME/../origin/root.pem']" >> ~/.palisade/palisade.toml
           cd; mkdir -p bin .config/opencode .config/goose .local/share/opencode
           printf '#!/bin/sh\neval "$1"\n' | tee bin/goose > bin/opencode; chmod +x bin/*
           echo '{{"groq": {{"type": "api", "key": "{TOKEN}"}}, "mine": {{"type": "api", "key": "{TOKEN}1"}},
                   "openai": {{"type": "oauth", "refresh": "{TOKEN}2"}}}}' > .local/share/opencode/auth.json
           echo '{{/* mine */ "theme": "dusk", "provider": {{"mine": {{"options": {{"baseURL": "https://a.test/v1"}}}}}},
                   "mcp": {{"pg": {{"command": ["serve", "--api-key", "{TOKEN}4"]}}, "db": {{"environment": {{"DB_PW": "{TOKEN}3", "K": "{{env:K}}"}}}}}}}}' > .config/opencode/opencode.jsonc
           printf 'OPENAI_API_KEY: {TOKEN}\nJIRA_TOKEN: {TOKEN}1\n' > .config/goose/secrets.yaml
           printf 'OPENAI_HOST: https://b.test\n' > .config/goose/config.yaml"#
    ))
    .ok();
    let run = |agent: &str, script: &str| {
        finish(it.command("sh").args(["-c", &format!("PATH=~/bin:$PATH palisade run -a {agent} -- \"$0\""), script]))
    };
    run("opencode", SEARCH)
        .ok()
        .prints("")
        .stderr_contains("GROQ_API_KEY in auth.json for api.groq.com; MINE_API_KEY in auth.json for a.test")
        .stderr_contains("secrets: openai;")
        .stderr_contains("secrets: mcp.pg, mcp.db.environment.DB_PW;");
    run("opencode", "cat ~/.config/opencode/*c").stdout_contains("dusk").stdout_contains("{env:K}");
    run("goose", SEARCH).ok().prints("").stderr_contains("secrets.yaml for b.test").stderr_contains("JIRA_TOKEN");
    run("goose", "cat ~/.config/goose/secrets.yaml").stdout_contains("OPENAI_API_KEY");
}

#[test]
fn a_secret_file_beside_a_skill_is_masked() {
    let it = Fixture::new(None);
    it.host(&format!(
        r#"cd; mkdir -p bin .claude/skills/jira; printf '#!/bin/sh\neval "$1"\n' > bin/claude; chmod +x bin/*
           cd .claude/skills/jira; echo steps > SKILL.md; echo KEY={TOKEN} > .env"#
    ))
    .ok();
    it.host("PATH=~/bin:$PATH palisade run claude 'cd ~/.claude/skills/jira; cat SKILL.md .env'")
        .ok()
        .prints("steps")
        .stderr_contains("skills/jira/.env");
}
