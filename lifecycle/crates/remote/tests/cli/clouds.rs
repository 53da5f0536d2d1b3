//! E2B, Boat and Box, when they work and when they do not.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::remote::stand_ins::server::{Fault, Reply};
use crate::remote::stand_ins::{CLOUDS, Cloud, KEY};
use crate::remote::support::{Done, Home, eventually, finish, row, signal, write_program};

fn each_cloud(test: impl Fn(&'static str, &mut Home, &Cloud) + Sync) {
    std::thread::scope(|scope| {
        for name in CLOUDS {
            let test = &test;
            scope.spawn(move || {
                let mut home = Home::new();
                let cloud = Cloud::start(name, &mut home);
                test(name, &mut home, &cloud);
            });
        }
    });
}

/// The patterns for a create and for a command.
fn routes(name: &str) -> (&'static str, &'static str) {
    match name {
        "e2b" => ("POST /sandboxes", "POST /Start"),
        "boat" => ("POST /sandboxes", "POST /commands"),
        _ => ("POST /boxes", "POST /commands"),
    }
}

fn adopt(name: &str, home: &Home, cloud: &Cloud, is_paused: bool) -> String {
    let id = cloud.add(json!({}), is_paused).id;
    home.set_rows(&[row(name, &id, "booted", json!({"label": "job"}))]);
    id
}

#[test]
fn a_machine_is_created_used_and_destroyed() {
    each_cloud(|name, home, cloud| {
        home.run(&format!("remote create {name}")).fails("It may be billed");
        assert!(cloud.machines().is_empty());
        let created = home.run(&format!("remote create {name} --label job --ttl 60 --yes --json")).ok().json();
        let machine = &cloud.machines()[0];
        assert_eq!((&created["sandboxId"], &created["state"]), (&json!(machine.id), &json!("booted")));
        assert!(created["expiresAt"].is_string());
        let settings = &machine.settings;
        if name == "e2b" {
            assert_eq!((&settings["timeout"], &settings["autoPause"]), (&json!(60), &json!(true)));
            assert_eq!(settings["network"]["allowPublicTraffic"], false);
        } else {
            assert_eq!((&settings["ttlSeconds"], &settings["noEnv"]), (&json!(60), &json!(true)));
        }
        home.run(&format!("remote create {name} --label job --yes")).fails("has that label");

        let words = ["printf", "[%s]", "a b", "$HOME", "it's", "", "*;\n"];
        assert_eq!(finish(home.command("remote exec job --").args(words)).ok().stdout, "[a b][$HOME][it's][][*;\n]");
        assert_eq!(home.exec("job", "echo out; echo oops >&2; exit 3").exits(3, "oops").stdout, "out\n");

        home.run("remote rm job --box").fails("--box --yes");
        assert_eq!(cloud.machines().len(), 1);
        let removed = home.run("remote rm job --box --yes --json").ok().json();
        assert_eq!(removed, json!({"ok": true, "removed": machine.id, "boxStopped": true}));
        assert!(cloud.machines().is_empty() && home.rows().is_empty());
    });
}

#[test]
fn a_wish_that_would_be_ignored_is_refused() {
    each_cloud(|name, home, cloud| {
        let flag = if name == "e2b" { "--size large" } else { "--image debian" };
        home.run(&format!("remote create {name} {flag} --yes")).exits(2, &format!("{name} cannot"));
        assert!(cloud.server.all().is_empty());
    });
}

#[test]
fn a_paused_machine_is_resumed_for_a_command_but_not_to_be_destroyed() {
    each_cloud(|name, home, cloud| {
        let id = adopt(name, home, cloud, true);
        assert_eq!(home.exec("job", "echo awake").ok().stdout, "awake\n");
        // E2B would destroy this one when its time is up.
        assert_eq!(home.state_of(&id), if name == "e2b" { "paused" } else { "connected" });
        assert_eq!(cloud.machines()[0].is_paused, name == "e2b");
        home.set_rows(&[row(name, &cloud.add(json!({"autoPause": true}), true).id, "paused", json!({"label": "job"}))]);
        home.exec("job", "true").ok();
        assert!(!cloud.machines()[1].is_paused);

        adopt(name, home, cloud, true);
        cloud.server.reset();
        home.run("remote rm job --box --yes").ok();
        assert!(cloud.server.seen("DELETE").len() == 1 && cloud.server.seen("POST").is_empty());
    });
}

#[test]
fn a_create_is_repeated_under_one_key_and_makes_one_machine() {
    each_cloud(|name, home, cloud| {
        let create = routes(name).0;
        cloud.server.inject(create, [Fault::Answer(Reply::busy(429)), Fault::Answer(Reply::busy(503)), Fault::Hangup]);
        home.run(&format!("remote create {name} --yes")).ok();
        assert_eq!((cloud.server.seen(create).len(), cloud.machines().len(), home.rows().len()), (4, 1, 1));
    });
}

#[test]
fn a_machine_whose_every_answer_was_lost_is_found_and_destroyed() {
    each_cloud(|name, home, cloud| {
        let other = cloud.add(json!({"name": "palisade-other", "metadata": {"purpose": "palisade"}}), false).id;
        cloud.server.answer(routes(name).0, 4, Reply::busy(503));
        cloud.server.inject(routes(name).0, [Fault::Hangup]);
        let done = home.run(&format!("remote create {name} --yes")).fails("did not create a machine");
        if name == "box" {
            // It takes no name at a create, so there is nothing to know the machine by.
            assert!(done.stderr.contains("may exist"), "{done:?}");
        } else {
            assert_eq!(cloud.machines().iter().map(|machine| &machine.id).collect::<Vec<_>>(), [&other]);
        }
    });
}

#[test]
fn a_command_that_may_have_run_is_never_sent_again() {
    each_cloud(|name, home, cloud| {
        adopt(name, home, cloud, false);
        let malformed = [Reply::empty(200), Reply::new(200, "text/html", "<html>"), Reply::json(200, json!({}))];
        for fault in malformed.into_iter().chain([Reply::busy(502)]).map(Fault::Answer).chain([Fault::Hangup]) {
            cloud.server.reset();
            cloud.server.inject(routes(name).1, [fault]);
            home.exec("job", "true").fails("palisade: ");
            assert_eq!(cloud.server.seen(routes(name).1).len(), 1);
        }
    });
}

#[test]
fn boat_is_asked_again_when_it_says_that_it_ran_nothing() {
    let mut home = Home::new();
    let cloud = Cloud::start("boat", &mut home);
    adopt("boat", &home, &cloud, false);
    cloud.server.answer("POST /commands", 1, Reply::busy(429));
    cloud.server.answer("POST /commands", 1, Reply::json(409, json!({"code": "boat_starting"})));
    assert_eq!(home.exec("job", "echo once >> runs; cat runs").ok().stdout, "once\n");

    let finished = json!({"exitCode": 0, "stdout": "part", "stderr": "", "timedOut": false, "stdoutTruncated": true});
    cloud.server.answer("POST /commands", 1, Reply::json(200, finished).with("Sunset", "Fri, 01 Jan 2027"));
    assert!(home.exec("job", "true").fails("cut the command's output short").stderr.contains("ends on Fri, 01 Jan"));
    home.run("remote exec job --timeout 601 -- true").fails("600 s at most");
}

#[test]
fn only_a_definite_not_found_marks_a_row_gone() {
    each_cloud(|name, home, cloud| {
        let id = adopt(name, home, cloud, false);
        let replies = [
            Reply::empty(404),
            Reply::new(404, "text/html", "<h1>sandbox not found</h1>"),
            Reply::json(404, json!({"code": 404, "message": "no matching operation was found"})),
            Reply::json(401, json!({"message": format!("{KEY} is wrong")})),
            Reply::busy(429),
            Reply::busy(500),
            Reply::empty(302).with("Location", "/elsewhere"),
            Reply::empty(200),
            Reply::json(200, json!([])),
            Reply::new(200, "application/json", "{\"sandbox"),
        ];
        for fault in replies.into_iter().map(Fault::Answer).chain([Fault::Silence]) {
            home.set("PALISADE_HTTP_TIMEOUT", if matches!(fault, Fault::Silence) { "0.2" } else { "30" });
            cloud.server.reset();
            cloud.server.inject("GET", [fault.clone(), fault]);
            let done = home.run("remote list --json --reconcile").exits(0, "cannot probe");
            assert_eq!((&done.json()["reconciled"]["unknown"], home.state_of(&id).as_str()), (&json!(1), "booted"));
            assert!(!done.stderr.contains(KEY) && cloud.server.seen("GET /elsewhere").is_empty());
        }
        cloud.server.reset();
        home.set("PALISADE_HTTP_TIMEOUT", "").set_rows(&[row(name, "bx_missing", "paused", json!({}))]);
        home.run("remote list").ok();
        assert_eq!(home.state_of("bx_missing"), "gone");
    });
}

#[test]
fn a_row_outlasts_a_destroy_that_fails() {
    each_cloud(|name, home, cloud| {
        let id = adopt(name, home, cloud, false);
        cloud.server.answer("DELETE", 5, Reply::busy(500));
        let answer = home.run("remote rm job --box --yes --json").fails("").json();
        assert!(answer["ok"] == false && answer["error"].as_str().unwrap().contains("HTTP 500"), "{answer}");
        assert_eq!((cloud.server.seen("DELETE").len(), home.state_of(&id).as_str()), (5, "booted"));

        cloud.server.answer("DELETE", 1, Reply::empty(429).with("Retry-After", "3600"));
        home.run("remote rm job --box --yes").fails("HTTP 429");
        // The second request finds it gone.
        cloud.server.inject("DELETE", [Fault::Hangup]);
        home.run("remote rm job --box --yes").ok();
        assert!(cloud.machines().is_empty());
    });
}

#[test]
fn the_key_comes_from_agentprotos_file_unless_a_variable_has_one() {
    each_cloud(|name, home, _| {
        let (variable, preflight) =
            (format!("{}_API_KEY", name.to_uppercase()), format!("remote check {name} --preflight"));
        home.set(&variable, " ").run(&preflight).fails(&format!("set {variable}"));
        home.write(&format!(".agentproto/sandbox-creds/{name}.json"), format!("\u{feff}{{\"apiKey\": \"{KEY}\"}}\r\n"));
        assert_eq!(home.run(&preflight).exits(0, "cannot: ").stdout, format!("preflight ok: {name}\n"));
        home.set(&variable, "wrong").run(&preflight).fails("HTTP 401");
    });
}

#[test]
fn a_check_uploads_in_parts_and_counts_what_remains_across_pages() {
    each_cloud(|name, home, cloud| {
        let tagged = json!({"name": "agro-mx-old", "labels": {"purpose": "agro-matrix"}, "metadata": {"purpose": "agro-matrix"}});
        for settings in [&tagged, &json!({}), &json!({}), &json!({}), &tagged] {
            cloud.add(settings.clone(), false);
        }
        write_program(&home.path("work/build"), "echo palisade 9.9; exit");
        let padded = home.read("work/build") + &"#".repeat(9 << 20);
        home.write("work/build", padded);
        home.run(&format!("remote check {name} --yes --linux-binary build")).exits(0, "still has 2").logs(&[
            "RESULT F1-new-login-shell PASS palisade 9.9",
            "RESULT F4-empty-environment PASS",
            &format!("remaining agro-matrix resources on {name}: 2"),
        ]);
        assert_eq!(cloud.machines().len(), 5);
    });
}

#[test]
fn a_signal_does_not_wait_for_a_provider_that_is_silent() {
    each_cloud(|name, home, cloud| {
        home.set("PALISADE_HTTP_TIMEOUT", "600").write("work/quick.sh", "echo RESULT A PASS; echo SUMMARY");
        cloud.server.inject(routes(name).1, [Fault::Silence]);
        let mut child = home.start_check(&format!("remote check {name} quick.sh --yes"), "== create");
        eventually(|| !cloud.server.seen(routes(name).1).is_empty());
        signal(&child, Signal::SIGTERM);
        eventually(|| child.try_wait().unwrap().is_some());
        Done::from(child.wait_with_output().unwrap()).exits(143, "interrupted").logs(&["RUN DONE"]);
        assert!(cloud.machines().is_empty());
    });
}

#[test]
fn a_list_that_never_ends_is_no_count() {
    let mut home = Home::new();
    let cloud = Cloud::start("e2b", &mut home);
    home.write("work/quick.sh", "echo RESULT A PASS; echo SUMMARY fails=0");
    cloud.server.answer("GET /v2/sandboxes", 9, Reply::json(200, json!([])).with("x-next-token", "again"));
    home.run("remote check e2b quick.sh --yes")
        .fails("never end")
        .logs(&["remaining agro-matrix resources on e2b: unknown"]);
}

#[test]
fn a_matrix_is_followed_by_the_rows_from_outside() {
    each_cloud(|name, home, _| {
        home.write("work/agro-rows.sh", "echo RESULT A PASS; echo SUMMARY fails=0");
        home.run(&format!("remote check {name} ./agro-rows.sh --yes")).ok().logs(&[
            "RESULT R09-disconnect PASS",
            "RESULT R10-ssh-inbound SKIPPED no adapter hook",
            "RESULT R11-https-port PASS HTTP 200",
        ]);
    });
}

#[test]
fn boats_machines_are_private_and_what_it_only_accepted_is_checked() {
    let mut home = Home::new();
    let cloud = Cloud::start("boat", &mut home);
    home.run("remote create boat --label job --yes").ok();
    assert_eq!(cloud.machines()[0].settings["visibility"], "private");
    cloud.server.answer("DELETE", 1, Reply::json(202, json!({"operation": {"status": "blocked"}})));
    cloud.server.answer("GET", 1, Reply::json(404, json!({"code": "sandbox_not_found"})));
    home.run("remote rm job --box --yes").ok();

    home.write("work/quick.sh", "echo RESULT A PASS; echo SUMMARY fails=0");
    let theirs = json!({"id": "t", "state": "ready", "access": "use", "labels": {"purpose": "agro-matrix"}});
    cloud.server.answer("GET /sandboxes", 9, Reply::json(200, json!({"sandboxes": [theirs]})));
    home.run("remote check boat quick.sh --yes").ok().logs(&["remaining agro-matrix resources on boat: 0"]);
}

#[test]
fn boats_blocked_deletion_and_general_404_do_not_pass_for_a_machine_that_is_gone() {
    let mut home = Home::new();
    let cloud = Cloud::start("boat", &mut home);
    let id = home.run("remote create boat --label job --yes").ok().stdout.trim().to_owned();
    cloud.server.answer("DELETE", 1, Reply::json(202, json!({"operation": {"status": "blocked"}})));
    home.run("remote rm job --box --yes").fails("blocked the deletion");
    cloud.server.answer("GET", 2, Reply::json(404, json!({"code": "not_found"})));
    home.run("remote list").ok();
    assert_eq!(home.state_of(&id), "booted");
}
