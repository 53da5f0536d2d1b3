//! What Palisade does with git on the host, in a project that a sandbox may have written.

use crate::support::fixture::{Fixture, as_each_user};

#[test]
fn a_planted_pointer_does_not_bring_another_repository_in() {
    as_each_user(|it| {
        it.host("git init -q ~/other; mkdir ~/plain; echo \"gitdir: $HOME/other/.git\" > ~/plain/.git").ok();
        it.host("cd ~/plain; palisade run -- test ! -e ~/other/.git")
            .ok()
            .stderr_contains("does not name this folder in return");
    });
}

#[test]
fn a_program_in_the_project_is_not_run_by_the_host() {
    as_each_user(|it| {
        it.host("mkdir tools; printf '#!/bin/sh\\ntouch ~/ran\\n' > tools/git; chmod +x tools/git").ok();
        it.host("PATH=$PWD/tools:$PATH palisade run -- true; test ! -e ~/ran").ok();
    });
}

#[test]
fn a_pipe_as_the_index_does_not_hang_the_start() {
    let it = Fixture::new(None);
    it.host(
        "rm .git/index; mkfifo .git/index; palisade run -- sh -ec 'rm .git/index; grep -q placeholder .env; echo ran'",
    )
    .ok()
    .prints("ran");
}

#[test]
fn the_operators_own_hooks_run() {
    as_each_user(|it| {
        it.host(
            "mkdir ~/hooks; printf '#!/bin/sh\\necho hooked\\n' > ~/hooks/pre-commit; chmod +x ~/hooks/pre-commit
             git config --global core.hooksPath '~/hooks'",
        )
        .ok();
        it.run(&[], "git commit -q --allow-empty -m x; test ! -w ~/hooks").ok().stderr_contains("hooked");
    });
}

#[test]
fn no_program_that_a_sandbox_could_choose_is_run_by_the_host() {
    as_each_user(|it| {
        it.host(
            r#"mkdir tools ~/linked ~/chained ~/shared ~/real
               for name in git npm docker docker-compose; do
                   printf '#!/bin/sh\ntouch %s/ran\n' ~ | tee tools/$name ~/shared/$name ~/real/$name > /dev/null
                   chmod +x tools/$name ~/shared/$name ~/real/$name
                   ln -s $PWD/tools/$name ~/linked/; ln -s ~/real/$name via-$name; ln -s $PWD/via-$name ~/chained/$name
               done
               run=$(command -v palisade); export DOCKER_HOST=unix://$HOME/absent
               PATH=$PWD/tools:~/linked:~/chained:~/shared $run run --allow @npm --write ~/shared -- /bin/true
               PATH=$PWD/tools:~/linked:~/chained $run sandbox install docker --yes || true
               test ! -e ~/ran"#,
        )
        .ok()
        .stderr_contains("there is no npm")
        .stderr_contains("docker was not found");
    });
}
