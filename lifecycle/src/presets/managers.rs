//! Asks each package manager which registries it uses. None of these questions goes over the network.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use palisade_policies::hosts::PackageManager::{self, Apt, Cargo, Conda, Npm, Pip};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::extend_with_new;
use super::shell::Shell;
use super::url::Url;

/// A project with one dependency, so that cargo has to name its index.
const CARGO_PROBE: &str = "[package]\nname = \"asking\"\nversion = \"0.0.0\"\n[lib]\npath = \"lib.rs\"\n\
    [dependencies]\npalisade-probe = \"1\"\n[workspace]\n";

pub(super) struct Settings {
    /// The main one first.
    pub(super) registries: Vec<Url>,
    pub(super) environment: Vec<(String, String)>,
}

struct Facts {
    programs: &'static [&'static str],
    /// How the names of its variables start, in any case.
    variables: &'static [&'static str],
    /// Its settings. A path starts at the root or at a variable.
    files: &'static [&'static str],
}

fn facts(manager: PackageManager) -> Facts {
    match manager {
        Npm => Facts {
            programs: &["npm"],
            variables: &["NPM_CONFIG_"],
            files: &["HOME/.npmrc", "NPM_CONFIG_USERCONFIG/", "PREFIX/etc/npmrc", "/etc/npmrc"],
        },
        Pip => Facts {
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
        Cargo => Facts {
            programs: &["cargo"],
            variables: &["CARGO_HOME", "CARGO_REGISTRIES_CRATES_IO_PROTOCOL"],
            files: &["HOME/.cargo/config.toml", "HOME/.cargo/config", "CARGO_HOME/config.toml", "CARGO_HOME/config"],
        },
        Apt => Facts {
            programs: &["apt-get"],
            variables: &["APT_CONFIG"],
            files: &["APT_CONFIG/", "/etc/apt/sources.list", "/etc/apt/sources.list.d", "/etc/apt/mirrors"],
        },
        Conda => Facts {
            programs: &["micromamba", "mamba", "conda"],
            variables: &["CONDA_CHANNEL", "MAMBA_CHANNEL", "CONDARC", "MAMBARC"],
            files: &["CONDARC/", "MAMBARC/", "HOME/.condarc", "HOME/.mambarc", "PREFIX/.condarc", "/etc/conda"],
        },
        _ => Facts { programs: &[], variables: &[], files: &[] },
    }
}

pub(super) fn find(manager: PackageManager, shell: &Shell) -> Result<PathBuf> {
    let programs = facts(manager).programs;
    let found = programs.iter().find_map(|program| shell.find(program));
    found.with_context(|| format!("there is no {} outside the project to ask", programs.join(" or ")))
}

/// Changes when the manager's answer might. It takes only a few `stat` calls, and no secret goes into it.
pub(super) fn fingerprint(manager: PackageManager, program: &Path, shell: &Shell) -> String {
    let Facts { variables, files, .. } = facts(manager);
    let mut digest = Sha256::new();
    digest.update(program.as_os_str().as_encoded_bytes());
    for (name, value) in shell.variables() {
        let name = name.to_string_lossy().to_ascii_uppercase();
        if variables.iter().any(|start| name.starts_with(start))
            && !["AUTH", "KEY", "PASSWORD", "TOKEN"].iter().any(|secret| name.contains(secret))
        {
            let value = value.to_string_lossy();
            let words = value.split([' ', ',']).map(|word| Url::parse(word).map_or(word.into(), |url| url.to_string()));
            digest.update(format!("{name}={:?}", words.collect::<Vec<_>>()));
        }
    }
    let paths = files.iter().filter_map(|file| {
        let (start, rest) = file.split_once('/')?;
        let start = match start {
            "" => Path::new("/"),
            "PREFIX" => program.parent()?.parent()?,
            name => shell.variable(name).or_else(|| shell.variable(&name.to_lowercase()))?,
        };
        Some(if rest.is_empty() { start.into() } else { start.join(rest) })
    });
    for path in paths {
        let mut members: Vec<_> = fs::read_dir(&path).into_iter().flatten().flatten().map(|file| file.path()).collect();
        members.sort();
        for path in members.iter().chain([&path]) {
            if let Ok(file) = fs::metadata(path) {
                digest.update(format!("{path:?} {} {} {}", file.len(), file.mtime(), file.mtime_nsec()));
            }
        }
    }
    crate::crypto::hex(&digest.finalize()[..16])
}

pub(super) fn ask(manager: PackageManager, program: &Path, shell: &Shell) -> Result<Settings> {
    let settings = match manager {
        Npm => npm(program, shell),
        Pip if program.ends_with("uv") => uv(program, shell),
        Pip => pip(program, shell),
        Cargo => cargo(program, shell),
        Apt => apt(program, shell),
        Conda => conda(program, shell),
        _ => anyhow::bail!("this palisade cannot ask that package manager"),
    }?;
    ensure!(!settings.registries.is_empty(), "{} names no http or https registry", program.display());
    Ok(settings)
}

fn urls<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<Url> {
    let mut urls = Vec::new();
    extend_with_new(&mut urls, texts.into_iter().filter_map(Url::parse));
    urls
}

/// A variable that lists `urls`, unless there are none.
fn listing(name: &str, urls: &[Url], separator: &str) -> Option<(String, String)> {
    let texts: Vec<_> = urls.iter().map(Url::to_string).collect();
    (!urls.is_empty()).then(|| (name.into(), texts.join(separator)))
}

fn json(program: &Path, shell: &Shell, arguments: &[&str]) -> Result<Value> {
    // The parser's own error could quote the settings.
    serde_json::from_str(&shell.output(program, arguments)?).ok().context("the package manager's answer is not JSON")
}

fn npm(program: &Path, shell: &Shell) -> Result<Settings> {
    // With --global, npm looks for no project in the folders above.
    let config = json(program, shell, &["config", "list", "--json", "--global", "--no-update-notifier"])?;
    let main = urls(config["registry"].as_str());
    let environment = listing("npm_config_registry", &main, "").into_iter().collect();
    let scoped = config.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with(":registry"));
    let mut registries = main;
    extend_with_new(&mut registries, urls(scoped.filter_map(|(_, url)| url.as_str())));
    Ok(Settings { registries, environment })
}

fn pip(program: &Path, shell: &Shell) -> Result<Settings> {
    // Only the help names the index when no setting does.
    let (help, config) = std::thread::scope(|scope| {
        let help = scope.spawn(|| shell.output(program, &["download", "--help"]));
        let config = shell.output(program, &["config", "list"]);
        (help.join().ok().context("asking pip failed").flatten(), config)
    });
    let (help, config) = (help?, config?);
    let setting = |key: &'static str| {
        let values =
            config.lines().filter_map(move |line| line.split_once('=').filter(|(name, _)| name.ends_with(key)));
        values.flat_map(|(_, value)| value.trim_matches('\'').split("\\n").flat_map(str::split_whitespace))
    };
    let default = help.split_once("--index-url <url>").and_then(|(_, rest)| rest.split_once("(default"));
    let default = default.and_then(|(_, rest)| Some(rest.split_whitespace().next()?.trim_end_matches([')', '.'])));
    let mut settings = python_indexes(urls(default), urls(setting(".extra-index-url")));
    let is_registry = |host: &&str| {
        settings.registries.iter().any(|url| url.authority() == *host || url.destination.host.to_string() == *host)
    };
    let trusted: Vec<_> = setting(".trusted-host").filter(is_registry).collect();
    settings.environment.extend((!trusted.is_empty()).then(|| ("PIP_TRUSTED_HOST".into(), trusted.join(" "))));
    Ok(settings)
}

fn uv(program: &Path, shell: &Shell) -> Result<Settings> {
    let listed = shell.output(program, &["pip", "compile", "--offline", "--emit-index-url", "--no-header", "-"])?;
    let after = |flag| urls(listed.lines().filter_map(|line| line.strip_prefix(flag)));
    Ok(python_indexes(after("--index-url "), after("--extra-index-url ")))
}

fn python_indexes(main: Vec<Url>, extra: Vec<Url>) -> Settings {
    let variables = [
        ("PIP_INDEX_URL", &main),
        ("UV_INDEX_URL", &main),
        ("PIP_EXTRA_INDEX_URL", &extra),
        ("UV_EXTRA_INDEX_URL", &extra),
    ];
    let environment = variables.into_iter().filter_map(|(name, urls)| listing(name, urls, " ")).collect();
    Settings { registries: [main, extra].concat(), environment }
}

/// No stable command prints cargo's index. Given a proxy that is not there, it says which file it could not fetch.
///
/// No variable can replace cargo's source, so a mirror reaches a sandbox only through cargo's own settings file.
fn cargo(program: &Path, shell: &Shell) -> Result<Settings> {
    let directory = shell.empty_directory()?;
    fs::write(directory.path().join("Cargo.toml"), CARGO_PROBE)?;
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = shell.command(program, &directory);
    command.env_remove("no_proxy").env_remove("NO_PROXY").args(["generate-lockfile", "--color=never"]);
    let proxy = format!("http.proxy='{closed}'");
    for setting in [&proxy, "net.retry=0", "net.offline=false", "net.git-fetch-with-cli=false"] {
        command.args(["--config", setting]);
    }
    let errors = shell.run(&mut command)?.errors;
    let quoted = errors.split('`').skip(1).step_by(2);
    let indexes = quoted.filter_map(|url| url.strip_suffix("config.json").or(url.strip_suffix("pa/li/palisade-probe")));
    Ok(Settings { registries: urls(indexes), environment: Vec::new() })
}

/// Like cargo, apt takes its sources from files alone.
fn apt(program: &Path, shell: &Shell) -> Result<Settings> {
    let sources = shell.output(program, &["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])?;
    let mut registries = urls(sources.lines());
    // Cloud images name a file that lists the mirrors.
    for list in sources.lines().filter_map(|source| source.strip_prefix("mirror+file:")) {
        let mirrors = fs::read_to_string(list.trim_end_matches('/')).unwrap_or_default();
        extend_with_new(&mut registries, urls(mirrors.lines().filter_map(|line| line.split_whitespace().next())));
    }
    Ok(Settings { registries, environment: Vec::new() })
}

fn conda(program: &Path, shell: &Shell) -> Result<Settings> {
    let info = json(program, shell, &["info", "--json"])?;
    // Each channel is listed once for each platform, and every channel has `noarch`.
    let channels = info["channels"].as_array().into_iter().flatten();
    let registries = urls(channels.filter_map(|url| url.as_str()?.trim_end_matches('/').strip_suffix("/noarch")));
    Ok(Settings { environment: listing("CONDA_CHANNELS", &registries, ",").into_iter().collect(), registries })
}
