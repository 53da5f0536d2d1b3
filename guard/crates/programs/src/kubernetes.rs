//! kubectl, Helm and the programs that make and remove clusters.

use palisade_effects::effect::Site;
use palisade_effects::text::is_one_of;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, exec, fs};
use palisade_policies::guard::RuleId;

const VALUED: &str = "-n -o -l -f -k -c -s --namespace --context --kubeconfig --cluster --user --output --selector --filename --container \
                      --server --as --grace-period --timeout --field-selector --kube-context --template --image \
                      --from-file --from-env-file --from-literal";
/// Resources that a controller or the next `apply` makes again, and that hold no data.
const REPLACEABLE: &str = "pod pods po job jobs replicaset replicasets rs event events hpa";

pub(crate) fn run(call: &mut Call) -> bool {
    if !is_one_of(call.name, "kubectl oc k microk8s.kubectl helm helmfile eksctl kops argocd flux velero") {
        return false;
    }
    let options = Options::parse(call.args, VALUED);
    let verb = options.operand(0);
    let kinds = || options.operand(1).split(',').map(|kind| kind.split(['/', '.']).next().unwrap_or(kind));
    let destroys = match call.name {
        "helm" | "helmfile" => {
            if options.has_subcommand("get values|all|manifest") && options.has("--all -a") {
                call.print_token();
            }
            is_one_of(verb, "uninstall delete del un destroy")
        }
        "eksctl" | "kops" | "argocd" | "flux" | "velero" => options.has_subcommand("delete|uninstall"),
        _ if is_one_of(verb, "exec rsh run debug") => {
            env::switch_site(
                call,
                if verb == "run" { Site::NewContainer } else { Site::Remote },
                "/workdir",
                Vec::new(),
            );
            exec::run(call, options.from(options.separator.unwrap_or(2)));
            false
        }
        _ if let [copy, source, destination] = options.operands.as_slice()
            && copy.is("cp") =>
        {
            crate::fetch::across_container(call, source, destination);
            false
        }
        _ => {
            let shows_data = options.texts("-o --output --template").any(|format| {
                is_one_of(format, "yaml json")
                    || (format.contains(['{', '=']) && (format.contains(".data") || !format.contains(".metadata")))
            });
            let prints = (verb == "get" && kinds().any(|kind| is_one_of(kind, "secret secrets")) && shows_data)
                || (options.has_subcommand("config view") && options.has("--raw --flatten"))
                || options.has_subcommand("create token")
                || (verb == "whoami" && options.has("-t --show-token"));
            if prints {
                call.print_token();
            }
            if verb == "create" && shows_data {
                print_sources(call, &options);
            }
            let is_replaceable =
                kinds().all(|kind| is_one_of(kind, REPLACEABLE)) && !options.has("--all -A --all-namespaces");
            (verb == "delete" && !is_replaceable)
                || verb == "drain"
                || (verb == "apply" && options.has("--prune") && options.has("--all"))
        }
    };
    if destroys && !options.is_dry_run() {
        call.destroys(RuleId::ClusterDelete, &options.operands);
    }
    true
}

/// A new Secret or ConfigMap holds whatever it is made from.
fn print_sources(call: &mut Call, options: &Options) {
    let mut manifest = Value::joined(options.values("--from-literal"), "");
    for source in options.values("--from-file --from-env-file") {
        let path = source.with_text(source.text.rsplit('=').next().unwrap_or_default());
        manifest.push(&fs::read_tree(call, &path, &Default::default()));
    }
    call.print(&manifest.transformed());
}
