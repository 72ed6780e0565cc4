# Copy this to .github/workflows/ of a llamalift project. See docs/how-to/run-in-ci.md.
name: Evaluate on a GPU

on:
  pull_request:

permissions:
  contents: read

# One run at a time for each pull request, and none is cancelled while it holds a machine.
concurrency:
  group: llamalift-pr-${{ github.event.number }}
  cancel-in-progress: false

env:
  STACK: pr-${{ github.event.number }}
  # pip's name for your copy of llamalift, such as git+https://HOST/OWNER/llamalift@COMMIT
  PACKAGE: ${{ vars.LLAMALIFT_PACKAGE }}
  # A backend that outlives the runner, such as s3://my-team/pulumi
  PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
  PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
  AWS_REGION: ${{ vars.AWS_REGION }}
  QUANTACLOUD_API_KEY: ${{ secrets.QUANTACLOUD_API_KEY }}

jobs:
  evaluate:
    # A fork gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$PACKAGE"
      - name: Bring the stack up
        run: |
          test -n "$PULUMI_BACKEND_URL"
          cp stacks/ci.yaml "stacks/$STACK.yaml"
          cp stacks/ci.lock.json "stacks/$STACK.lock.json"
          llamalift up -s "$STACK" --yes
      - name: Evaluate
        run: |
          llamalift push -s "$STACK" evaluate.py
          llamalift run -s "$STACK" -- python evaluate.py
          llamalift pull -s "$STACK" results
      - name: Take the stack down
        if: always()
        run: llamalift down -s "$STACK" --yes --discard --purge
      - uses: actions/upload-artifact@v4
        with:
          name: results
          path: results

  # On a runner of its own, since the first may have been lost with its last steps.
  sweep:
    needs: evaluate
    if: always() && needs.evaluate.result != 'skipped'
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$PACKAGE"
      - name: Take the stack down
        run: llamalift down -s "$STACK" --yes --discard --purge
