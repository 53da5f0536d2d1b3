//! Reads what each package manager prints about its registries.

use anyhow::{Context, Result};
use palisade_http::BareUrl;
use serde_json::Value;

use super::unique::extend_with_new;

pub struct RegistrySettings {
    /// The main one first.
    pub registries: Vec<BareUrl>,
    pub environment: Vec<(String, String)>,
}

fn urls<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<BareUrl> {
    let mut urls = Vec::new();
    extend_with_new(&mut urls, texts.into_iter().filter_map(BareUrl::parse));
    urls
}

/// A variable that lists `urls`, unless there are none.
fn listing(name: &str, urls: &[BareUrl], separator: &str) -> Option<(String, String)> {
    let texts: Vec<_> = urls.iter().map(BareUrl::to_string).collect();
    (!urls.is_empty()).then(|| (name.into(), texts.join(separator)))
}

fn json(answer: &str) -> Result<Value> {
    // The parser's own error could quote the settings.
    serde_json::from_str(answer).ok().context("the package manager's answer is not JSON")
}

pub fn npm(config: &str) -> Result<RegistrySettings> {
    let config = json(config)?;
    let main = urls(config["registry"].as_str());
    let environment = listing("npm_config_registry", &main, "").into_iter().collect();
    let scoped = config.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with(":registry"));
    let mut registries = main;
    extend_with_new(&mut registries, urls(scoped.filter_map(|(_, url)| url.as_str())));
    Ok(RegistrySettings { registries, environment })
}

pub fn pip(help: &str, config: &str) -> RegistrySettings {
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
    settings
}

pub fn uv(listed: &str) -> RegistrySettings {
    let after = |flag| urls(listed.lines().filter_map(|line| line.strip_prefix(flag)));
    python_indexes(after("--index-url "), after("--extra-index-url "))
}

fn python_indexes(main: Vec<BareUrl>, extra: Vec<BareUrl>) -> RegistrySettings {
    let variables = [
        ("PIP_INDEX_URL", &main),
        ("UV_INDEX_URL", &main),
        ("PIP_EXTRA_INDEX_URL", &extra),
        ("UV_EXTRA_INDEX_URL", &extra),
    ];
    let environment = variables.into_iter().filter_map(|(name, urls)| listing(name, urls, " ")).collect();
    RegistrySettings { registries: [main, extra].concat(), environment }
}

/// No variable can replace cargo's source, so a mirror reaches a sandbox only through cargo's own settings file.
pub fn cargo(errors: &str) -> RegistrySettings {
    let quoted = errors.split('`').skip(1).step_by(2);
    let indexes = quoted.filter_map(|url| url.strip_suffix("config.json").or(url.strip_suffix("pa/li/palisade-probe")));
    RegistrySettings { registries: urls(indexes), environment: Vec::new() }
}

/// Like cargo, apt takes its sources from files alone. `read` gives the text of a file.
pub fn apt(sources: &str, read: impl Fn(&str) -> String) -> RegistrySettings {
    let mut registries = urls(sources.lines());
    // Cloud images name a file that lists the mirrors.
    for list in sources.lines().filter_map(|source| source.strip_prefix("mirror+file:")) {
        let mirrors = read(list.trim_end_matches('/'));
        extend_with_new(&mut registries, urls(mirrors.lines().filter_map(|line| line.split_whitespace().next())));
    }
    RegistrySettings { registries, environment: Vec::new() }
}

pub fn conda(info: &str) -> Result<RegistrySettings> {
    let info = json(info)?;
    // Each channel is listed once for each platform, and every channel has `noarch`.
    let channels = info["channels"].as_array().into_iter().flatten();
    let channels = channels.filter_map(|url| url.as_str()?.trim_end_matches('/').strip_suffix("/noarch"));
    // In the variable, a comma would start another channel.
    let channels = Vec::from_iter(channels.map(|url| url.replace(',', "%2C")));
    let registries = urls(channels.iter().map(String::as_str));
    Ok(RegistrySettings { environment: listing("CONDA_CHANNELS", &registries, ",").into_iter().collect(), registries })
}
