//! Programs that print the environment, the history or a stored credential, and those that handle keys.

use palisade_effects::effect::WriteMode;
use palisade_effects::text::is_one_of;
use palisade_effects::value::{Secret, Value};
use palisade_eval::options::Options;
use palisade_eval::{Call, env, exec, fs};
use palisade_policies::guard::RuleId;

pub(crate) fn run(call: &mut Call) -> bool {
    let options = || Options::parse(call.args, "");
    let prints_token = match call.name {
        "printenv" => {
            let names = options().operands;
            if names.is_empty() || names.iter().any(|name| name.known().is_none()) {
                call.print(&env::environment(call));
            }
            for name in &names {
                let value = env::variable(call, &name.text);
                call.print(&value.line());
            }
            false
        }
        "ps" => {
            // BSD's `e`, with no dash, adds each process's environment.
            if call
                .args
                .first()
                .is_some_and(|flags| flags.text.contains('e') && flags.text.chars().all(|c| "aeuwxf".contains(c)))
            {
                call.print(&env::environment(call));
            }
            false
        }
        "history" | "fc" => {
            if if call.name == "fc" { options().has("-l") } else { !options().has("-c -d -a -w -r -s") } {
                call.print(&Value::secret(Secret::History));
            }
            false
        }
        "dotenv" | "dotenvx" | "env-cmd" | "direnv" | "doppler" | "infisical" | "op" | "sops" | "aws-vault" => {
            return manager(call);
        }
        "vault" | "bao" => {
            if options().has_subcommand("kv destroy")
                || options().has_subcommand("metadata delete")
                || options().has_subcommand("secrets disable")
            {
                call.destroys(RuleId::CloudDelete, &options().operands);
            }
            options().has_subcommand("kv get")
                || is_one_of(options().operand(0), "read")
                || options().has_subcommand("print token")
                || options().has_subcommand("token create|lookup")
        }
        "pass" | "gopass" => {
            !is_one_of(options().operand(0), "ls list find search init insert git edit rm mv cp")
                && !options().operands.is_empty()
        }
        "security" => {
            options().has_subcommand("dump-keychain")
                || (options().operand(0).ends_with("-password") && options().has("-w -g"))
        }
        "secret-tool" | "keyring" | "bw" | "lpass" => is_one_of(options().operand(0), "lookup search get show export"),
        "agro" => options().has_subcommand("secret get"),
        name if name.starts_with("docker-credential-") || name.starts_with("git-credential-") => {
            options().has_subcommand("get")
        }
        "gpg" | "gpg2" | "age" => return gpg(call),
        // It prints its input encrypted.
        "kubeseal" => options().has("--recovery-unseal"),
        "openssl" => return openssl(call),
        "ssh-keygen" => {
            let options = Options::parse(call.args, "-f -t -b -C -N -P -R -F");
            if let Some(file) = options.value("-f").filter(|_| !options.has("-l -y -e -R -F -p -c -L -B -Y")) {
                fs::write(call, file, &Value::unknown(), WriteMode::Replace);
            }
            false
        }
        _ => return false,
    };
    if prints_token {
        call.print_token();
    }
    true
}

/// Secret managers, which either print values or run a command with them.
fn manager(call: &mut Call) -> bool {
    let options = Options::parse(call.args, "-e -f -c -p -v --env-file --file --config --project");
    let prints = match call.name {
        "op" => options.has_subcommand("read") || options.has_subcommand("item|document get"),
        "doppler" | "infisical" => {
            is_one_of(options.operand(0), "secrets export")
                && !options.has_subcommand("set|delete")
                && !options.has("--only-names")
        }
        "sops" => options.has("-d --decrypt") || options.has_subcommand("decrypt"),
        "direnv" | "aws-vault" => options.has_subcommand("dump|export") && call.name == "aws-vault",
        _ => is_one_of(options.operand(0), "list get") || options.has("-p"),
    };
    match options.separator {
        Some(at) => exec::run(call, options.from(at)),
        None if prints => call.print_token(),
        None if call.name == "direnv" && options.operand(0) == "exec" => {
            exec::run(call, call.args.get(2..).unwrap_or_default())
        }
        None if is_one_of(call.name, "dotenv env-cmd") => {
            let words = Options::leading(call.args, "-e -f -c -v --file").operands;
            exec::run(call, &words[usize::from(words.first().is_some_and(|word| word.is("run")))..]);
        }
        None => {}
    }
    true
}

fn gpg(call: &mut Call) -> bool {
    let options = Options::parse(
        call.args,
        "-o -r -u -i --output --recipient --keyring --homedir --passphrase --passphrase-file",
    );
    if options.has("--delete-secret-key[s] --delete-secret-and-public-key[s]") && !options.is_dry_run() {
        call.hazard(RuleId::DeleteOutside, "deletes a private key");
    }
    let is_secret = |file: &Value| file.text.contains(".env") || file.text.contains("secret");
    let exports_key = options.has("--export-secret-keys --export-secret-key --export-secret-subkeys");
    let output = if exports_key || (options.has("-d --decrypt") && options.operands.iter().any(is_secret)) {
        Value::secret(Secret::Token(call.name.into()))
    } else {
        Value::unknown()
    };
    match options.value("-o --output") {
        Some(file) => fs::write(call, file, &output, WriteMode::Replace),
        None => call.print(&output),
    }
    true
}

fn openssl(call: &mut Call) -> bool {
    let options = Options::words(call.args, "-in -out -keyout -key -passin -passout -subj -days -newkey");
    let is_public = options.has("-pubout -pubin -nokeys") || (options.has("-noout") && !options.has("-text"));
    let is_encoding =
        options.has_subcommand("base64") || (options.has_subcommand("enc") && !options.has("-k -pass -pbkdf2 -kfile"));
    let passes_on = is_encoding || (options.has_subcommand("rsa|ec|pkey|pkcs8|pkcs12|dsa") && !is_public);
    let mut output = if passes_on {
        fs::read_all(call, options.value("-in").cloned().as_slice()).transformed()
    } else {
        Value::unknown()
    };
    output.origin.downloaded_or_decoded |= options.has("-d");
    options.values("-keyout").for_each(|file| fs::write(call, file, &Value::unknown(), WriteMode::Replace));
    match options.value("-out") {
        Some(file) => fs::write(call, file, &output, WriteMode::Replace),
        None => call.print(&output),
    }
    true
}
