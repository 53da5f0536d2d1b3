//! Links `palisade` as a static position-independent executable, however cargo was invoked.
//!
//! The same file has to run in any image and in `FROM scratch`. `crt-static` can only be switched on through
//! RUSTFLAGS or a cargo config, and `cargo install --git` reads neither from the package.
#![allow(clippy::disallowed_methods, reason = "a build script has none of our crates")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The shared libraries that rustc asks the linker for on a glibc target.
const SYSTEM_LIBRARIES: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];
const ARCHIVES: [&str; 4] = ["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if setting("CARGO_CFG_TARGET_OS") != "linux" || setting("CARGO_CFG_TARGET_ENV") != "gnu" {
        return Ok(());
    }
    if !setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        if let Some(missing) = ARCHIVES.iter().find(|archive| toolchain_file(archive).is_none()) {
            println!(
                "cargo::warning={missing} is not installed, so palisade is linked dynamically and cannot serve \
                 container sandboxes. Install static glibc (libc6-dev, glibc-static) and build again."
            );
            return Ok(());
        }
        let shadows = PathBuf::from(setting("OUT_DIR")).join("static");
        shadow_shared_libraries(&shadows)?;
        println!("cargo::rustc-link-arg-bins=-L{}", shadows.display());
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    if glibc_applies_packed_relocations() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Each `libNAME.so` here is a linker script that names the archives instead.
fn shadow_shared_libraries(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let script = format!("GROUP({})\n", ARCHIVES.map(|archive| format!("-l:{archive}")).join(" "));
    SYSTEM_LIBRARIES.iter().try_for_each(|name| fs::write(directory.join(format!("lib{name}.so")), &script))
}

fn toolchain_file(name: &str) -> Option<PathBuf> {
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let answer = Command::new(linker).arg(format!("-print-file-name={name}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(answer.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

/// Before 2.36, glibc's start-up code ignores packed relocations and the program crashes.
fn glibc_applies_packed_relocations() -> bool {
    let marker = b"GLIBC_ABI_DT_RELR";
    toolchain_file("libc.so.6")
        .and_then(|path| fs::read(path).ok())
        .is_some_and(|library| library.windows(marker.len()).any(|window| window == marker))
}
