//! Held edits of a masked environment file. They are kept by variable, so that no placeholder reaches the real file.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use palisade_policies::text;
use palisade_secrets::dotenv;
use palisade_secrets::environment_file::{self, Edits};

use super::{Body, Change, Held, Kind};
use crate::store::Digest;

/// Tells whether a text holds a stand-in for a secret.
pub type PlaceholderTest<'a> = &'a dyn Fn(&str) -> bool;

/// What the `real` file has for each variable of `edits`.
pub fn base_values(edits: &Edits, real: Option<Body>) -> BTreeMap<String, Digest> {
    let text = text::decode(real.as_ref().map_or(&[], Body::bytes)).text;
    edits.keys().filter_map(|name| Some((name.clone(), digest_of(&text, name)?))).collect()
}

fn digest_of(text: &str, name: &str) -> Option<Digest> {
    environment_file::value(text, name).map(|value| Digest::of(value.as_bytes()))
}

/// Those of `edits` that count, given the `real` file. A value that the operator has saved since wins.
pub fn in_effect(change: &Change, edits: &Edits, real: &Body) -> Edits {
    let (text, mut edits) = (text::decode(real.bytes()).text, edits.clone());
    edits.retain(|name, _| digest_of(&text, name).is_none_or(|now| change.base_values.get(name) == Some(&now)));
    edits
}

/// What accepting a change would make of a real file.
pub struct Merge {
    pub new: Body,
    /// The lines that change, before and after. No secret is among them.
    pub shown: [String; 2],
    /// The sandbox's edits that are not made: they have a placeholder, or the operator's value is a secret or newer.
    pub spared: Edits,
}

impl Merge {
    /// `None` for a change that is not an edit of an environment file.
    pub(super) fn of(
        held: &Held,
        change: &Change,
        real: Option<&Body>,
        has_placeholder: PlaceholderTest,
    ) -> Result<Option<Self>> {
        let nothing = Body::File { bytes: Vec::new(), mode: 0o600 };
        let real = real.unwrap_or(&nothing);
        let Body::File { bytes, mode } = real else { return Ok(None) };
        let edits = match &change.kind {
            Kind::Settings(edits) => edits.clone(),
            // The sandbox may have seen nothing of the real file, so it can only add to it.
            Kind::Write | Kind::Draft if let Body::File { bytes: written, .. } = held.body(&change.path)? => {
                let written = text::decode(&written).text;
                if bytes.is_empty() && !has_placeholder(&written) {
                    return Ok(None);
                }
                environment_file::edits("", &written)
            }
            _ => return Ok(None),
        };
        let text = str::from_utf8(bytes).context("the file is not UTF-8; save it as UTF-8")?;
        let mut taken = in_effect(change, &edits, real);
        taken.retain(|_, lines| !has_placeholder(&lines.concat()));
        environment_file::hidden_names(text).for_each(|name| _ = taken.remove(name));
        let old_line = |name: &String| Some(dotenv::line(name, environment_file::value(text, name)?) + "\n");
        Ok(Some(Self {
            new: Body::File { bytes: environment_file::with_edits(text, &taken).into(), mode: *mode },
            shown: [taken.keys().filter_map(old_line).collect(), environment_file::with_edits("", &taken)],
            spared: edits.into_iter().filter(|(name, _)| !taken.contains_key(name)).collect(),
        }))
    }
}
