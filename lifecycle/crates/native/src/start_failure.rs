//! Says why a program did not start in the sandbox.

use std::io::{self, ErrorKind};
use std::process::Command;

use palisade_system::display;

/// Also gives the exit code that a shell would.
pub(super) fn explain(command: &Command, error: &io::Error) -> (String, i32) {
    let program = display::path(command.get_program().as_ref());
    if error.kind() != ErrorKind::NotFound {
        (format!("{program}: {error}"), 126)
    } else if command.get_args().next().is_none() && program.contains(' ') {
        (format!("{program}: not found. To run a shell command line: sh -c {}", display::quoted(&program)), 127)
    } else {
        let remedy = "If it or its interpreter is on the host, add --expose FOLDER";
        (format!("{program}: not found in the sandbox. {remedy}"), 127)
    }
}
