#!/usr/bin/env bash
# Installs what .ci/arm needs: compilers for Arm Linux, an emulator, and Debian's kernel and programs for the guest.
set -euo pipefail

apt-get install -y -qq --no-install-recommends \
  cpio debian-archive-keyring gcc-aarch64-linux-gnu kmod libc6-dev-arm64-cross mmdebstrap qemu-system-arm

# conda-forge's newest library for that target is for a Rust just older than ours, where `if let` guards are unstable.
[ -x "$PALISADE_CI_TOOLS/arm-rust/bin/cargo" ] ||
  micromamba create --quiet --yes --prefix "$PALISADE_CI_TOOLS/arm-rust" --channel conda-forge \
    rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0
cat >"$PALISADE_CI_TOOLS/arm-rust/bin/as-newer-rust" <<'SCRIPT'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec "$@" -Zcrate-attr='feature(if_let_guard)'
SCRIPT
chmod 755 "$PALISADE_CI_TOOLS/arm-rust/bin/as-newer-rust"

folder=$PALISADE_CI_TOOLS/arm
[ ! -f "$folder/kernel" ] || exit 0
mkdir -p "$folder"
root=$(mktemp -d "$folder/root.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# The packages are only unpacked, so no Arm code runs here.
mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
  --include=base-files,bash,busybox-static,ca-certificates,coreutils,curl,dash,findutils,git,grep,linux-image-cloud-arm64,util-linux \
  trixie "$root"
cd "$root"
mv boot/vmlinuz-* "$folder/kernel.new"
rm -rf boot usr/share/{doc,locale,man,perl} usr/lib/modules/*/kernel/drivers var/{cache,lib}/apt
depmod --basedir . "$(ls usr/lib/modules)"
mkdir -p dev mnt proc run sys tmp
printf '%s\n' root:x:0:0::/root:/bin/sh user:x:1000:1000::/tmp:/bin/sh >etc/passwd
echo '127.0.0.1 localhost' >etc/hosts
find . | cpio --quiet -o -H newc >"$folder/root.cpio"
mv "$folder/kernel.new" "$folder/kernel"
