//! Files and archives from a release server.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Shop;
use crate::support::fixture::Done;

#[test]
fn each_format_is_installed_and_removed_exactly() {
    let shop = Shop::new(
        None,
        "mkdir -p pack/bin ~/.local/bin; cp program pack/bin/demo; chmod u+s pack/bin/demo; echo mine > ~/.local/bin/mine
         gzip -k program; tar czf pack.tgz pack; tar cf pack.tar pack
         (cat program; echo exit; head -c 3000000 /dev/zero) > large",
    );
    let (tar, tbz) = (File::open(shop.it.home.join("www/pack.tar")), File::create(shop.it.home.join("www/pack.tbz")));
    std::io::copy(&mut bzip2::read::BzEncoder::new(tar.unwrap(), Default::default()), &mut tbz.unwrap()).unwrap();
    let (members, receipt) = ("programs.demo = 'pack/bin/demo'", "./share/palisade/tool-demo.json");
    for (file, fields, more) in [
        ("large", "format = 'plain'".to_owned(), ""),
        ("program.gz", "format = 'gz'".into(), ""),
        ("pack.tbz", format!("format = 'tar.bz2'\n{members}"), ""),
        ("pack.tgz", format!("format = 'tar.gz'\n{members}\ninto = 'lib/demo'"), " ./lib/demo/pack/bin/demo"),
    ] {
        let pin = shop.digest(file).to_uppercase();
        shop.catalog(&format!("\u{feff}[[tool.demo.download]]\r\nurl = 'ORIGIN/{file}'\r\nsha256 = '{pin}'\n{fields}"));
        shop.has("tool demo", "absent");
        let done = shop.run("tool install demo");
        done.ok()
            .prints("demo is installed: demo 1.0")
            .stderr_contains("the pinned one")
            .stderr_contains("not on your PATH");
        assert_eq!(done.stderr.contains("2.9 of 2.9 MiB (100%)"), file == "large", "{done:#?}");
        shop.files().prints(&format!("./bin/demo ./bin/mine{more} {receipt}"));
        shop.it.host("~/.local/bin/demo; find ~/.local -perm /6000").ok().prints("demo 1.0");
        shop.has("tool demo", "installed");
        shop.run("tool install demo").ok().never_shows("downloading");
        shop.catalog("");
        if !more.is_empty() {
            shop.it.host("sleep 0.05; cd $(find ~/.local/lib -mindepth 1 -type d | tail -1); touch notes").ok();
            shop.run("tool uninstall demo").fails().stderr_contains("notes is newer than the install");
            shop.it.host("find ~/.local -name notes -delete").ok();
        }
        shop.run("tool uninstall demo").ok().prints("demo is removed");
        shop.files().prints("./bin/mine");
    }
}

#[test]
fn a_failed_upgrade_keeps_the_old_version() {
    let shop = Shop::new(
        None,
        r"sed s/1.0/2.0/ program > newer; printf '#!/bin/sh\nexit 3\n' > faulty; ln -s /bin/sh out; tar czf out.tgz out
          gzip -c newer | head -c 30 > cut.gz",
    );
    let offer = |fields: &str| shop.catalog(&format!("[[tool.demo.download]]\n{fields}"));
    offer("url = 'ORIGIN/program'");
    shop.run("tool install demo").ok().stderr_contains("no hash is pinned");
    for (fields, fault) in [
        (format!("url = 'ORIGIN/newer'\nsha256 = '{}'", shop.digest("program")).as_str(), "and should be"),
        ("url = 'ORIGIN/missing'", "answered 404"),
        ("url = 'ORIGIN/faulty'", "`demo --version` failed"),
        ("url = 'ORIGIN/cut.gz'\nformat = 'gz'", "cannot unpack"),
        ("url = 'ORIGIN/out.tgz'\nformat = 'tar.gz'\nprograms.demo = 'out'", "holds no file out"),
        ("url = 'ORIGIN/newer'\narch.vax = 'vax'", "no build for"),
    ] {
        offer(fields);
        shop.run("tool install demo").fails().stderr_contains(fault);
        shop.it.host("~/.local/bin/demo").prints("demo 1.0");
        shop.files().prints("./bin/demo ./share/palisade/tool-demo.json");
        shop.has("tool demo", "installed");
    }
    offer("url = 'ORIGIN/newer'");
    shop.run("tool install demo").ok().prints("demo is installed: demo 2.0");
    shop.it.host("rm ~/.local/bin/demo").ok();
    shop.has("tool demo", "broken");
    shop.run("tool install demo").ok().prints("demo is installed: demo 2.0");
}

#[test]
fn the_users_own_files_are_neither_replaced_nor_removed() {
    let shop = Shop::new(None, "mkdir -p ~/.local/bin; sed s/1.0/mine/ program > mine; install mine ~/.local/bin/demo");
    shop.catalog("[[tool.demo.download]]\nurl = 'ORIGIN/program'");
    shop.has("tool demo", "external");
    shop.run("tool install demo").ok().never_shows("downloading");
    shop.run("tool install demo --force").fails().stderr_contains("move that away");
    shop.run("tool uninstall demo --force").ok();
    shop.it.host("~/.local/bin/demo; rm ~/.local/bin/demo").prints("demo mine");

    shop.run("tool install demo").ok();
    shop.it.host("install ~/www/mine ~/.local/bin/demo").ok();
    shop.run("tool uninstall demo").fails().stderr_contains("has changed").stderr_contains("--force");
    shop.it.host("sed -i s,bin/demo,../www/mine, ~/.local/share/palisade/tool-demo.json").ok();
    shop.run("tool uninstall demo --force").fails().stderr_contains("damaged");
    shop.it.host("sed -i s,../www/mine,bin/demo, ~/.local/share/palisade/tool-demo.json").ok();
    shop.run("tool uninstall demo --force").ok();
    shop.files().prints("");
}

#[test]
fn an_interrupted_download_installs_nothing() {
    let shop = Shop::new(None, "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for (signal, says) in [(None, "cut short"), (Some(Signal::SIGINT), "interrupted"), (Some(Signal::SIGKILL), "")] {
        shop.catalog(&format!("[[tool.demo.download]]\nurl = 'http://{}/x'", listener.local_addr().unwrap()));
        let child = shop.it.palisade(&["tool", "install", "demo", "--host"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut client = listener.accept().unwrap().0;
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        // What arrives would pass the entry's check.
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n#!/bin/sh\necho demo 0\n").unwrap();
        match signal {
            Some(signal) => kill(Pid::from_raw(child.id().try_into().unwrap()), signal).unwrap(),
            None => drop(client),
        }
        Done::from(child.wait_with_output().unwrap()).fails().stderr_contains(says);
        shop.has("tool demo", "absent");
        assert_eq!(shop.files().stdout.contains("staging"), signal == Some(Signal::SIGKILL));
    }
    shop.catalog("[[tool.demo.download]]\nurl = 'ORIGIN/program'");
    shop.it.host("for n in 1 2 3; do palisade tool install demo --host & done | grep -c already").prints("2");
    shop.files().prints("./bin/demo ./share/palisade/tool-demo.json");
}
