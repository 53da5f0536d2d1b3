//! `palisade auth`

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Subcommand;
use palisade_remote::console::credentials::{self, Credentials, Source, TOKEN_VARIABLE};
use palisade_remote::console::login::DeviceLogin;
use palisade_remote::console::{ApiError, Revoked};
use palisade_system::variables;

use super::output::{or_dash, print_line};
use crate::terminal::print_notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Sign in through a browser, and store the token
    Login {
        /// The console's URL [default: AGRO_CONSOLE_URL, else https://console.mifune.dev]
        #[arg(long)]
        url: Option<String>,
    },
    /// Show who is signed in, and to which console
    Status,
    /// Revoke the stored token, and delete it
    Logout,
    /// Print the stored token
    Token,
}

pub(super) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Login { url } => login(url)?,
        Command::Status => status()?,
        Command::Logout => logout()?,
        Command::Token => print_line(Credentials::find()?.token)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn login(url: Option<String>) -> Result<()> {
    let mut login = DeviceLogin::start(url)?;
    print_line(format!("Open {} and enter the code {}", login.verification_uri, login.user_code))?;
    let name = login.finish()?;
    if variables::text(TOKEN_VARIABLE).is_some() {
        print_notice(format_args!("{TOKEN_VARIABLE} is set, and is used in place of this login until you unset it"));
    }
    Ok(print_line(format!("logged in to {} as {name}", login.console.url()))?)
}

fn status() -> Result<()> {
    let credentials = Credentials::find()?;
    let console = credentials.console()?;
    let identity = console.identity().map_err(|error| match ApiError::status_of(&error) {
        Some(401) => error.context("the token is invalid or revoked; run palisade auth login"),
        _ => error,
    })?;
    let lines = [
        ("url", console.url().to_string()),
        ("login", or_dash(identity.login)),
        ("role", or_dash(identity.role)),
        ("org", or_dash(identity.org)),
        ("source", if credentials.source == Source::File { "file" } else { "env" }.into()),
        ("token prefix", or_dash(identity.token_prefix)),
    ];
    Ok(lines.into_iter().try_for_each(|(name, value)| print_line(format!("{name}: {value}")))?)
}

fn logout() -> Result<()> {
    let credentials = Credentials::find()?;
    if credentials.source == Source::Environment {
        bail!("token comes from {TOKEN_VARIABLE}; unset it to log out");
    }
    let console = credentials.console()?;
    let revoked = console.revoke_token()?;
    credentials::forget()?;
    Ok(print_line(match revoked {
        Revoked::Now => format!("logged out of {}", console.url()),
        Revoked::Already => "token was already revoked; removed local credentials".into(),
    })?)
}
