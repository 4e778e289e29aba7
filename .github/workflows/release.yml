name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: linux-x86_64 }
          - { runner: ubuntu-24.04-arm, platform: linux-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
          - { runner: macos-15, platform: macos-aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      NAME: tillhook-${{ github.ref_name }}-${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Fetch the source of the C library that will be linked in, as its licence requires
        if: runner.os == 'Linux'
        run: |
          sudo sed -i 's/^Types: deb$/Types: deb deb-src/' /etc/apt/sources.list.d/ubuntu.sources
          sudo apt-get update
          sudo apt-get install -y libc6-dev
          mkdir dist glibc
          (cd glibc && apt-get source --download-only glibc)
          tar -cf "dist/$NAME-glibc-source.tar" glibc
      - run: packaging/build-binary
      - name: Check the version against the tag and the clients' types against the binary, and try it
        run: |
          test "$(target/release/tillhook --version)" = "tillhook ${GITHUB_REF_NAME#v}"
          scripts/generate-types --check target/release/tillhook
          packaging/try-binary target/release/tillhook
      - name: Try it on Alpine and on an old glibc
        if: runner.os == 'Linux'
        run: |
          docker run --rm -v "$PWD:/source:ro" -w /source alpine:3.20 \
            sh -c 'apk add --quiet bash && packaging/try-binary target/release/tillhook'
          docker run --rm -v "$PWD:/source:ro" -w /source amazonlinux:2 packaging/try-binary target/release/tillhook
      - name: Make the archive
        run: |
          mkdir -p dist "$NAME"
          packaging/write-notice >"$NAME/NOTICE"
          cp -R target/release/tillhook LICENSE README.md CHANGELOG.md docs "$NAME"
          tar -czf "dist/$NAME.tar.gz" "$NAME"
      - if: runner.os == 'Linux'
        run: packaging/build-deb target/release/tillhook dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  packages:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: archives
      - name: Make the npm packages and the wheels, for every platform
        run: |
          for archive in archives/*.tar.gz; do tar -xzf "$archive" -C archives; done
          packaging/build-packages --out dist archives/*/tillhook
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist

  draft:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum tillhook* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." tillhook* SHA256SUMS
