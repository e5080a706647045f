# Compares a pull request's build of a kernel with the pin, on your own GPU runner.
# Copy it to .github/workflows/. kernelwatch's docs/bumps.md says how to set it up.
name: kernelwatch

on:
  # With pull_request, a pull request would run its own copy of this file, and could edit the gate away.
  pull_request_target:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: kernelwatch-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  KERNEL: flashkda
  # On the runner: a virtual environment with kernelwatch, torch and what your build needs.
  VENV: /opt/kernelwatch/.venv

jobs:
  compare:
    # Never remove this line: the job runs the pull request's code, and anyone can open one from a fork.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - name: Check out the base branch
        uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.ref }}
          path: base
          persist-credentials: false

      - name: Check out the pull request
        uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: head
          fetch-depth: 0
          persist-credentials: false

      # A branch that is behind would otherwise be blamed for lacking a later fix.
      - name: Merge the base branch into it
        working-directory: head
        run: |
          git -c user.name=kernelwatch -c user.email=kernelwatch@example.com merge --no-edit "$(git -C ../base rev-parse HEAD)"
          git submodule update --init --recursive

      - name: Build it
        working-directory: head
        run: |
          export PATH="$VENV/bin:$PATH"
          python -m pip wheel --no-deps --no-build-isolation --wheel-dir "$RUNNER_TEMP/wheel" .

      - name: Compare it with the pin
        working-directory: base
        run: |
          export PATH="$VENV/bin:$PATH"
          reports=$RUNNER_TEMP/reports
          # Only the nightly profile refuses to run without a GPU.
          kernelwatch compare "$KERNEL" --profile nightly --settings kernelwatch.toml --head "$RUNNER_TEMP"/wheel/*.whl \
            --markdown "$reports/summary.md" --html "$reports/report.html" \
            --junit "$reports/junit.xml" --output "$reports/report.json"

      - name: Show the summary
        if: always()
        run: |
          if [ -s "$RUNNER_TEMP/reports/summary.md" ]; then
            cat "$RUNNER_TEMP/reports/summary.md" >>"$GITHUB_STEP_SUMMARY"
          else
            echo "**RED, could not tell: nothing was compared.** The log of the failed step says why." >>"$GITHUB_STEP_SUMMARY"
            exit 1
          fi

      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: kernelwatch-reports-${{ github.run_attempt }}
          path: ${{ runner.temp }}/reports
          if-no-files-found: ignore

  # Require this job, not the one above: GitHub counts a skipped job as passed.
  gate:
    needs: compare
    if: always()
    runs-on: ubuntu-latest
    steps:
      - name: Pass only if the comparison did
        env:
          RESULT: ${{ needs.compare.result }}
        run: |
          if [ "$RESULT" = skipped ]; then
            echo "**Not compared.** A fork's code does not run on the GPU runner. Review it, and push it to a branch here." >>"$GITHUB_STEP_SUMMARY"
          fi
          [ "$RESULT" = success ]
