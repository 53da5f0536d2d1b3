//! Terraform, Pulumi and other tools that manage infrastructure as code.

use palisade_effects::effect::WriteMode;
use palisade_eval::options::Options;
use palisade_eval::{Call, fs};
use palisade_policies::guard::RuleId;

/// Stands for the content of a plan that the call has saved.
const DESTROY_PLAN: &str = "a plan to destroy everything";

pub(crate) fn run(call: &mut Call) -> bool {
    let (options, destroys, prints);
    match call.name {
        "terraform" | "tofu" | "terragrunt" => {
            options = Options::words(call.args, "-var -var-file -target -out -state");
            if let Some(plan) = options.value("-out --out").filter(|_| options.has("-destroy --destroy")) {
                fs::write(call, plan, &DESTROY_PLAN.into(), WriteMode::Replace);
            }
            let is_destroy_plan = options
                .from(1)
                .iter()
                .any(|plan| plan.text.contains("destroy") || fs::read(call, plan).text == DESTROY_PLAN);
            destroys = !options.has("-help -h -dry-run")
                && !options.has_subcommand("plan")
                && (options.has_subcommand("destroy|destroy-all")
                    || (options.has_subcommand("apply") && (options.has("-destroy --destroy") || is_destroy_plan))
                    || options.has_subcommand("state rm|push")
                    || options.has_subcommand("workspace delete"));
            let names_secret = palisade_secrets::is_secret_variable(options.operand(1));
            prints = options.has_subcommand("state pull") || (options.operand(0) == "output" && names_secret);
        }
        "pulumi" => {
            options = Options::parse(call.args, "-s -C --stack --cwd");
            destroys = options.has_subcommand("destroy|down|dn")
                || options.has_subcommand("stack rm")
                || options.has_subcommand("state delete");
            prints = options.has("--show-secrets");
        }
        "cdk" | "cdktf" | "sam" | "serverless" | "sls" | "sst" | "vagrant" | "azd" | "amplify" => {
            options = Options::parse(call.args, "");
            destroys = options.has_subcommand("destroy|remove|delete|down") && !options.has_subcommand("box|plugin");
            prints = false;
        }
        _ => return false,
    }
    if destroys && !options.is_dry_run() {
        call.destroys(RuleId::InfraDestroy, &options.operands);
    }
    if prints {
        call.print_token();
    }
    true
}
