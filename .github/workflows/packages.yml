name: packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.kind }}, ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # What Linux builds runs where glibc is no older than the runner's, so that is the oldest on offer.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-latest, windows-latest]
        kind: [wheel, command, c, c-inference]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup update stable && rustup default stable
      - run: PYTHON=python scripts/package "$KIND" packages
        env:
          KIND: ${{ matrix.kind }}
      - if: matrix.kind == 'wheel'
        run: python -m pip install packages/*.whl pytest && python -m pytest bindings/python/tests/test_interface.py -k "not adapter"
      - if: matrix.kind == 'command'
        run: tar -xf packages/*.tar.gz && wgnn-*/wgnn demo --device cpu
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.kind }}-${{ matrix.runner }}
          path: packages
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: packages
          merge-multiple: true
      # A draft, which a maintainer publishes.
      - run: gh release create "$GITHUB_REF_NAME" packages/* --draft --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
