# Gates pull requests with `feedbench check`. On main, it measures each push, keeps the
# results on the feedbench-results branch, and publishes the dashboard. For that, set
# Settings > Pages > Source to "GitHub Actions".
name: feedbench

on:
  pull_request:
  push:
    branches:
      - "main"

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: "."

env:
  # What pip installs feedbench from. A repository variable of this name overrides it.
  FEEDBENCH_SOURCE: "${{ vars.FEEDBENCH_SOURCE }}"
  FEEDBENCH_MACHINE: github
  FEEDBENCH_DEVICE: emulated

jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        # Add whatever else the loader needs, its data included.
        run: |
          python -m pip install "${FEEDBENCH_SOURCE:?Set this repository variable to the git URL of feedbench}"
      - name: Check
        # HEAD is the pull request merged into its base, so HEAD^ is the base.
        run: |
          status=0
          feedbench check loader.py:build --gpus=1 --step-time=0.001 --epochs=3 --device=emulated \
            --base HEAD^ --max-slowdown 10% --max-memory 10% --max-time 480 \
            --markdown /dev/stdout | tee -a "$GITHUB_STEP_SUMMARY" || status=$?
          exit "$status"

  history:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    concurrency: feedbench-history
    permissions:
      contents: write
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        # Add whatever else the loader needs, its data included.
        run: |
          python -m pip install "${FEEDBENCH_SOURCE:?Set this repository variable to the git URL of feedbench}"
      - name: Restore the results
        run: |
          mkdir -p .asv/results
          if [ -n "$(git ls-remote origin refs/heads/feedbench-results)" ]; then
            git fetch origin +feedbench-results:feedbench-results
            git -C "$GITHUB_WORKSPACE" archive feedbench-results | tar -x -C .asv/results
          fi
      - name: Measure
        # A failed point is kept and shown too.
        run: asv run --show-stderr 'HEAD^!' || [ $? -eq 2 ]
      - name: Keep the results
        run: |
          GIT_DIR="$(git rev-parse --absolute-git-dir)"
          export GIT_DIR GIT_WORK_TREE=. GIT_INDEX_FILE="$RUNNER_TEMP/results-index"
          cd .asv/results
          git add --all --force
          parents=()
          if git rev-parse --quiet --verify refs/heads/feedbench-results; then
            parents=(-p feedbench-results)
          fi
          commit="$(git -c user.name=feedbench -c user.email=feedbench@users.noreply.github.com \
            commit-tree "$(git write-tree)" "${parents[@]}" -m "Measure $GITHUB_SHA")"
          git push origin "$commit:refs/heads/feedbench-results"
      - name: Build the dashboard
        run: |
          mkdir -p .asv/site
          feedbench dashboard --html .asv/site/index.html
      - uses: actions/upload-pages-artifact@v3
        with:
          path: ".asv/site"
      - id: deploy
        uses: actions/deploy-pages@v4
