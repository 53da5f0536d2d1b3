//! `palisade proxy`

mod presets;
mod serve;
mod service_log;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use palisade_containers::proxy_image::{self, Variant};
use palisade_policies::hosts::Host;
use palisade_proxy::Destination;
use palisade_proxy_service::{self, DEFAULT_ADMIN, Endpoint};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the proxy
    Serve(Box<serve::Options>),
    /// Connect standard input and output to a host through the proxy in HTTPS_PROXY, for use as ssh's ProxyCommand
    Connect {
        /// The host name or IP address to connect to
        host: Host,
        /// The TCP port to connect to
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
    },
    /// Check whether a running proxy can accept new clients
    Health(Admin),
    /// Print a running proxy's metrics in Prometheus format
    Metrics(Admin),
    /// Make a running proxy reload its lists, and report the result
    Reload(Admin),
    /// Show the hosts that presets such as @npm allow
    Presets(presets::Options),
    /// Build a container image that contains only this program
    Image {
        /// The image's name
        #[arg(long, value_name = "REF")]
        tag: String,
        /// Make a drop-in replacement for a squid container: port 3128, squid's list and log paths, `squid -k
        /// reconfigure` and `tail`
        #[arg(long)]
        squid: bool,
        /// The container engine to build with
        #[arg(long, value_name = "PROGRAM", default_value = "docker")]
        engine: String,
        /// A static Linux build of palisade to put in the image [default: this program]
        #[arg(long, value_name = "PATH")]
        linux_binary: Option<PathBuf>,
    },
    // In the squid image these two paths are scripts that start `#!/palisade proxy`, so the kernel makes verbs of them.
    #[command(name = proxy_image::SQUID, hide = true)]
    Squid {
        #[arg(short = 'k', value_parser = ["reconfigure"])]
        action: String,
    },
    #[command(name = proxy_image::TAIL, hide = true)]
    Tail {
        #[arg(short = 'n', default_value_t = 10)]
        lines: usize,
        file: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Admin {
    /// The address of the proxy's admin listener
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADMIN)]
    admin: Endpoint,
}

pub(crate) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Serve(options) => serve::run(*options)?,
        Command::Connect { host, port } => palisade_proxy_service::connect(&Destination { host, port })?,
        Command::Health(Admin { admin }) => writeln!(io::stdout(), "{}", admin.ask("GET /health")?)?,
        Command::Metrics(Admin { admin }) => writeln!(io::stdout(), "{}", admin.ask("GET /metrics")?)?,
        Command::Reload(Admin { admin }) => writeln!(io::stdout(), "{}", admin.ask("POST /reload")?)?,
        Command::Presets(options) => presets::run(options)?,
        Command::Squid { .. } => return run(Command::Reload(Admin { admin: DEFAULT_ADMIN.parse()? })),
        Command::Tail { lines, file } => palisade_proxy_service::tail(&file, lines, &mut std::io::stdout().lock())
            .with_context(|| format!("cannot read {}", file.display()))?,
        Command::Image { tag, squid, engine, linux_binary } => {
            let binary = crate::linux_program::choose(linux_binary)?;
            proxy_image::build(&engine, &binary, &tag, if squid { Variant::Squid } else { Variant::Plain })?;
            writeln!(io::stdout(), "{tag}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
