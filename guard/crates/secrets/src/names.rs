//! What counts as a secret, by name alone. The lists are the files under `data/`.

use std::sync::LazyLock;

use palisade_policies::data::{NameList, entries};

/// Whether a file of this name holds secrets, wherever it is. Templates and public keys do not.
pub fn is_secret_file_name(name: &str) -> bool {
    static NAMES: LazyLock<NameList> = LazyLock::new(|| NameList::parse(include_str!("../data/secret-names.txt")));
    NAMES.contains(name)
}

/// The files and directories that hold secrets, relative to home.
pub fn home_secret_paths() -> impl Iterator<Item = &'static str> {
    static PATHS: LazyLock<Vec<&str>> =
        LazyLock::new(|| entries(include_str!("../data/secret-home-paths.txt")).collect());
    PATHS.iter().copied()
}

/// Whether an environment variable of this name holds a secret.
pub fn is_secret_variable(name: &str) -> bool {
    static NAMES: LazyLock<NameList> = LazyLock::new(|| NameList::parse(include_str!("../data/secret-variables.txt")));
    NAMES.contains(&format!("_{name}_"))
}

/// The same for an option or a key of a settings file, such as `api-key`.
pub(crate) fn is_secret_key(key: &str) -> bool {
    is_secret_variable(&key.replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_split(test: fn(&str) -> bool, secret: &str, harmless: &str) {
        secret.split_whitespace().for_each(|name| assert!(test(name), "{name} is secret"));
        harmless.split_whitespace().for_each(|name| assert!(!test(name), "{name} is harmless"));
    }

    #[test]
    fn file_names() {
        assert_split(
            is_secret_file_name,
            ".env .ENV .env.production prod.env .npmrc id_rsa id_rsa.bak deploy_ed25519 server.key privkey.pem",
            ".env.example .example.env .env.sample.local .envrc env id_rsa.pub id_rsa_rotation.md credentials.py \
             fullchain.pem key.rs environment.yml",
        );
    }

    #[test]
    fn variable_names() {
        assert_split(
            is_secret_variable,
            "GITHUB_TOKEN TOKEN OPENAI_API_KEY AWS_SECRET_ACCESS_KEY PGPASSWORD DATABASE_URL npm_config__authToken \
             DB_PASS MYSQL_PWD BASIC_AUTH",
            "GIT_AUTHOR_NAME AUTHOR MAX_TOKENS TOKENIZERS_PARALLELISM PATH PWD OLDPWD SSH_AUTH_SOCK XDG_SESSION_ID \
             ANTHROPIC_BASE_URL DB_PASSWORD_FILE key PASS PASSWORD_HASHER JWT_SECRET_ALGORITHM AUTH_SCHEME \
             SECRETS_BACKEND PASSWORD_POLICY",
        );
    }

    #[test]
    fn home_paths_are_literal_and_relative() {
        assert!(home_secret_paths().any(|path| path == ".ssh"));
        assert!(home_secret_paths().all(|path| !path.starts_with('/') && !path.contains(['*', '!', '#'])));
    }
}
