//! Other tools' settings. What is converted can be stored, and holds only what that tool has a say in.

use palisade_integrations::import::{self, Conversion};
use palisade_policies::settings::Settings;
use palisade_sandbox::spec::ssh_and_kube::kube::Configs;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use super::scratch::Scratch;
use super::settings::assert_storable;

pub(super) fn agro(input: &[u8]) {
    let scratch = Scratch::new();
    let state = StateHome::at(&scratch.path("state")).expect("a state home");
    let host = Host {
        home: scratch.path(""),
        directory: scratch.path(""),
        variables: Default::default(),
        state,
        operator: Operator::ABSENT,
    };
    let file = scratch.file("agro.json", input);
    let Ok(imported) = import::agro::read_with(&host, &file, "box".parse().ok(), |_, _| ()) else { return };
    assert_storable(&imported.settings);
    let Settings { guard, access, acknowledge, .. } = imported.settings;
    assert!(guard == Default::default() && acknowledge.is_empty() && access.expose.is_empty());
    assert!(!imported.is_from_registry);
}

pub(super) fn openshell(input: &[u8]) {
    let mut into = Conversion::default();
    if import::openshell::convert(&Scratch::new().file("policy.yaml", input), &mut into).is_ok() {
        assert_storable(&into.settings);
        let access = std::mem::take(&mut into.settings.access);
        assert!(access.expose.is_empty() && access.write.is_empty() && into.settings == Settings::default());
    }
}

pub(super) fn safety_net(input: &[u8]) {
    let mut into = Conversion::default();
    if import::safety_net::convert(&Scratch::new().file("policy.json", input), &mut into).is_ok() {
        assert_storable(&into.settings);
        into.settings.guard = Default::default();
        assert_eq!(into.settings, Settings::default());
    }
}

/// One context leaves the host, and nothing that would run a program or name a file.
pub(super) fn kubeconfig(input: &[u8]) {
    let Ok(config) = serde_saphyr::from_slice::<serde_json::Value>(input) else { return };
    // These would have a file of this machine read.
    let text = config.to_string();
    if ["certificate-authority", "client-certificate", "client-key"]
        .iter()
        .any(|key| text.contains(&format!("{key}\":")))
    {
        return;
    }
    let configs = Configs(vec![("config".into(), config)]);
    let Some(kept) = configs.current().and_then(|name| configs.only(name, &[]).ok()) else { return };
    assert!(["contexts", "clusters", "users"].iter().all(|list| kept[list].as_array().is_some_and(|it| it.len() == 1)));
    assert!(["exec", "auth-provider", "tokenFile"].iter().all(|key| kept["users"][0]["user"].get(key).is_none()));
}
