name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", sessions: "tests" }
          - { python: "3.12", sessions: "tests lint" }
          - { python: "3.12", sessions: "matrix(3.12-0.10.2) matrix(3.12-0.11.2)" }
          - { python: "3.13", sessions: "matrix(3.13-newest)" }
          - { python: "3.14", sessions: "matrix(3.14-newest)" }
          - { python: "3.14t", sessions: "free_threaded" }
          - { python: "3.12", sessions: "c_only asan tsan docs routes" }
          - { python: "3.12", sessions: "conda" }
          - { python: "3.12", sessions: "cuda_plugin" }
          - { python: "3.12", sessions: "released" }
          - { python: "3.12", sessions: "windows", cross: true }
          - { python: "3.12", sessions: "aarch64", cross: true }
          - { python: "3.12", sessions: "macos", cross: true }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # `released` builds earlier commits
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.sessions == 'conda' || matrix.cross
        uses: mamba-org/setup-micromamba@v2
      - if: matrix.cross
        run: sudo .ci/tools
      - if: contains(matrix.sessions, 'c_only')
        run: sudo apt-get update && sudo apt-get install -y liblapack3
      - run: pip install nox && xargs nox -s <<<"$SESSIONS"
        env:
          SESSIONS: ${{ matrix.sessions }}

  native:
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2022, macos-15, ubuntu-24.04-arm]
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      - if: runner.os == 'Windows'
        shell: bash
        run: printf 'CC=clang-cl\nCXX=clang-cl\n' >>"$GITHUB_ENV"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y liblapack3
      - run: pip install nox && nox -s native

  # The job `nox` builds those of Linux on x86-64.
  conda:
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2022, macos-15, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2
      - run: python recipe/build_channel.py --test

  # pyproject.toml says which wheels are built, and runs main_job.py on each.
  wheels:
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=4,<5" && cibuildwheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
