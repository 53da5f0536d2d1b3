//! Installs packages with whichever manager an image has.

use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use palisade_policies::settings::PackageName;
use palisade_process::Process;
use palisade_system::programs::{self, SearchPath};

/// The words for each step. An empty step is left out.
struct Manager {
    program: &'static str,
    refresh: &'static str,
    install: &'static str,
    clean: &'static str,
}

const MANAGERS: [Manager; 5] = [
    Manager { program: "dnf", refresh: "", install: "install -y", clean: "clean all" },
    Manager { program: "apt-get", refresh: "update", install: "install -y --no-install-recommends", clean: "clean" },
    Manager { program: "apk", refresh: "", install: "add --no-cache", clean: "" },
    // Arch does not support a partial upgrade.
    Manager { program: "pacman", refresh: "", install: "-Syu --noconfirm --needed", clean: "" },
    Manager {
        program: "zypper",
        refresh: "--non-interactive refresh",
        install: "--non-interactive install --no-recommends",
        clean: "--non-interactive clean --all",
    },
];

pub(super) fn install(packages: &[PackageName]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let search =
        SearchPath::parse(format!("{}:{}", env::var("PATH").unwrap_or_default(), programs::ROOTS_PATH).as_ref());
    let found = MANAGERS.iter().find_map(|manager| Some((manager, search.find(manager.program)?)));
    let (manager, program) = found.with_context(|| {
        let known = MANAGERS.map(|manager| manager.program).join(", ");
        format!("the base image has none of {known}; choose another image.base, or leave out image.packages")
    })?;
    let steps = [(manager.refresh, &[][..]), (manager.install, packages), (manager.clean, &[])];
    for (words, names) in steps.into_iter().filter(|(words, _)| !words.is_empty()) {
        let mut step = Command::new(&program);
        step.args(words.split(' ')).args(names.iter().map(PackageName::as_str)).stdin(Stdio::null());
        step.env("PATH", search.to_variable()).env("DEBIAN_FRONTEND", "noninteractive");
        let status = Process::new(step).run()?;
        ensure!(status.success(), "`{} {words}` failed ({status}); check image.packages", manager.program);
    }
    // These only take room.
    for cache in ["/var/lib/apt/lists", "/var/cache/pacman/pkg"] {
        fs::read_dir(cache).into_iter().flatten().flatten().for_each(|entry| drop(fs::remove_file(entry.path())));
    }
    Ok(())
}
