//! gh and glab.

use palisade_effects::effect::Effect;
use palisade_effects::text::is_one_of;
use palisade_eval::Call;
use palisade_eval::options::Options;
use palisade_policies::guard::RuleId;

use crate::network::{upload_file, upload_text};

const VALUED: &str = "-R -X -H -F -f -b -n -q --repo --method --header --field --raw-field --body --body-file --notes --notes-file \
                      --title --input --jq --json --hostname --env-file";

pub(crate) fn run(call: &mut Call) -> bool {
    if !is_one_of(call.name, "gh glab hub") {
        return false;
    }
    let options = Options::parse(call.args, VALUED);
    let method = options.texts("-X --method").last().unwrap_or_default().to_ascii_uppercase();
    match (options.operand(0), options.operand(1)) {
        _ if options.has("--help") => {}
        ("auth", "token") | ("config", "get") if options.has_subcommand("token|oauth_token") => call.print_token(),
        ("auth", "status") if options.has("-t --show-token") => call.print_token(),
        ("auth", "git-credential") => call.print_token(),
        // Storing a value as a secret is using it.
        ("auth" | "secret", "login" | "set") => {}
        ("pr" | "mr", "merge") if !options.has("--disable-auto") => call.record(Effect::MergePullRequest),
        ("api", path) if method == "PUT" && path.ends_with("/merge") => call.record(Effect::MergePullRequest),
        ("api", path)
            if method == "DELETE"
                && !["/labels/", "/comments/", "/reactions/", "/caches"].iter().any(|part| path.contains(part)) =>
        {
            call.destroys(RuleId::ForgeDelete, &options.operands);
        }
        (noun, "delete" | "delete-asset" | "remove") if !is_one_of(noun, "cache alias extension label run") => {
            call.destroys(RuleId::ForgeDelete, &options.operands)
        }
        ("repo", "sync") if options.has("--force") => {
            call.hazard(RuleId::GitForcePush, "resets a branch to its upstream")
        }
        (noun, verb) => {
            let is_upload =
                (noun == "gist" && verb == "create") || (noun == "release" && is_one_of(verb, "upload create"));
            let fields =
                options.values("-F --field").filter_map(|field| Some(field.with_text(field.text.split_once("=@")?.1)));
            let files = options.values("-F --body-file --notes-file --input").cloned().chain(fields);
            files
                .chain(options.from(2).iter().filter(|_| is_upload).cloned())
                .for_each(|file| upload_file(call, &file));
            options
                .values("-b -n --body --notes --title")
                .for_each(|text| call.reveal(text, palisade_effects::effect::Route::Uploaded));
            upload_text(call, &call.input());
        }
    }
    true
}
