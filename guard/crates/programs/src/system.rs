//! Disks, scheduled jobs, accounts and the machine's own running.

use palisade_effects::text::{UNKNOWN_MARK, for_display, is_one_of};
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, fs};
use palisade_policies::guard::RuleId;

use crate::arguments;

pub(crate) fn run(call: &mut Call) -> bool {
    let options = || Options::parse(call.args, "");
    let is_on_disk = || {
        call.args
            .iter()
            .any(|word| word.text.starts_with("/dev/") && !word.text.starts_with("/dev/loop") && !word.is("/dev/null"))
    };
    let (rule, applies) = match call.name {
        name if name.starts_with("mkfs")
            || name.starts_with("newfs")
            || is_one_of(name, "mke2fs mkswap mkdosfs mkntfs blkdiscard pvcreate pvremove") =>
        {
            (RuleId::SystemDevice, is_on_disk() && !(name.contains("ext") && options().has("-n")))
        }
        "wipefs" => (
            RuleId::SystemDevice,
            options().has("-a -o --all --offset") && !options().has("-n --no-act") && is_on_disk(),
        ),
        "fdisk" | "sfdisk" | "gdisk" | "cfdisk" | "sgdisk" | "parted" => {
            let only_reads = options().has("-l --list -d --dump -p --print -J") && call.name != "sgdisk"
                || options().has_subcommand("print") && !options().has_subcommand("rm|mklabel|mkpart");
            (
                RuleId::SystemDevice,
                is_on_disk()
                    && !only_reads
                    && !(call.name == "sgdisk" && call.args.len() == 2 && options().has("-p --print")),
            )
        }
        "lvremove" | "vgremove" => (RuleId::SystemDevice, !options().has("-t --test")),
        "zfs" | "zpool" => (RuleId::SystemDevice, options().has_subcommand("destroy") && !options().has("-n")),
        "cryptsetup" | "nvme" | "btrfs" => {
            (RuleId::SystemDevice, options().has_subcommand("luksFormat|luksErase|erase|format|sanitize|delete"))
        }
        "mdadm" => (RuleId::SystemDevice, options().has("--zero-superblock --create")),
        "diskutil" => (
            RuleId::SystemDevice,
            options().operand(0).to_lowercase().contains("erase") || options().has_subcommand("zeroDisk|partitionDisk"),
        ),
        "crontab" => (RuleId::SystemCrontab, drops_cron_jobs(call)),
        "shutdown" | "reboot" | "halt" | "poweroff" | "killall5" => (RuleId::SystemHalt, !options().has("-c -k")),
        "init" | "telinit" => (RuleId::SystemHalt, options().has_subcommand("0|6")),
        "systemctl" if options().has_subcommand("show-environment") => {
            call.print(&env::environment(call));
            return true;
        }
        "systemctl" => (RuleId::SystemHalt, is_one_of(options().operand(0), "poweroff reboot halt kexec")),
        "kill" => (
            RuleId::SystemHalt,
            call.args.len() > 1 && call.args.last().is_some_and(|pid| pid.is("-1")) && !call.args[0].is("-0 -l"),
        ),
        "userdel" | "deluser" => (RuleId::DeleteOutside, options().has("-r --remove --remove-home --remove-all-files")),
        _ => return false,
    };
    if applies && !options().has("--help --version") {
        call.hazard(
            rule,
            format!(
                "runs `{}`",
                for_display(Value::joined(&arguments::command(call.name, call.args), " ").text.trim())
            ),
        );
    }
    true
}

/// A new table that is wholly known cannot have been built from the old one.
fn drops_cron_jobs(call: &mut Call) -> bool {
    let options = Options::parse(call.args, "-u");
    if options.has("-r -l -e") {
        return options.has("-r");
    }
    !fs::read_all(call, &options.operands).text.contains(UNKNOWN_MARK)
}
