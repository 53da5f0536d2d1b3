//! What ships beside the program.

use crate::support::fixture::{Fixture, finish};
use crate::support::terminal::Terminal;

/// `half` is an install that has not ended.
fn with_sandboxes() -> Fixture {
    let it = Fixture::new(None);
    it.host(
        "mkdir -p ~/.palisade/sandboxes; cd ~/.palisade/sandboxes; mkdir shop blog half
         echo 'version = 1' | tee shop/palisade.toml > blog/palisade.toml",
    )
    .ok();
    it
}

#[test]
fn bash_completes_verbs_flags_and_sandboxes_and_offers_no_hidden_verb() {
    let it = with_sandboxes();
    let offered = |words: &str| {
        let script = format!(
            r#"source <(palisade completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _palisade palisade "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        finish(it.command("bash").args(["-c", &script]))
    };
    offered("palisade egr").prints("egress");
    offered("palisade proxy serve --allow-f").prints("--allow-file");
    offered("palisade sandbox install --runtime-c").prints("--runtime-class");
    offered("palisade proxy serve --allow-file READ").prints("README");
    offered("palisade run --allow READ").prints("READ");
    offered("palisade egress log --sandbox ''").prints("blog shop");
    offered("palisade shell s").prints("shop");
    offered("palisade sandbox upgrade b").prints("blog");
    offered("palisade workspace create s").prints("");
    offered("palisade sandbox install docker --name s").prints("s");
    offered("palisade __").prints("");
    offered("palisade proxy /").prints("");
    it.host("for shell in bash zsh fish elvish powershell; do palisade completions $shell; done")
        .ok()
        .never_shows("SANDBOX_NAMES");
}

#[test]
#[ignore = "needs zsh and fish"]
fn zsh_and_fish_complete_flags_and_sandboxes_that_were_made_later() {
    let it = with_sandboxes();
    it.host("palisade completions zsh > ~/_palisade; palisade completions fish > ~/palisade.fish").ok();
    let later = "cp -r ~/.palisade/sandboxes/shop ~/.palisade/sandboxes/wiki";

    let mut terminal = Terminal::open(&it);
    terminal.send("PS1='zsh%# ' TERM=dumb zsh -f --emacs\n").see("zsh%# ");
    terminal.send(&format!("fpath+=~; autoload compinit; compinit -u; {later}; echo $((6 * 7))\n")).see("42");
    // Ctrl-A goes to the line's start, so that the completed line is printed and not run.
    for (typed, whole) in [
        ("run --allow-a", "run --allow-address"),
        ("shell wi", "shell wiki"),
        ("secret list --sandbox b", "secret list --sandbox blog"),
    ] {
        terminal.send(&format!("palisade {typed}\t\x01print -r -- $((6 * 7))\n")).see(&format!("42palisade {whole}"));
    }

    let offered = |line: &str| {
        let script = format!("source ~/palisade.fish; complete -C 'palisade {line}' | cut -f1");
        finish(it.command("fish").args(["-c", &script]))
    };
    offered("run --allow-a").prints("--allow-address");
    offered("shell ").prints("blog\nshop\nwiki");
    offered("sandbox upgrade w").prints("wiki");
    offered("secret list --sandbox b").prints("blog");
    offered("workspace create sho").prints("");
}

#[test]
fn every_verb_has_a_man_page() {
    let it = Fixture::new(None);
    it.host(
        "palisade man-pages man1; cd man1; grep -l 'dry.-run' palisade-sandbox-install.1 palisade.1; ls | grep -c __",
    )
    .prints("palisade-sandbox-install.1\n0");
    // A page is replaced in one step, and never written over.
    it.host("echo old > man1/palisade.1; ln man1/palisade.1 held; palisade man-pages man1; cat held").prints("old");
}
