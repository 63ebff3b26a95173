name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/micromamba
      # .ci/run needs root on Debian, and starts a Docker engine of its own.
      - name: Run .ci/run
        run: >-
          docker run --rm --init --privileged --volume /var/lib/docker
          --volume "$RUNNER_TEMP/micromamba:/usr/local/bin/micromamba:ro"
          --volume "$PWD:/convo" --workdir /convo python:3.11-bookworm
          sh -c 'git config --global safe.directory /convo && .ci/run --cov --cov-report=term --cov-report=html'
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: htmlcov
