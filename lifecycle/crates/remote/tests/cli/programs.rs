//! exe.dev and Vercel, whose APIs are programs. Scripts on the PATH stand in for `ssh` and `vercel`.

use serde_json::json;

use crate::remote::stand_ins::end_processes_in;
use crate::remote::stand_ins::server::{Reply, Server};
use crate::remote::support::{Home, row, write_program};

const PRELUDE: &str = r#"PATH=/usr/bin:/bin; echo "$*" >> ~/calls; mkdir -p ~/vms; cd ~/vms
inside() { cd "$1" && HOME=$PWD exec bash -c "$2"; }"#;

const EXE_DEV: &str = r#"
while [ "$1" != -- ]; do shift; done
[ "$2" = exe.dev ] || { name=${2#vm+}; inside "${name%@*}" "$3"; }
set -- $3
[ ! -e ~/answer-$1 ] || exec cat ~/answer-$1
case $1 in
  whoami) echo '{"email": "me@a.test"}' ;;
  new) mkdir "$5"; echo running > "$5/status"; echo "$7" > "$5/tag" ;;
  pause) echo paused > "$2/status" ;;
  resume) echo running > "$2/status" ;;
  rm) rm -r "./$2" && echo "{\"deleted\": [\"$2\"], \"failed\": []}" ;;
  ls) printf '{"vms": [{"vm_name": "untagged", "ssh_dest": "x", "https_url": "x", "status": "running"}'
    for vm in $(ls); do
      printf ', {"vm_name": "%s", "ssh_dest": "vm+%s@vm.test", "https_url": "%s", "status": "%s", "tags": ["%s"]}' \
        "$vm" "$vm" "$WEB" "$(cat "$vm/status")" "$(cat "$vm/tag")"
    done
    echo ']}' ;;
esac"#;

const VERCEL: &str = r#"
echo 'Vercel CLI 50' >&2
case $2 in
  create) mkdir "$4" ;;
  exec) echo '$ noise'; inside "$3" "${!#}" ;;
  remove) rm -r "./$3" ;;
  list) echo 'NAME   STATUS   CREATED   REGION'
    case $* in
      *--cursor=c1*) ls | sed 's/$/   stopped   now   iad1/' ;;
      *) echo 'old   running   now   iad1'; printf '\nMore results: sandbox list --all --cursor c1\n' ;;
    esac ;;
esac"#;

fn with_program(name: &str, script: &str) -> Home {
    let home = Home::new();
    write_program(&home.path("bin").join(name), &format!("{PRELUDE}{script}"));
    home.write("work/quick.sh", "echo RESULT A PASS fine; echo SUMMARY fails=0");
    home
}

#[test]
fn exe_dev_machines_are_made_woken_and_removed() {
    let home = with_program("ssh", EXE_DEV);
    home.run("remote create exedev --image a;b --yes").fails("cannot be an image");
    let id = home.run("remote create exedev --image debian:13 --label job --yes").ok().stdout.trim().to_owned();
    let calls = home.read("calls");
    assert!(
        calls.contains(&format!("-- exe.dev new --json --no-email --name {id} --tag palisade --image debian:13\n")),
        "{calls}"
    );
    assert!(calls.contains("ForwardAgent=no") && calls.contains(".palisade/remote/known_hosts"));

    home.write(&format!("vms/{id}/status"), "paused");
    assert_eq!(home.exec("job", "cat status").exits(0, "resuming").stdout, "running\n");
    for answer in ["", "{}", "{\"error\": \"try later\"}"] {
        home.write("answer-ls", answer);
        home.run("remote list").exits(0, "cannot probe");
    }
    std::fs::remove_file(home.path("answer-ls")).unwrap();
    home.write("answer-rm", format!("{{\"deleted\": [], \"failed\": [\"{id}\"]}}"));
    home.run("remote rm job --box --yes").fails("still has");
    std::fs::remove_dir_all(home.path(&format!("vms/{id}"))).unwrap();
    home.run("remote list").ok();
    assert_eq!(home.state_of(&id), "gone");
}

#[test]
fn exe_dev_runs_a_matrix_and_takes_a_hook_from_an_adapter() {
    let (mut home, web) = (with_program("ssh", EXE_DEV), Server::start(|_| Reply::empty(307)));
    home.write("work/agro-rows.sh", "echo RESULT A PASS; echo SUMMARY fails=0");
    home.write("adapters/extra.sh", "exedev_row_ssh() { echo RESULT R10-ssh-inbound FAIL by the hook; }");
    let (adapters, sockets) = (home.shown("adapters"), home.shown("vms"));
    home.set("WEB", &web.url).set("REMOTE_SANDBOX_ADAPTERS", adapters).set("TMUX_TMPDIR", sockets);
    let done = home.run("remote check exedev ./agro-rows.sh --yes");
    end_processes_in(&home.path("vms"));
    done.fails("1 failed (R10-ssh-inbound)").logs(&[
        "RESULT R10-ssh-inbound FAIL by the hook",
        "RESULT R11-https-port SKIPPED HTTP 307",
        "remaining agro-matrix resources on exedev: 0",
    ]);
}

#[test]
fn vercel_runs_a_check_and_counts_by_its_tag_across_pages() {
    let mut home = with_program("vercel", VERCEL);
    home.run("remote check vercel --preflight").fails("set VERCEL_SCOPE");
    home.set("VERCEL_SCOPE", "team").set("MATRIX_TAG", "mine").write("vms/on-page-two/x", "");
    home.run("remote check vercel quick.sh --yes")
        .ok()
        .logs(&["RESULT A PASS fine", "remaining mine resources on vercel: 2"]);
    let calls = home.read("calls");
    for call in [
        " --vcpus 2 --timeout 42m --tag purpose=mine --non-persistent --scope team\n",
        " --timeout 120s --scope team -- bash -c true\n",
        "sandbox list --all --tag purpose=mine --scope team --cursor=c1\n",
    ] {
        assert!(calls.contains(call), "{call} in {calls}");
    }
    home.set("IMAGE", "debian").run("remote check vercel quick.sh --yes").exits(2, "vercel cannot boot a chosen image");
}

#[test]
fn no_destination_passes_for_an_option_and_no_name_for_a_path() {
    let mut home = with_program("ssh", "");
    home.set("PALISADE_SSH_HOST", "-oProxyCommand=true")
        .run("remote check ssh --preflight")
        .fails("cannot be an ssh destination");
    for id in ["..@host", "@host", "a/b@host", "a@-oProxyCommand=true", "host"] {
        home.set_rows(&[row("ssh", id, "booted", json!({"label": "job"}))]);
        home.run("remote rm job --box --yes").fails("was not destroyed");
    }
    assert_eq!(home.read("calls"), "");
    // A host that runs a forced command has given no answer.
    home.set("PALISADE_SSH_HOST", "host").run("remote check ssh --preflight").fails("did not run the command");
}

#[test]
fn a_signed_url_reaches_the_check_through_no_argument() {
    let mut home = with_program("ssh", EXE_DEV);
    home.write("work/mine.sh", r#"[ "${INSTALL_URL#*=hid}" = "den&a" ] && echo RESULT A PASS; echo SUMMARY fails=0"#);
    let done =
        home.set("INSTALL_URL", "https://a.test/i.sh?signature=hidden&a").run("remote check exedev mine.sh --yes");
    let (log, calls) = (done.ok().logs(&["RESULT A PASS"]).log(), home.read("calls"));
    assert!(calls.contains("setsid nohup") && !calls.contains("hidden") && !log.contains("hidden"), "{calls}");
}
