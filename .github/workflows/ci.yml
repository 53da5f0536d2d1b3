name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Together these run all that `.ci/run` does on one machine, and the Arm guest.
  ci:
    name: ${{ matrix.job }}
    strategy:
      fail-fast: false
      matrix:
        job: [lint, test, install, engines, cluster, arm]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      PALISADE_CI_TOOLS: /opt/palisade-ci
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - name: Restore the built dependencies
        uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.job }}
      - name: Restore the agents and tools
        uses: actions/cache@v4
        with:
          path: ${{ env.PALISADE_CI_TOOLS }}
          key: tools-${{ matrix.job }}-${{ hashFiles('.ci/guest', '.ci/needs/*.sh', 'lifecycle/crates/containers/data/*') }}
      - name: Let ordinary users make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the job
        env:
          JOB: ${{ matrix.job }}
        run: sudo --preserve-env env "PATH=$PATH" .ci/run "$JOB"
      - name: Give what root made back to the user who saves the caches
        run: sudo chown -R "$USER" target ~/.cargo "$PALISADE_CI_TOOLS"

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy
          rustup default "$version"
      - uses: Swatinem/rust-cache@v2
      - run: cargo clippy --locked -- -D warnings
      - name: Test the paths of macOS
        run: cargo test --locked --package palisade-guard --test guard macos
      - name: Use the guard, undo and the proxy
        run: cargo build --locked && .ci/smoke target/debug/palisade
