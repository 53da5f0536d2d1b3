//! Programs with no description. One may be a wrapper, or a reader of the secret file that it is given.

use crate::eval::Call;
use crate::value::{Value, among};

/// Programs worth finding among another's arguments. Names that are also common subcommands are left out.
const GUARDED: &str = "git sh bash zsh sudo find xargs dd shred rsync terraform tofu pulumi kubectl helm docker aws gcloud az gh psql \
                       mysql redis-cli mongosh dropdb prisma npx rails printenv cat python python3 node perl ruby ssh crontab palisade";
const TAKES_CODE: &str = "-c -e -x --command --cmd --exec --run --shell";

fn starts_command(word: &str, next: Option<&str>) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    let is_path = word.starts_with("/bin/") || word.starts_with("/usr/");
    (name == word || is_path)
        && (among(name, GUARDED)
            || name.starts_with("mkfs.")
            || (among(name, "rm chmod chown") && next.is_some_and(|next| next.starts_with('-'))))
}

pub(super) fn run(call: &mut Call) {
    let arguments = call.args;
    for (at, word) in arguments.iter().enumerate().take(64) {
        let previous = at.checked_sub(1).map(|before| &arguments[before]);
        let is_after_dashes = previous.is_some_and(|previous| previous.is("--")) && word.is("rm env");
        if is_after_dashes || starts_command(&word.text, arguments.get(at + 1).map(|next| next.text.as_str())) {
            return call.run(&arguments[at..]);
        }
        let mut words = word.text.split_whitespace();
        if previous.is_some_and(|previous| previous.is(TAKES_CODE))
            && words.next().is_some_and(|first| starts_command(first, words.next()))
        {
            return call.shell(word);
        }
    }
    // A secret file after an option is being used, as in `--env-file .env`. As a bare operand it may well be shown.
    let mut output = call.input().transformed();
    output.origin.secret.take_if(|secret| secret.is_single());
    for (at, word) in arguments.iter().enumerate() {
        let is_operand = !word.text.starts_with('-') && (at == 0 || !arguments[at - 1].text.starts_with('-'));
        let is_suspect =
            || word.text.starts_with('/') || word.file_name().starts_with('.') || word.text.contains("id_");
        if is_operand && word.known().is_some() && is_suspect() && call.target(word).at_stake {
            output.origin.join(&call.read(word).origin);
        }
    }
    call.print(&Value { text: Value::unknown().text, origin: output.origin });
}
