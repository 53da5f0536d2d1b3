//! The guard's work on one payload, without the cost of starting a process.

use std::collections::BTreeMap;
use std::hint::black_box;

use criterion::Criterion;
use palisade_guard::{Environment, SettingsSource};
use serde_json::json;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let heredoc = format!("cat > a.js <<'E'\n{}E", "const answer = compute(\"a\", 42); // text\n".repeat(22_000));
    for (name, command) in [
        ("list", "git status && cargo test --workspace 2>&1 | tail -20"),
        ("loop", "for name in a b c; do if [ -f \"$name\" ]; then wc -l \"$name\"; fi; done"),
        ("denial", "cd ~ && rm -rf Documents"),
        ("python", "python3 -c 'import json; print(json.load(open(\"package.json\"))[\"name\"])'"),
        ("heredoc-900k", &heredoc),
    ] {
        let payload =
            json!({"cwd": "/nonexistent/project", "tool_name": "Bash", "tool_input": {"command": command}}).to_string();
        criterion.bench_function(&format!("guard/{name}"), |bencher| {
            bencher.iter(|| {
                let environment = Environment::Fixed(BTreeMap::from([("HOME".into(), "/nonexistent".into())]));
                palisade_guard::answer(
                    black_box(payload.as_bytes()),
                    environment,
                    SettingsSource::Given(Default::default()),
                )
            });
        });
    }
    criterion.final_summary();
}
