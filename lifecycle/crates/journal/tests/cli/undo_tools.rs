//! `undo` of what real package managers did.

use std::path::PathBuf;

use super::scene::{assert_tree, tree, undo};
use crate::native::toolchains::{depend_on_a_crate, publish_a_node_package, publish_a_wheel, registry};
use crate::support::fixture::{Fixture, finish};

/// After `work`, an undo puts everything back but `output`, which it leaves whole and names.
#[track_caller]
fn all_goes_back_but(it: &Fixture, output: &str, work: impl FnOnce()) {
    it.host(&format!("echo {output} >> .gitignore")).ok();
    let mut expected = tree(it);
    work();
    let built = Vec::from_iter(tree(it).into_iter().filter(|(name, _)| name.starts_with(output)));
    assert!(built.len() > 2, "{built:?}");
    expected.extend(built);
    let unsaved = format!("changes to {output} were not saved");
    it.host("palisade diff --stat").ok().stderr_contains(&unsaved);
    undo(it, "").stderr_contains(&unsaved);
    assert_tree(it, &expected, output);
}

#[test]
fn cargos_work_is_undone_and_its_target_left_whole() {
    let it = Fixture::new(None);
    let (url, [host, address]) = registry(&it);
    depend_on_a_crate(&it, &url, r#"{ version = "1", registry = "own" }"#);
    it.host(r#"printf 'version = 3\n' > Cargo.lock"#).ok();
    let tools = PathBuf::from(env!("CARGO")).with_file_name("");
    all_goes_back_but(&it, "target", || {
        let script = "sed -i 's/dep::N/dep::N + 1/' src/main.rs; cargo build -q; grep -q checksum Cargo.lock";
        let mut run = it.sandbox(&[&host, &address], script);
        finish(run.env("PATH", format!("{}:/usr/bin:/bin", tools.display()))).ok();
    });
    it.host("target/debug/app").ok().prints("43");
}

#[test]
#[ignore = "needs Node and npm"]
fn npms_work_is_undone_and_its_modules_left_whole() {
    let it = Fixture::new(None);
    let (url, [_, address]) = registry(&it);
    publish_a_node_package(&it, &url);
    it.host(r#"echo '{"lockfileVersion":3}' > package-lock.json"#).ok();
    all_goes_back_but(&it, "node_modules", || {
        let script = "npm install --silent --no-audit dep; grep -q dep package.json; grep -q dep package-lock.json";
        it.run(&["--allow=@npm", &address], script).ok();
    });
    it.run(&[], "node -p 'require(\"dep\")'").ok().prints("42");
}

#[test]
#[ignore = "needs Python with venv in /usr/bin"]
fn pips_work_is_undone_and_its_venv_left_whole() {
    let it = Fixture::new(None);
    let (url, [host, address]) = registry(&it);
    publish_a_wheel(&it);
    it.host("echo '# none yet' > requirements.txt").ok();
    all_goes_back_but(&it, ".venv", || {
        let script = format!(
            "python3 -m venv .venv; .venv/bin/pip -q install -i {url} dep; .venv/bin/pip freeze > requirements.txt
             grep -q dep requirements.txt; echo 'import dep' > app.py"
        );
        it.run(&[&host, &address], &script).ok();
    });
    it.run(&[], ".venv/bin/python -c 'import dep; print(dep.N)'").ok().prints("42");
}
