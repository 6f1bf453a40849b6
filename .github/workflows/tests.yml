name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.system }}, ${{ matrix.backend }}
    runs-on: ${{ matrix.system }}-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu, backend: vulkan }
          - { system: macos, backend: metal }
          # With no GPU, Windows offers WARP.
          - { system: windows, backend: dx12 }
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      # The public graphs are not in this repository, and with CI=true their absence would be a failure.
      - run: CI=false scripts/test --no-fail-fast
      - run: target/debug/wgnn adapters && target/debug/wgnn demo --device gpu
        if: ${{ !cancelled() }}
