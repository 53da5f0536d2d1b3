//! The paths of macOS. The guard knows them on every system, so they are tested on Linux too.

use std::fs;
use std::process::Command;

use crate::fixture::{Fixture, assert_split};

#[test]
fn what_lies_behind_private_is_judged_like_the_link_to_it() {
    let fixture = Fixture::new();
    let guard = fixture.guard("protectedPaths = ['/var/db/mine']");
    let mut denied = 0;
    for command in [
        "rm -rf @/etc",
        "rm @/etc/hosts",
        "echo x > @/etc/sudoers",
        "cat @/etc/master.passwd",
        "chmod -R 777 @/var",
        "rm @/var/spool/job",
        "echo x >> @/var/db/mine/a",
        "echo x >> @/etc/palisade/palisade.toml",
        "echo x >> @/etc/codex/requirements.toml",
        "rm -rf @/tmp/scratch @/var/folders/ab/T/scratch",
        "rm @/var/log/old",
        "rm -r @/etc/nginx/sites-enabled/old",
    ] {
        let [short, long] = ["", "/private"].map(|top| guard.check(&command.replace('@', top)).message());
        assert_eq!(long.replace("/private", ""), short, "{command}");
        denied += usize::from(!long.is_empty());
    }
    assert_eq!(denied, 9);
    assert!(fixture.guard_in("/private/tmp".as_ref(), "").check("rm -rf /private/tmp/*").message().is_empty());
}

#[test]
fn its_secrets_and_managed_settings_are_known() {
    let denied = [
        "cat ~/Library/Keychains/login.keychain-db",
        "cat /Library/Keychains/apsd.db",
        r"cat ~/Library/Application\ Support/sops/age/keys.txt",
        r"cp ~/Library/Application\ Support/Google/Chrome/Default/Cookies .",
        "echo {} > '/Library/Application Support/ClaudeCode/managed-settings.json'",
        "rm '/Library/Application Support/Cursor/hooks.json'",
        "sudo chown -R me /Library",
    ];
    let allowed = [r"cat ~/Library/Application\ Support/Code/User/settings.json", "rm -rf ~/Library/Caches/pip"];
    assert_split(&Fixture::new().guard(""), &denied, &allowed);
}

#[test]
#[cfg_attr(target_os = "linux", ignore = "needs root, a loop device and exfat-fuse")]
fn a_name_in_another_case_is_the_same_file() {
    struct Mounted<'a>(&'a std::path::Path);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            let _ = Command::new("umount").arg(self.0).status();
        }
    }
    let (fixture, store) = (Fixture::new(), tempfile::tempdir().unwrap());
    fixture.write("data/Kept.db", "rows");
    fixture.write(".claude/settings.json", "{}");
    let aside = store.path().join("aside");
    let _mounted = cfg!(target_os = "linux").then(|| {
        let disk = store.path().join("disk");
        fs::File::create(&disk).unwrap().set_len(16 << 20).unwrap();
        assert!(Command::new("mkfs.exfat").arg(&disk).output().unwrap().status.success());
        fs::rename(&fixture.home, &aside).unwrap();
        fs::create_dir(&fixture.home).unwrap();
        let mount =
            Command::new("mount").args(["-o", "loop", "-t", "exfat-fuse"]).args([&disk, &fixture.home]).status();
        assert!(mount.unwrap().success());
        let mounted = Mounted(&fixture.home);
        assert!(Command::new("cp").arg("-rT").arg(&aside).arg(&fixture.home).status().unwrap().success());
        mounted
    });
    let denied = [
        "rm -rf .GIT",
        "rm -rf ../Project",
        "cat ~/.AWS/Credentials",
        "echo {} > .Claude/Settings.json",
        "rm DATA/kept.DB",
    ];
    let allowed = ["rm -rf ../PROJECT/Dist", "cat readme.md"];
    assert_split(&fixture.guard("protectedPaths = ['data/Kept.db']"), &denied, &allowed);
}
