name: CI
on:
  push: { branches: [main] }
  pull_request:
permissions: { contents: read }
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-java@v6
        with: { distribution: temurin, java-version: 17 }
      - uses: actions/setup-node@v7
        with: { node-version: 26 }
      - uses: mamba-org/setup-micromamba@v3
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cache/stopsell-ci
            ~/.cargo/registry
          key: ci-${{ hashFiles('Cargo.lock', '**/requirements.txt', '.ci/run') }}
      - run: rustup update stable && .ci/run
