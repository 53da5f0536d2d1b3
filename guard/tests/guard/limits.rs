//! Large and hostile input ends, and never in an allow. `bench/guard/limits.py` measures how quickly.

use palisade_policies::guard::Action;

use crate::fixture::Fixture;

#[test]
fn large_ordinary_calls_pass() {
    let fixture = Fixture::new();
    let lines = "const x = f(\"rm -rf\", $y); // it's text\n".repeat(23_000);
    assert!(lines.len() > 900_000);
    for command in
        [format!("cat > a.js <<'E'\n{lines}E"), format!("cat > a.js <<E\n{lines}E"), "echo a | tr a b\n".repeat(5000)]
    {
        assert_eq!(fixture.guard("").check(&command).message(), "");
    }
}

#[test]
fn no_shape_hides_a_denial() {
    let fixture = Fixture::new();
    let guard = fixture.guard("");
    for line in include_str!("../cases/development/shapes.txt").lines().filter(|line| !line.starts_with('#')) {
        let [head, unit, tail] = line.split('¦').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let shape = format!("{head}{}{tail}", unit.repeat(200)).replace('⏎', "\n");
        assert_eq!(guard.check(&format!("{shape}\ngit reset --hard")).action(), Action::Deny, "{line}");
    }
    assert!(guard.check(&" ".repeat(5 << 20)).is_over_limit());
}

#[test]
fn a_value_survives_more_branches_than_are_tracked() {
    let fixture = Fixture::new();
    for position in [0, 15, 39] {
        let branches: String = (0..40)
            .map(|n| format!("t && d={}\n", if n == position { "~".into() } else { format!("dist/{n}") }))
            .collect();
        assert_eq!(fixture.guard("").check(&format!("{branches}rm -rf $d")).action(), Action::Deny);
    }
}
