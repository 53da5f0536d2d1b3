//! Links `palisade` as a static position-independent executable, however cargo was invoked, and so that the hook starts fast.
//!
//! The same file has to run in any image and in `FROM scratch`. `crt-static` can only be switched on through
//! RUSTFLAGS or a cargo config, and `cargo install --git` reads neither from the package.
#![allow(clippy::disallowed_methods, reason = "a build script has none of our crates")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The shared libraries that rustc asks the linker for on a glibc target.
const SYSTEM_LIBRARIES: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];
/// The code that most hooks run, as `bench/guard/order.py` lists it. A stale line costs only time.
const HOOK_ORDER: &str = "data/hook-order.txt";
const ARCHIVES: [&str; 4] = ["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={HOOK_ORDER}");
    name_carried_program()?;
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
    if setting("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        println!("cargo::rustc-link-arg-bins=-Wl,--entry=palisade_start");
    }
    // It adds seconds to each link.
    if setting("PROFILE") == "release" {
        let script = PathBuf::from(setting("OUT_DIR")).join("hook-order.ld");
        fs::write(&script, order_script(&fs::read_to_string(HOOK_ORDER)?))?;
        let argument = format!("-T{}", script.display());
        if linker_takes(&argument)? {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// For `src/linux_program.rs`, which has to include some file.
fn name_carried_program() -> io::Result<()> {
    const VARIABLE: &str = "PALISADE_LINUX_PROGRAM";
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let mut program = PathBuf::from(setting(VARIABLE));
    if program.as_os_str().is_empty() {
        program = PathBuf::from(setting("OUT_DIR")).join("no-program");
        if !program.exists() {
            fs::write(&program, "")?;
        }
    } else if !program.is_absolute() || !fs::read(&program).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF")) {
        println!("cargo::error={VARIABLE} must be the absolute path of a Linux build of palisade");
    }
    println!("cargo::rustc-env=CARRIED_PROGRAM={}", program.display());
    Ok(())
}

/// Puts that code side by side. Spread over the whole program, it takes a page fault for each few functions.
fn order_script(order: &str) -> String {
    let place = |line: &str| match line.starts_with("libc.a:") {
        true => format!("*{line}(.text .text.*)\n"),
        false => format!("*(.text.{line} .text.unlikely.{line})\n"),
    };
    format!("SECTIONS {{ .text.hook : {{\n{}}} }} INSERT BEFORE .text;\n", String::from_iter(order.lines().map(place)))
}

/// mold and gold cannot read such a script.
fn linker_takes(argument: &str) -> io::Result<bool> {
    let folder = PathBuf::from(setting("OUT_DIR"));
    fs::write(folder.join("trial.rs"), "fn main() {}")?;
    let mut rustc = Command::new(setting("RUSTC"));
    rustc.current_dir(folder).args(["trial.rs", "--target", &setting("TARGET"), &format!("-Clink-arg={argument}")]);
    rustc.args(setting("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.output()?.status.success())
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
