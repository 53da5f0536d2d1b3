# Publishes signed archives for a tag such as v1.2.3. docs/reference/upgrading.md says what to set up first.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  settings:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag and the publisher's settings
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml || { echo "the tag is not the version in Cargo.toml" && exit 1; }
          grep -q '^pubkey = ' lifecycle/Cargo.toml || { echo "run release/configure.sh, and commit what it writes" && exit 1; }

  linux:
    needs: settings
    strategy:
      matrix:
        include:
          - { processor: x86_64, runner: ubuntu-24.04 }
          - { processor: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - run: release/build.sh dist
      - name: Let ordinary users make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/smoke target/release/palisade
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.processor }}-linux
          path: dist/*.tar.gz

  # Its program carries the one for Arm Linux.
  macos:
    needs: linux
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - uses: actions/download-artifact@v4
        with:
          name: archive-aarch64-linux
          path: dist
      - run: release/build.sh dist
      - run: .ci/smoke target/release/palisade
      - uses: actions/upload-artifact@v4
        with:
          name: archive-aarch64-macos
          path: dist/*-macos.tar.gz

  # The only job that sees the secret key. It compiles nothing, so no dependency's build script runs beside the key.
  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: archive-*
          merge-multiple: true
          path: dist
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq minisign
      - name: Sign
        env:
          SECRET_KEY: ${{ secrets.RELEASE_SECRET_KEY }}
        run: |
          [ -n "$SECRET_KEY" ] || { echo "set the secret RELEASE_SECRET_KEY" && exit 1; }
          (umask 077 && printenv SECRET_KEY >"$RUNNER_TEMP/key")
          release/finish.sh --key "$RUNNER_TEMP/key" dist
          rm "$RUNNER_TEMP/key"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --notes "CHANGELOG.md lists the changes and the upgrade steps.")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
