//! What ships beside the program.

use crate::fixture::Fixture;

#[test]
fn bash_completes_verbs_and_flags_and_offers_no_hidden_one() {
    let it = Fixture::new(None);
    let offered = |words: &str| {
        let script = format!(
            r#"source <(palisade completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _palisade palisade "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        crate::fixture::finish(it.command("bash").args(["-c", &script]))
    };
    offered("palisade egr").prints("egress");
    offered("palisade proxy serve --allow-f").prints("--allow-file");
    offered("palisade sandbox install --runtime-c").prints("--runtime-class");
    offered("palisade proxy serve --allow-file READ").prints("README");
    offered("palisade egress log --sandbox READ").prints("READ");
    offered("palisade __").prints("");
    offered("palisade proxy /").prints("");
    it.host("for shell in zsh fish; do palisade completions $shell | grep -q allow-address; done").ok();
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
