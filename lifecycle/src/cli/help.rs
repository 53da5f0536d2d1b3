//! Helps to find a verb: the top-level help in groups, and a tip for words that people try.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &str); 7] = [
    ("Every day", "run watch runs egress diff undo held task doctor verify"),
    ("Running sandboxes", "ps shell attach logs stop pause resume port requests"),
    ("Long-lived sandboxes", "sandbox start restart destroy cp harness tool compose"),
    ("Settings", "init trust build config secret"),
    ("Standalone guard and proxy", "guard proxy git-maintenance"),
    ("Maintenance and integrations", "storage self-upgrade vendor workspace langfuse gateway completions man-pages"),
    ("Remote machines", "remote auth node"),
];

/// What people try, and the words that do it. Clap's own tips go by spelling.
const TIPS: [(&str, &str); 17] = [
    ("claude|codex|opencode|goose", "run -- AGENT"),
    ("allow|egress add", "egress allow"),
    ("deny|block|egress deny|egress block", "egress remove"),
    ("egress list|egress show", "egress check URL, or palisade config show"),
    ("list|ls|status", "ps, or palisade sandbox list"),
    ("install", "sandbox install, palisade harness install or palisade guard install"),
    ("prune|gc|clean", "storage prune"),
    ("tasks|task ls|task status|worktree", "task list"),
    ("task new|task create|task start|task add|task run|task resume", "run --task NAME"),
    ("task merge", "task accept"),
    ("task rm|task remove|task delete", "task drop"),
    ("version", "--version"),
    ("config get", "config show"),
    ("config unset", "config set FIELD ''"),
    ("sandbox start|sandbox stop|sandbox restart", "start, stop or restart"),
    ("sandbox destroy|sandbox delete|sandbox remove|delete|remove", "destroy"),
    ("sandbox shell|sandbox ssh|exec", "shell"),
];

/// For a command line that names no verb of ours.
pub(super) fn tip(words: &[String]) -> Option<String> {
    let is_typed = |tried: &str| tried.split(' ').eq(words.iter().take(tried.split(' ').count()));
    TIPS.iter().find_map(|(tried, meant)| {
        let tried = tried.split('|').find(|tried| is_typed(tried))?;
        Some(format!("there is no verb `{tried}`; try: palisade {}", meant.replace("AGENT", tried)))
    })
}

pub(super) fn grouped(command: Command) -> Command {
    let (heading, literal) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(template, "\n{heading}{title}:{heading:#}");
        for verb in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let about = verb.get_about().map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(template, "  {literal}{:16}{literal:#} {about}", verb.get_name());
        }
    }
    let _ = write!(template, "\n{heading}Options:{heading:#}\n{{options}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_verb_is_in_a_group() {
        let command = super::super::Cli::command();
        let help = grouped(command.clone()).render_help().to_string();
        for verb in command.get_subcommands().filter(|verb| !verb.is_hide_set()) {
            assert_eq!(help.matches(&format!("\n  {} ", verb.get_name())).count(), 1, "{} in {help}", verb.get_name());
        }
    }
}
