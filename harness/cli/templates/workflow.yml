# Compares every pull request with inkshield-baseline.json, and holds it to the gates of inkshield.toml.
# To make the baseline, or to accept a change: pytest --inkshield-save=inkshield-baseline.json, and commit it.
name: inkshield

on:
  pull_request:
  push:
    branches: [main, master] # pull requests start from the caches that these runs leave
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: inkshield-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # Add whatever your conftest.py imports.
      - name: Install inkshield
        run: |
          INSTALL

      - name: Restore the models
        id: models
        uses: actions/cache/restore@v5
        with:
          path: ~/.cache/huggingface/hub
          key: inkshield-models-${{ hashFiles('inkshield.toml') }}
          restore-keys: inkshield-models-

      # Outputs can quote a protected corpus, and a pull request from a fork can read this cache.
      - name: Restore outputs and scores
        uses: actions/cache/restore@v5
        with:
          path: ~/.cache/inkshield
          key: inkshield-outputs-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: inkshield-outputs-

      # --ignore-glob leaves the project's own tests to its other workflows.
      - name: Run the gate
        id: gate
        run: >-
          pytest --inkshield-compare=inkshield-baseline.json --ignore-glob='*.py'
          --junitxml=inkshield-out/junit.xml
        # env:
        #   ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        #   INKSHIELD_KEY: ${{ secrets.INKSHIELD_KEY }}

      - name: Show the summary
        id: summary
        if: ${{ !cancelled() && hashFiles('inkshield-out/report.md') != '' }}
        run: |
          cat inkshield-out/report.md >> "$GITHUB_STEP_SUMMARY"
          inkshield report inkshield-out/report.json --share -o inkshield-out/shared.html

      # Neither file holds a prompt or an output. Add report.html if whoever can read this repository may see them.
      - name: Keep the report
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        uses: actions/upload-artifact@v6
        with:
          name: inkshield-report
          path: |
            inkshield-out/shared.html
            inkshield-out/junit.xml

      - name: Save the models
        if: ${{ !cancelled() && steps.summary.outcome == 'success' && steps.models.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v5
        with:
          path: ~/.cache/huggingface/hub
          key: ${{ steps.models.outputs.cache-primary-key }}

      # Also after a failure or a timeout, so that the next run resumes.
      - name: Save outputs and scores
        if: ${{ always() && steps.gate.outcome != 'skipped' }}
        uses: actions/cache/save@v5
        with:
          path: ~/.cache/inkshield
          key: inkshield-outputs-${{ github.run_id }}-${{ github.run_attempt }}
