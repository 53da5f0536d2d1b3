//! The command lines of clouds and hosting platforms.

use std::rc::Rc;

use palisade_effects::effect::Route;
use palisade_effects::selection::Selection;
use palisade_effects::text::is_one_of;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, fs};
use palisade_policies::guard::RuleId;
use palisade_secrets::is_secret_variable;

use crate::fetch::fetch_object;

const VALUED: &str = "-n -g -o -a -x --profile --region --output --query --endpoint-url --project --account --format --zone --name \
                      --resource-group --subscription --exclude --include --app --filter --message --description --bucket --key";

pub(crate) fn run(call: &mut Call) -> bool {
    if !is_one_of(
        call.name,
        "aws gcloud gsutil bq az azcopy rclone s3cmd s5cmd mc doctl heroku fly flyctl vercel netlify wrangler firebase railway hcloud linode-cli oci pscale turso neonctl",
    ) {
        return false;
    }
    let options = Options::parse(
        call.args,
        if is_one_of(call.name, "gsutil rclone") { "-x -h -o --exclude --include" } else { VALUED },
    );
    let is_harmless = options.is_dry_run()
        || options.has_subcommand("help")
        || options.has("--generate-cli-skeleton")
        || (is_one_of(call.name, "gsutil rclone") && options.has("-n"));
    if is_harmless {
        return true;
    }
    if let Some(at) =
        options.operands.iter().take(3).position(|word| word.is("cp mv sync rsync copy move put mirror copyto"))
    {
        transfer(call, &options, &options.operands[at], options.from(at + 1));
    } else if let Some(key) = options.value("--key").filter(|_| options.has_subcommand("s3api get-object")) {
        options.from(2).iter().for_each(|file| fetch_object(call, key, file, false));
    } else if destroys(call.name, &options) {
        call.destroys(RuleId::CloudDelete, &options.operands);
    }
    if prints_credential(call.name, &options) {
        call.print_token();
    }
    true
}

fn destroys(program: &str, options: &Options) -> bool {
    let verb = options.operand(1);
    let is_many = options.has("-r -R --recursive") || options.operands.iter().any(|object| object.text.contains('*'));
    match program {
        "aws" if options.operand(0) == "s3" => verb == "rb" || (verb == "rm" && is_many),
        "aws" => {
            let is_routine = is_one_of(
                verb,
                "delete-message delete-message-batch delete-tags delete-object delete-item delete-change-set",
            );
            !is_routine
                && ["delete-", "terminate-", "purge-", "batch-delete-", "schedule-key-deletion", "close-account"]
                    .iter()
                    .any(|start| verb.starts_with(start))
        }
        "gcloud" if options.has_subcommand("storage rm") => is_many,
        "gsutil" | "s3cmd" | "s5cmd" | "mc" | "azcopy" => {
            options.has_subcommand("rb") || (options.has_subcommand("rm|del|remove") && is_many)
        }
        "rclone" => options.has_subcommand("purge|delete"),
        "bq" => options.has_subcommand("rm"),
        "gcloud" | "az" => {
            options.has_subcommand("delete|delete-batch|purge|destroy")
                && !is_one_of(options.operand(0), "config extension components")
        }
        _ => {
            let is_verb = |word: &Value| {
                is_one_of(word.text.rsplit(':').next().unwrap_or_default(), "delete destroy terminate remove rm reset")
            };
            options.operands.iter().take(4).any(is_verb) && !options.has_subcommand("env|config|alias|plugins|context")
        }
    }
}

fn prints_credential(program: &str, options: &Options) -> bool {
    match program {
        "aws" if asks_for_label(options) => false,
        "aws" => {
            (options.has_subcommand("configure get") && is_secret_variable(&options.operand(2).replace('.', "_")))
                || options.has_subcommand("export-credentials|get-secret-value|batch-get-secret-value|get-login-password|get-login|get-authorization-token")
                || options.has_subcommand("get-session-token|assume-role|get-federation-token|create-access-key|get-token|generate-db-auth-token")
                || options.has("--with-decryption")
        }
        "gcloud" => options.has_subcommand("print-access-token|print-identity-token|print-refresh-token|config-helper") || options.has_subcommand("versions access"),
        "az" => {
            options.has_subcommand("get-access-token|show-connection-string|create-for-rbac|list-keys")
                || options.has_subcommand("secret show")
                || options.has_subcommand("keys list")
                || options.has_subcommand("credential show|reset")
        }
        "heroku" => options.has_subcommand("auth:token|pg:credentials:url") || options.operand(0) == "config" || (options.has_subcommand("config:get") && is_secret_variable(options.operand(1))),
        "rclone" => options.has_subcommand("config show|dump"),
        _ => options.has_subcommand("auth token") || options.has_subcommand("tokens create") || (program == "railway" && options.operand(0) == "variables" && !options.has("--set")),
    }
}

/// Whether a query such as `Parameters[].Name` is a plain path to a field that is no secret.
fn asks_for_label(options: &Options) -> bool {
    let is_label = |query: &Value| {
        query.text.chars().all(|c| c.is_ascii_alphanumeric() || ".[]*".contains(c))
            && is_one_of(query.text.rsplit('.').next().unwrap_or_default(), "Name ARN Type Version VersionId")
    };
    is_one_of(options.operand(0), "ssm secretsmanager")
        && !options.has("--debug")
        && options.value("--query").is_some_and(is_label)
}

fn transfer(call: &mut Call, options: &Options, verb: &Value, operands: &[Value]) {
    let Some((destination, sources)) = operands.split_last() else { return };
    let is_remote = |path: &Value| path.text.split('/').next().is_some_and(|first| first.contains(':'));
    let mirrors = options.has("--delete -d --delete-unmatched-destination-objects --remove --delete-removed")
        || (call.name == "rclone" && verb.is("sync"));
    if is_remote(destination) {
        let selection = Rc::new(Selection::of(std::iter::empty(), options.texts("--exclude"), call.budget()));
        for source in sources.iter().filter(|source| !is_remote(source)) {
            let content = fs::read_tree(call, source, &selection);
            call.reveal(&content, Route::Uploaded);
        }
        if mirrors {
            call.destroys(RuleId::CloudDelete, &options.operands);
        }
    } else if mirrors {
        fs::delete(call, &destination.beneath(Rc::default()), true);
    } else if verb.is("cp mv copyto") && !options.has("-r -R --recursive") {
        let keeps = options.has("--no-clobber --no-overwrite");
        for object in sources.iter().filter(|source| is_remote(source)) {
            fetch_object(call, object, destination, keeps);
        }
    }
}
