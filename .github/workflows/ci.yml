# Runs .ci/run on every change, and builds the packages for a tag.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CCACHE_MAXSIZE: 2G
  DEBIAN_FRONTEND: noninteractive

jobs:
  test:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 90
    steps:
      - name: Install git
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates git zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the lint compares with earlier commits
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/kvscope/cuda
            ~/.cache/kvscope/xgrammar
          key: test-${{ github.sha }}
          restore-keys: test-
      - run: .ci/run
        env:
          KVSCOPE_LINT_BASE: ${{ github.event.pull_request.base.sha }}

  package:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 120
    steps:
      - name: Install git
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates git
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - name: Check that the tag names the project's version
        run: grep --fixed-strings "project(KVScope VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      - run: ./dev package linux
      - run: ./dev package windows
      - uses: actions/upload-artifact@v4
        with:
          name: kvscope-${{ github.ref_name }}
          path: dist/
          if-no-files-found: error
