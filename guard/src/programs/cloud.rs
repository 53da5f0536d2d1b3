//! The command lines of clouds and hosting platforms.

use std::rc::Rc;

use palisade_policies::guard::RuleId;
use palisade_policies::secrets::is_secret_variable;

use super::fetch::fetch_object;
use crate::disk::Selection;
use crate::effect::Route;
use crate::eval::Call;
use crate::options::Options;
use crate::value::{Value, among};

const VALUED: &str = "-n -g -o -a -x --profile --region --output --query --endpoint-url --project --account --format --zone --name \
                      --resource-group --subscription --exclude --include --app --filter --message --description --bucket --key";

pub(super) fn run(call: &mut Call) -> bool {
    if !among(
        call.name,
        "aws gcloud gsutil bq az azcopy rclone s3cmd s5cmd mc doctl heroku fly flyctl vercel netlify wrangler firebase railway hcloud linode-cli oci pscale turso neonctl",
    ) {
        return false;
    }
    let options = Options::parse(
        call.args,
        if among(call.name, "gsutil rclone") { "-x -h -o --exclude --include" } else { VALUED },
    );
    let is_harmless = options.is_dry_run()
        || options.says("help")
        || options.has("--generate-cli-skeleton")
        || (among(call.name, "gsutil rclone") && options.has("-n"));
    if is_harmless {
        return true;
    }
    if let Some(at) =
        options.operands.iter().take(3).position(|word| word.is("cp mv sync rsync copy move put mirror copyto"))
    {
        transfer(call, &options, &options.operands[at], options.from(at + 1));
    } else if let Some(key) = options.value("--key").filter(|_| options.says("s3api get-object")) {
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
            let is_routine = among(
                verb,
                "delete-message delete-message-batch delete-tags delete-object delete-item delete-change-set",
            );
            !is_routine
                && ["delete-", "terminate-", "purge-", "batch-delete-", "schedule-key-deletion", "close-account"]
                    .iter()
                    .any(|start| verb.starts_with(start))
        }
        "gcloud" if options.says("storage rm") => is_many,
        "gsutil" | "s3cmd" | "s5cmd" | "mc" | "azcopy" => {
            options.says("rb") || (options.says("rm|del|remove") && is_many)
        }
        "rclone" => options.says("purge|delete"),
        "bq" => options.says("rm"),
        "gcloud" | "az" => {
            options.says("delete|delete-batch|purge|destroy")
                && !among(options.operand(0), "config extension components")
        }
        _ => {
            let is_verb = |word: &Value| {
                among(word.text.rsplit(':').next().unwrap_or_default(), "delete destroy terminate remove rm reset")
            };
            options.operands.iter().take(4).any(is_verb) && !options.says("env|config|alias|plugins|context")
        }
    }
}

fn prints_credential(program: &str, options: &Options) -> bool {
    match program {
        "aws" if asks_for_label(options) => false,
        "aws" => {
            (options.says("configure get") && is_secret_variable(&options.operand(2).replace('.', "_")))
                || options.says("export-credentials|get-secret-value|batch-get-secret-value|get-login-password|get-login|get-authorization-token")
                || options.says("get-session-token|assume-role|get-federation-token|create-access-key|get-token|generate-db-auth-token")
                || options.has("--with-decryption")
        }
        "gcloud" => options.says("print-access-token|print-identity-token|print-refresh-token|config-helper") || options.says("versions access"),
        "az" => {
            options.says("get-access-token|show-connection-string|create-for-rbac|list-keys")
                || options.says("secret show")
                || options.says("keys list")
                || options.says("credential show|reset")
        }
        "heroku" => options.says("auth:token|pg:credentials:url") || options.operand(0) == "config" || (options.says("config:get") && is_secret_variable(options.operand(1))),
        "rclone" => options.says("config show|dump"),
        _ => options.says("auth token") || options.says("tokens create") || (program == "railway" && options.operand(0) == "variables" && !options.has("--set")),
    }
}

/// Whether a query such as `Parameters[].Name` is a plain path to a field that is no secret.
fn asks_for_label(options: &Options) -> bool {
    let is_label = |query: &Value| {
        query.text.chars().all(|c| c.is_ascii_alphanumeric() || ".[]*".contains(c))
            && among(query.text.rsplit('.').next().unwrap_or_default(), "Name ARN Type Version VersionId")
    };
    among(options.operand(0), "ssm secretsmanager")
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
            let content = call.read_tree(source, &selection);
            call.reveal(&content, Route::Uploaded);
        }
        if mirrors {
            call.destroys(RuleId::CloudDelete, &options.operands);
        }
    } else if mirrors {
        call.delete(&destination.beneath(Rc::default()), true);
    } else if verb.is("cp mv copyto") && !options.has("-r -R --recursive") {
        let keeps = options.has("--no-clobber --no-overwrite");
        for object in sources.iter().filter(|source| is_remote(source)) {
            fetch_object(call, object, destination, keeps);
        }
    }
}
