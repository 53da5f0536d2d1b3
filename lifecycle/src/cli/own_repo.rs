//! `palisade config repo`

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use palisade_integrations::own_repo::{Checkout, Slug, TargetRepo, format_steps, require_nothing_planted};
use palisade_system::host::Host;

use super::output::print_line;
use crate::terminal::{self, OPERATOR, print_notice};

#[derive(Args)]
pub(super) struct Arguments {
    /// The GitHub user or organisation to own the repository [default: the account that gh is signed in to]
    #[arg(long)]
    owner: Option<Slug>,
    /// The repository's name [default: the name of the checkout's folder]
    #[arg(long)]
    name: Option<Slug>,
    /// Make the repository public [default: private]
    #[arg(long)]
    public: bool,
    /// Ask no questions, and use the defaults
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let host = Host::current(OPERATOR)?;
    let root = palisade_project::root_around(&host);
    if arguments.yes {
        terminal::never_ask();
    }
    ensure!(
        arguments.yes || OPERATOR.can_answer(),
        "there is no terminal for the questions; to keep every default, add --yes"
    );
    let folder: Option<Slug> = root.file_name().and_then(|name| name.to_str()?.parse().ok());
    let by_hand = |why: &dyn std::fmt::Display| {
        let word = |slug: Option<&Slug>, blank: &str| slug.map_or(blank.into(), Slug::to_string);
        let name = word(arguments.name.as_ref().or(folder.as_ref()), "NAME");
        let path = format!("{}/{name}", word(arguments.owner.as_ref(), "OWNER"));
        format!(
            "{why}; by hand, the steps are:{}",
            format_steps(&TargetRepo { path, is_public: arguments.public }.all_steps(false))
        )
    };
    require_nothing_planted(&host, root, palisade_broker::why_unavailable().is_none())?;
    let checkout = match Checkout::open(root, host.operator) {
        Ok(checkout) => checkout,
        // A script must not take this for done.
        Err(error) if arguments.yes => return Err(anyhow!(by_hand(&error))),
        Err(error) => return Ok(by_hand(&error).lines().try_for_each(print_line)?),
    };
    if OPERATOR.confirm("Create a GitHub repository, make it origin, and push this branch to it?")? == Some(false) {
        return Ok(by_hand(&"nothing was changed").lines().try_for_each(print_line)?);
    }
    let owner = arguments.owner.map_or_else(|| ask("Owner", checkout.signed_in_as()), Ok)?;
    let name = arguments.name.map_or_else(|| ask("Name", folder), Ok)?;
    let is_public = arguments.public || OPERATOR.confirm("Make it public?")? == Some(true);
    let wanted = TargetRepo { path: format!("{owner}/{name}"), is_public };
    // The questions may have taken long.
    require_nothing_planted(&host, root, palisade_broker::why_unavailable().is_none())?;
    checkout.run_steps(&checkout.steps(&wanted)?, &wanted)?;
    Ok(print_line(format!("origin is {}, and has this branch", wanted.path))?)
}

fn ask(what: &str, usual: Option<Slug>) -> Result<Slug> {
    let hint = usual.as_ref().map(|usual| format!(" [{usual}]")).unwrap_or_default();
    while let Some(answer) = OPERATOR.ask(format_args!("{what}{hint}:"))?.filter(|it| !it.is_empty() || usual.is_none())
    {
        match answer.parse() {
            Ok(slug) => return Ok(slug),
            Err(problem) => print_notice(problem),
        }
    }
    usual.with_context(|| format!("this question has no default; add --{}", what.to_lowercase()))
}
