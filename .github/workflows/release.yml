name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    # The binary runs on any glibc that is at least as new as this one's.
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools
        run: |
          apt-get update
          apt-get install -y --no-install-recommends dpkg-dev gh libgssapi-krb5-2 python3 zstd
          rustup target add wasm32-unknown-unknown
      - name: Build
        run: make dist
      - name: Check that the tag is this version
        run: test "v$(target/release/ferrule --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - name: Make a draft of the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md target/dist/*
