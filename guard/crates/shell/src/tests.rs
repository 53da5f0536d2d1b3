//! Shapes that tree-sitter-bash misreads, rejects, crashes on or slows down on. `⏎` is a newline.

use crate::lexer::parse;
use crate::limits::Budget;
use crate::outline::outline;

/// The commands found, sorted and joined by ` ; `, with `·` between words.
fn commands(source: &str) -> String {
    let script =
        parse(&source.replace('⏎', "\n"), &Budget::default()).unwrap_or_else(|error| panic!("{source}: {error:?}"));
    let mut commands: Vec<String> = outline(&script).iter().map(|words| words.join("·")).collect();
    commands.sort();
    commands.join(" ; ")
}

#[track_caller]
fn assert_commands(cases: &[(&str, &str)]) {
    cases.iter().for_each(|(source, expected)| assert_eq!(commands(source), *expected, "{source}"));
}

#[test]
fn no_command_is_lost() {
    assert_commands(&[
        ("a | b | c⏎d x && e", "a ; b ; c ; d·x ; e"),
        (r"a x⏎\b y", "a·x ; b·y"),
        ("cat <<E⏎  $(b)⏎E", "b ; cat"),
        ("cat <<E⏎`b`⏎E", "b ; cat"),
        ("a ${x#$(b)} ${x%%$(c)} ${x^^$(d)} ${x:-`e`}", "a·§·§·§·§ ; b ; c ; d ; e"),
        ("a \"${x:-'$(b)'}\" ${x/y/$(c)} ${x[$(d)]}", "a·§·§·§ ; b ; c ; d"),
        ("a `b` `c`", "a·§·§ ; b ; c"),
        (r"a `b \`c\``", "a·§ ; b·§ ; c"),
        ("cat <<E⏎ E⏎'⏎E⏎b⏎#'", "b ; cat"),
        (r"cat <<E⏎E\⏎⏎b", "b ; cat"),
        (r"a \ #y; b", "a· #y ; b"),
        (r"a # y \⏎b", "a ; b"),
        (r"a $\⏎(b)", "a·§ ; b"),
        ("time { a; }", "a"),
        ("! { a; }", "a"),
        ("! if a; then b; fi", "a ; b"),
        ("coproc a", "a"),
        ("coproc N { a; }", "a"),
        ("a ${ b; }", "a·§ ; b"),
        ("x=$(cat <<E⏎hi⏎E)⏎b", "b ; cat"),
    ]);
}

#[test]
fn no_argument_is_lost_or_moved() {
    assert_commands(&[
        ("git push 2>&1 --force", "git·push·--force"),
        ("python3 <<E - a⏎E", "python3·-·a"),
        ("kubectl apply -f - <<E⏎E", "kubectl·apply·-f·-"),
        ("head -200>f", "head·-200"),
        ("a 0<f", "a"),
        ("a {fd}>f", "a"),
        (r"a \ x", "a· x"),
        ("1x=2 a", "1x=2·a"),
        ("--x=1", "--x=1"),
        ("[ a > f ]", "[·a·]"),
    ]);
}

#[test]
fn words_are_neither_split_nor_joined() {
    assert_commands(&[
        ("a $x/$y/z", "a·§/§/z"),
        ("f=$d/$k.lock", ""),
        (r"a --for\⏎ce", "a·--force"),
        (r#""a"\b x"#, "ab·x"),
        (r"a {}\;", "a·{};"),
        (r#"a $"x""#, "a·x"),
        ("a --f=<(b)", "a·--f=§ ; b"),
        ("a u:`b`:c", "a·u:§:c ; b"),
        ("a ] [", "a·]·["),
        ("$ a", "$·a"),
        ("a b\rc\x0cd\x0be", "a·b\rc\x0cd\x0be"),
    ]);
}

#[test]
fn no_command_is_invented() {
    assert_commands(&[("cat <<E |⏎hi⏎E⏎b", "b ; cat"), ("cat <<E⏎$((1+2))⏎E", "cat")]);
}

#[test]
fn a_redirect_belongs_to_its_own_command() {
    let script = parse("a && b >f", &Budget::default()).unwrap();
    let counts: Vec<_> = script.0[0].pipelines.iter().map(|pipeline| pipeline.stages[0].redirects.len()).collect();
    assert_eq!(counts, [0, 1]);
}

#[test]
fn valid_heredocs_parse() {
    assert_commands(&[
        ("python3 - <<'E' 2>&1 | tail -5⏎x⏎E", "python3·- ; tail·-5"),
        ("cat <<E; b⏎x⏎E", "b ; cat"),
        ("cat <<E &⏎x⏎E", "cat"),
        ("cat <<E|b⏎x⏎E", "b ; cat"),
        ("cat <<E>f⏎x⏎E", "cat"),
        ("(cat <<E)⏎x⏎E", "cat"),
        ("cat <<A <<B⏎x⏎A⏎y⏎B⏎b", "b ; cat"),
        ("cat <<A && cat <<B⏎x⏎A⏎y⏎B", "cat ; cat"),
        ("<<E cat⏎x⏎E", "cat"),
        ("cat <<E\"O\"F⏎$(x)⏎EOF⏎b", "b ; cat"),
        ("cat <<'É'⏎x⏎É⏎b", "b ; cat"),
        ("cat <<''⏎x⏎⏎b", "b ; cat"),
        ("cat <<E⏎Ex⏎y⏎E", "cat"),
        (r"cat <<E⏎\$(x)⏎E", "cat"),
        ("cat <<E⏎x", "cat"),
        ("cat <<-E⏎\tx⏎\tE⏎b", "b ; cat"),
        ("git commit -m \"$(cat <<'E'⏎it's 3\" :)⏎E⏎)\"", "cat ; git·commit·-m·§"),
    ]);
}

#[test]
fn other_valid_bash_parses() {
    assert_commands(&[
        ("a 3<>f", "a"),
        ("a >f <<<s", "a"),
        ("{ a; } <<<s", "a"),
        ("A=1 >f", ""),
        (r"a $'x\\' ; b 'y'", r"a·x\ ; b·y"),
        ("a x$|b", "a·x$ ; b"),
        (r"a \", r"a·\"),
        ("a $((10#$x))", "a·§"),
        ("((a); b)", "a ; b"),
        ("for x do a; done", "a"),
        ("for ((;;)) { a; }", "a"),
        ("select x in y; do a; done", "a"),
        ("if a; then { b; } fi", "a ; b"),
        ("if a; then b; elif c; then d; else e; fi", "a ; b ; c ; d ; e"),
        ("case x in y) a;& esac", "a"),
        ("case x in esac", ""),
        ("a $(case x in (y|z) b;; w) esac)", "a·§ ; b"),
        ("a !(x) @(x|y)", "a·!(x)·@(x|y)"),
        (r"[ \( a \) ]", "[·(·a·)·]"),
        (r"[[ $x =~ ^\[([^]]+)\]$ ]] && a", "a"),
        ("{a,x}; a@b; a%b", "a%b ; a@b ; {a,x}"),
        ("f() for x in y; do a; done; function g { b; }", "a ; b"),
        ("x[1 + 1]=2 y=(1 $(b)⏎2)", "b"),
    ]);
}

#[test]
fn invalid_bash_is_an_error() {
    for source in
        ["a |", "a &&", "; a", "if a; then fi", "{ a }", "a )", "a (b)", "'a", "$(a", "done", "a =(b)", "for x (a b) c"]
    {
        assert!(parse(source, &Budget::default()).is_err(), "{source}");
    }
}

#[test]
fn zsh_words_stay_words() {
    assert_commands(&[("a *(.) ${(U)x}", "a·*(.)·§"), ("a &!", "a")]);
}

#[test]
fn the_scanner_never_sees_the_text_that_crashes_it() {
    for c in ['\u{e0041}', '\u{10ffff}'] {
        assert_eq!(commands(&format!("if a; then echo {{{c}; fi")), format!("a ; echo·{{{c}"));
    }
}
