//! The options with which a container starts `palisade proxy serve`.

use palisade_access::egress::proxy_dirs::{ADDRESSES_FILE, LIST_FILE};

/// Each path is the container's. What is unset or empty is left out.
#[derive(Default)]
pub struct ServeOptions {
    pub listen: Option<String>,
    pub admin: Option<String>,
    pub allow_file: String,
    pub address_file: Option<String>,
    /// `-` is standard output.
    pub access_log: String,
    /// What a refusal tells the client to do about a host, and about an address.
    pub hints: Option<[String; 2]>,
    /// The folder of credentials and request rules.
    pub intercept: Option<String>,
    /// Further options, each as one word.
    pub more: Vec<String>,
}

impl ServeOptions {
    /// For a sandbox's proxy, which finds the lists that `palisade egress` writes in the folder `lists`.
    /// `owner_flag` takes `palisade egress` to this proxy.
    pub fn for_sandbox(lists: &str, access_log: &str, owner_flag: &str) -> Self {
        let allow = format!("palisade egress allow {owner_flag}");
        Self {
            allow_file: format!("{lists}/{LIST_FILE}"),
            address_file: Some(format!("{lists}/{ADDRESSES_FILE}")),
            access_log: access_log.into(),
            hints: Some([allow.clone(), format!("{allow} --address")]),
            more: vec!["--log-format=json".into(), "--drain=1".into()],
            ..Self::default()
        }
    }

    /// The options alone.
    pub fn words(&self) -> Vec<String> {
        let hint = |index: usize| self.hints.as_ref().map(|hints| &hints[index]);
        let word = |(name, value): (&str, Option<&String>)| Some(format!("--{name}={}", value?));
        let places = [
            ("listen", self.listen.as_ref()),
            ("admin", self.admin.as_ref()),
            ("allow-file", Some(&self.allow_file)),
            ("allow-address-file", self.address_file.as_ref()),
            ("access-log", Some(&self.access_log)),
        ];
        let rest = [("allow-hint", hint(0)), ("address-hint", hint(1)), ("intercept", self.intercept.as_ref())];
        places.into_iter().filter_map(word).chain(self.more.clone()).chain(rest.into_iter().filter_map(word)).collect()
    }

    /// The verb, and the options.
    pub fn command(&self) -> Vec<String> {
        ["proxy", "serve"].map(String::from).into_iter().chain(self.words()).collect()
    }
}
