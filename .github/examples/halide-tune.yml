# Copy this to .github/workflows/ in a repository of Halide generators, and keep the job that suits you.
# Replace OWNER and REVISION with where you get pytest-halide-tune, and the commit that you trust.
name: Halide schedules

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  pull-requests: write # Only for the comment.

jobs:
  # Pull requests race the baseline that main last saved, and main updates it. If GitHub has evicted that, they race
  # their base commit.
  gpu:
    # A fork's code must never run on your own machine.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, x64] # Add the label of your GPU runners.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: OWNER/pytest-halide-tune/.github/actions/halide-tune@REVISION
        with:
          device: cuda
          comment: "true"
          paths: pipelines

  # Hosted runners differ in their CPUs from one job to the next, so this one builds its base commit itself.
  cpu:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: OWNER/pytest-halide-tune/.github/actions/halide-tune@REVISION
        with:
          paths: pipelines
          baseline: ${{ github.event.pull_request.base.sha }}
          options: |
            --halide-budget=20
