# Compares every pull request with inkshield-baseline.json, and holds it to the gates of inkshield.toml.
# To make the baseline, or to accept a change: pytest --inkshield-save=inkshield-baseline.json, and commit it.
name: inkshield

on:
  pull_request:
  push:
    branches: [main, master] # pull requests start from the cache that these runs leave, if one is kept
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
    env:
      # A fork's pull request can read every cache, but gets no secret. Outputs and adapters can give away a
      # protected corpus, and a model can be private. So models are not cached, and the rest only encrypted.
      # To keep it between runs, set this secret to the output of: openssl rand -hex 32
      KEEP_CACHE: ${{ secrets.INKSHIELD_CACHE_PASSPHRASE != '' }}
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

      - name: Restore the cache
        id: restore
        if: ${{ env.KEEP_CACHE == 'true' }}
        uses: actions/cache/restore@v5
        with:
          path: ~/inkshield-cache.enc
          key: inkshield-encrypted-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: inkshield-encrypted-

      - name: Decrypt the cache
        if: ${{ steps.restore.outputs.cache-matched-key != '' }}
        shell: bash
        env:
          PASSPHRASE: ${{ secrets.INKSHIELD_CACHE_PASSPHRASE }}
        run: |
          mkdir -p -m 700 ~/.cache/inkshield
          openssl enc -d -aes-256-cbc -pbkdf2 -pass env:PASSPHRASE -in ~/inkshield-cache.enc | tar -xzC ~/.cache/inkshield ||
            { echo "::warning::The cache cannot be decrypted, so this run starts afresh."; rm -rf ~/.cache/inkshield; }

      # --ignore-glob leaves the project's own tests to its other workflows.
      - name: Run the gate
        id: gate
        run: >-
          pytest --inkshield-compare=inkshield-baseline.json --ignore-glob='*.py'
          --junitxml=inkshield-out/junit.xml
        # Name only secrets that are set. A missing one arrives empty, and an empty INKSHIELD_KEY is an error.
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

      # Also after a failure or a timeout, so that the next run resumes.
      - name: Encrypt the cache
        id: encrypt
        if: ${{ always() && env.KEEP_CACHE == 'true' && steps.gate.outcome != 'skipped' }}
        shell: bash
        env:
          PASSPHRASE: ${{ secrets.INKSHIELD_CACHE_PASSPHRASE }}
        run: |
          mkdir -p ~/.cache/inkshield
          tar -czC ~/.cache/inkshield . | openssl enc -aes-256-cbc -pbkdf2 -pass env:PASSPHRASE -out ~/inkshield-cache.enc

      - name: Save the cache
        if: ${{ always() && steps.encrypt.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ~/inkshield-cache.enc
          key: inkshield-encrypted-${{ github.run_id }}-${{ github.run_attempt }}
