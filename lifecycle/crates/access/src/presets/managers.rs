//! Asks each package manager which registries it uses. None of these questions goes over the network.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_http::BareUrl;
use palisade_policies::hosts::PackageManager::{self, Apt, Cargo, Conda, Go, Gradle, Maven, Npm, Pip, RubyGems};
use palisade_system::paths;
use sha2::{Digest, Sha256};

use super::manager_output::{self, RegistrySettings};
use super::runner::ManagerRunner;

/// A project with one dependency, so that cargo has to name its index.
const CARGO_PROBE: &str = "[package]\nname = \"asking\"\nversion = \"0.0.0\"\n[lib]\npath = \"lib.rs\"\n\
    [dependencies]\npalisade-probe = \"1\"\n[workspace]\n";
/// A project that needs no plugin to be validated.
const MAVEN_PROBE: &str = "<project><modelVersion>4.0.0</modelVersion><groupId>asking</groupId>\
    <artifactId>asking</artifactId><version>0</version><packaging>pom</packaging></project>";

struct ManagerConfig {
    programs: &'static [&'static str],
    /// How the names of its variables start, in any case.
    variables: &'static [&'static str],
    /// Its settings. A path starts at the root or at a variable.
    files: &'static [&'static str],
}

fn config_of(manager: PackageManager) -> ManagerConfig {
    match manager {
        Npm => ManagerConfig {
            programs: &["npm"],
            variables: &["NPM_CONFIG_"],
            files: &["HOME/.npmrc", "NPM_CONFIG_USERCONFIG/", "PREFIX/etc/npmrc", "/etc/npmrc"],
        },
        Pip => ManagerConfig {
            programs: &["pip3", "pip", "uv"],
            variables: &["PIP_", "UV_"],
            files: &[
                "PIP_CONFIG_FILE/",
                "HOME/.pip/pip.conf",
                "HOME/.config/pip/pip.conf",
                "HOME/.config/uv/uv.toml",
                "HOME/Library/Application Support/pip/pip.conf",
                "XDG_CONFIG_HOME/pip/pip.conf",
                "XDG_CONFIG_HOME/uv/uv.toml",
                "PREFIX/pip.conf",
                "/etc/pip.conf",
                "/etc/xdg/pip/pip.conf",
                "/etc/uv/uv.toml",
            ],
        },
        Cargo => ManagerConfig {
            programs: &["cargo"],
            variables: &["CARGO_HOME", "CARGO_REGISTRIES_CRATES_IO_PROTOCOL"],
            files: &["HOME/.cargo/config.toml", "HOME/.cargo/config", "CARGO_HOME/config.toml", "CARGO_HOME/config"],
        },
        Apt => ManagerConfig {
            programs: &["apt-get"],
            variables: &["APT_CONFIG"],
            files: &["APT_CONFIG/", "/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/mirrors"],
        },
        Conda => ManagerConfig {
            programs: &["micromamba", "mamba", "conda"],
            variables: &["CONDA_CHANNEL", "MAMBA_CHANNEL", "CONDARC", "MAMBARC"],
            files: &["CONDARC/", "MAMBARC/", "HOME/.condarc", "HOME/.mambarc", "PREFIX/.condarc", "/etc/conda"],
        },
        Go => ManagerConfig {
            programs: &["go"],
            variables: &["GOENV", "GONOPROXY", "GONOSUMDB", "GOPRIVATE", "GOPROXY", "GOSUMDB"],
            files: &["GOENV/", "HOME/.config/go/env", "XDG_CONFIG_HOME/go/env", "INSTALLED/go.env"],
        },
        Maven => ManagerConfig {
            programs: &["mvn"],
            variables: &["MAVEN_ARGS", "MAVEN_OPTS"],
            files: &["HOME/.m2/settings.xml", "HOME/.mavenrc", "INSTALLED/conf/settings.xml"],
        },
        Gradle => ManagerConfig {
            programs: &["gradle"],
            variables: &["GRADLE_USER_HOME"],
            files: &[
                "HOME/.gradle/gradle.properties",
                "HOME/.gradle/init.d",
                "HOME/.gradle/init.gradle",
                "HOME/.gradle/init.gradle.kts",
                "GRADLE_USER_HOME/gradle.properties",
                "GRADLE_USER_HOME/init.d",
                "GRADLE_USER_HOME/init.gradle",
                "GRADLE_USER_HOME/init.gradle.kts",
                "INSTALLED/init.d",
            ],
        },
        RubyGems => ManagerConfig {
            programs: &["ruby"],
            variables: &["BUNDLE_MIRROR", "BUNDLE_USER", "GEMRC"],
            files: &[
                "GEMRC/",
                "HOME/.gemrc",
                "HOME/.config/gem/gemrc",
                "XDG_CONFIG_HOME/gem/gemrc",
                "/etc/gemrc",
                "BUNDLE_USER_CONFIG/",
                "BUNDLE_USER_HOME/config",
                "HOME/.bundle/config",
            ],
        },
        _ => ManagerConfig { programs: &[], variables: &[], files: &[] },
    }
}

pub(super) fn find(manager: PackageManager, runner: &ManagerRunner) -> Result<PathBuf> {
    let programs = config_of(manager).programs;
    let found = programs.iter().find_map(|program| runner.find(program)).or_else(|| of_wrapper(manager, runner));
    found.with_context(|| {
        format!("there is no {} outside the project, so its registries cannot be looked up", programs.join(" or "))
    })
}

/// Many have Maven or Gradle only as their projects' wrapper scripts have unpacked it. Gives the latest of those.
fn of_wrapper(manager: PackageManager, runner: &ManagerRunner) -> Option<PathBuf> {
    let (variable, in_home, program) = match manager {
        Maven => ("MAVEN_USER_HOME", ".m2", "bin/mvn"),
        Gradle => ("GRADLE_USER_HOME", ".gradle", "bin/gradle"),
        _ => return None,
    };
    let moved = runner.variable(variable).filter(|folder| folder.is_absolute()).map(Path::to_owned);
    let versions = members(&moved.or_else(|| Some(runner.variable("HOME")?.join(in_home)))?.join("wrapper/dists"));
    let downloads = versions.iter().flat_map(|version| members(version));
    let programs = downloads.flat_map(|download| members(&download).into_iter().chain([download]));
    let programs = programs.map(|folder| folder.join(program));
    programs
        .filter(|program| paths::is_executable(program) && !runner.is_writable(program))
        .max_by_key(|program| fs::metadata(program).map(|file| file.ctime()).ok())
}

fn members(folder: &Path) -> Vec<PathBuf> {
    let mut members = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()));
    members.sort();
    members
}

/// Whether it takes seconds to answer, as it starts a Java.
pub(super) fn is_slow(manager: PackageManager) -> bool {
    matches!(manager, Maven | Gradle)
}

/// Where its settings would be.
pub(super) fn settings_files(manager: PackageManager, program: &Path, runner: &ManagerRunner) -> Vec<PathBuf> {
    let real = paths::resolve(program);
    let paths = config_of(manager).files.iter().filter_map(|file| {
        let (start, rest) = file.split_once('/')?;
        let start = match start {
            "" => Path::new("/"),
            "PREFIX" => program.parent()?.parent()?,
            "INSTALLED" => real.parent()?.parent()?,
            name => runner.variable(name).or_else(|| runner.variable(&name.to_lowercase()))?,
        };
        Some(if rest.is_empty() { start.into() } else { start.join(rest) })
    });
    paths.collect()
}

/// Changes when the manager's answer might. It takes only a few `stat` calls, and no secret goes into it.
pub(super) fn fingerprint(manager: PackageManager, program: &Path, runner: &ManagerRunner) -> String {
    let variables = config_of(manager).variables;
    let mut digest = Sha256::new();
    digest.update(program.as_os_str().as_encoded_bytes());
    for (name, value) in runner.variables() {
        let name = name.to_string_lossy().to_ascii_uppercase();
        if variables.iter().any(|start| name.starts_with(start))
            && !["AUTH", "KEY", "PASSWORD", "TOKEN"].iter().any(|secret| name.contains(secret))
        {
            let value = value.to_string_lossy();
            let words =
                value.split([' ', ',']).map(|word| BareUrl::parse(word).map_or(word.into(), |url| url.to_string()));
            digest.update(format!("{name}={:?}", words.collect::<Vec<_>>()));
        }
    }
    for path in settings_files(manager, program, runner) {
        for path in members(&path).iter().chain([&path]) {
            if let Ok(file) = fs::metadata(path) {
                digest.update(format!("{path:?} {} {} {}", file.len(), file.mtime(), file.mtime_nsec()));
            }
        }
    }
    hex::encode(&digest.finalize()[..16])
}

pub(super) fn ask(manager: PackageManager, program: &Path, runner: &ManagerRunner) -> Result<RegistrySettings> {
    let in_project =
        |files: &[(&str, &str)], words: &str| runner.output(program, &Vec::from_iter(words.split(' ')), files);
    let output = |words: &str| in_project(&[], words);
    let settings = match manager {
        // With --global, npm looks for no project in the folders above.
        Npm => manager_output::npm(&output("config list --json --global --no-update-notifier")?)?,
        Pip if program.ends_with("uv") => {
            manager_output::uv(&output("pip compile --offline --emit-index-url --no-header -")?)
        }
        Pip => pip(program, runner)?,
        Cargo => cargo(program, runner)?,
        Apt => manager_output::apt(&output("indextargets --no-release-info --format $(REPO_URI)")?, |list| {
            fs::read_to_string(list).unwrap_or_default()
        }),
        Conda => manager_output::conda(&output("info --json")?)?,
        Go => manager_output::go(&output("env -json GOPROXY GOSUMDB GOPRIVATE GONOPROXY GONOSUMDB")?)?,
        Maven => manager_output::maven(&in_project(&[("pom.xml", MAVEN_PROBE)], "-B -o -X validate")?),
        Gradle => {
            let files = [
                ("settings.gradle", "rootProject.name = 'asking'"),
                ("build.gradle", include_str!("../../data/ask.gradle")),
            ];
            manager_output::labelled(&in_project(&files, "--no-daemon --offline --quiet help")?)
        }
        RubyGems => manager_output::labelled(&in_project(&[("ask.rb", include_str!("../../data/ask.rb"))], "ask.rb")?),
        _ => anyhow::bail!("this version of Palisade cannot query that package manager"),
    };
    let names_any = !settings.registries.is_empty() || !settings.extras.is_empty();
    ensure!(names_any, "{} names no http or https registry", program.display());
    Ok(settings)
}

fn pip(program: &Path, runner: &ManagerRunner) -> Result<RegistrySettings> {
    // Only the help names the index when no setting does.
    let (help, config) = std::thread::scope(|scope| {
        let help = scope.spawn(|| runner.output(program, &["download", "--help"], &[]));
        let config = runner.output(program, &["config", "list"], &[]);
        (help.join().ok().context("asking pip for its registries failed").flatten(), config)
    });
    Ok(manager_output::pip(&help?, &config?))
}

/// No stable command prints cargo's index. Given a proxy that is not there, it says which file it could not fetch.
fn cargo(program: &Path, runner: &ManagerRunner) -> Result<RegistrySettings> {
    let directory = runner.directory_with(&[("Cargo.toml", CARGO_PROBE)])?;
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = runner.command(program, &directory);
    command.env_remove("no_proxy").env_remove("NO_PROXY").args(["generate-lockfile", "--color=never"]);
    let proxy = format!("http.proxy='{closed}'");
    for setting in [&proxy, "net.retry=0", "net.offline=false", "net.git-fetch-with-cli=false"] {
        command.args(["--config", setting]);
    }
    Ok(manager_output::cargo(&runner.run(&mut command)?.stderr_text()))
}
