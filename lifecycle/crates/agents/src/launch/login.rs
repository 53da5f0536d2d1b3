//! An agent's login file, and which changes to it count as a token refresh.

use serde_json::Value;

/// An agent's login file. Fields are JSON pointers.
pub struct LoginFile {
    pub file: &'static str,
    /// What a refresh replaces. Nothing else is taken back.
    pub refreshed: &'static [&'static str],
    /// What a refresh leaves alone. If one of these differs, someone logged in anew inside.
    pub identity: &'static [&'static str],
}

impl LoginFile {
    /// The host's login with the sandbox's tokens, if those look like a refresh.
    pub fn refresh(&self, ours: &[u8], theirs: &[u8]) -> Option<String> {
        let [original, theirs] = [ours, theirs].map(|bytes| serde_json::from_slice::<Value>(bytes).ok());
        let (original, theirs) = (original?, theirs?);
        if self.identity.iter().any(|field| original.pointer(field) != theirs.pointer(field)) {
            return None;
        }
        let mut merged = original.clone();
        for field in self.refreshed {
            let Some(old) = merged.pointer_mut(field) else { continue };
            let new = theirs.pointer(field)?;
            let is_token = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
            if !(new == old
                || old.is_number() && new.is_number()
                || old.is_string() && new.as_str().is_some_and(is_token))
            {
                return None;
            }
            *old = new.clone();
        }
        (merged != original).then(|| merged.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_refreshed_tokens_are_taken() {
        let login = LoginFile { file: "", refreshed: &["/token"], identity: &["/account"] };
        let refresh = |theirs: &str| login.refresh(br#"{"account":"a","token":"1"}"#, theirs.as_bytes());
        assert_eq!(refresh(r#"{"account":"a","token":"2","helper":"x"}"#).unwrap(), r#"{"account":"a","token":"2"}"#);
        for theirs in [r#"{"account":"b","token":"2"}"#, r#"{"account":"a"}"#, r#"{"account":"a","token":{}}"#, "{"] {
            assert_eq!(refresh(theirs), None, "{theirs}");
        }
    }
}
