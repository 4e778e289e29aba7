name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # Ubuntu has Chromium only as a snap.
      TILLHOOK_TEST_CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: scripts/test
      - run: cargo package --workspace --locked
