# A nightly job, which also serves as a template. Your own accepted faults go in known.toml.
name: ulpfuzz nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: ulpfuzz-nightly

env:
  # What pip installs ulpfuzz from: a folder of this repository, or git+URL.
  ULPFUZZ_SOURCE: .

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install torch==2.13.0
          pip install "$ULPFUZZ_SOURCE" jax==0.10.2 onnxruntime==1.32.0
      # A cache cannot be overwritten. Each night saves a new one, and restores the latest.
      - uses: actions/cache/restore@v5
        with:
          path: nightly-corpus
          key: ulpfuzz-corpus-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ulpfuzz-corpus-
      - name: Fuzz
        run: |
          touch known.toml
          ulpfuzz run --time 30m --corpus nightly-corpus --known shipped --known known.toml --out out
      # The nights that fail are those that add to the corpus.
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: nightly-corpus
          key: ulpfuzz-corpus-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Summarise
        if: always() && hashFiles('out/summary.md') != ''
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ulpfuzz-out
          path: out
