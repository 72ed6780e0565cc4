# Rents a GPU, runs your tests against the model, and always stops the machine.
# Copy this to .github/workflows/ of a llamalift project. See docs/how-to/run-in-ci.md.
name: Test against a model

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

# One machine at a time, and no run is cancelled while it holds one.
concurrency:
  group: llamalift-ci
  cancel-in-progress: false

jobs:
  test:
    runs-on: ubuntu-24.04
    # More than the steps' own limits together, so that the last step has its time.
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        timeout-minutes: 10
        env:
          # pip's name for your copy of llamalift, such as git+https://HOST/OWNER/llamalift@COMMIT
          PACKAGE: ${{ vars.LLAMALIFT_PACKAGE }}
        run: |
          pipx install "$PACKAGE"
          pip install openai pytest
      - name: Rent and serve
        timeout-minutes: 30
        env:
          QUANTACLOUD_API_KEY: ${{ secrets.QUANTACLOUD_API_KEY }}
        # It warns that the state dies with the runner. The stack's guard is there for that case.
        run: llamalift up -s ci --locked --yes
      - name: Connect
        timeout-minutes: 2
        env:
          QUANTACLOUD_API_KEY: ${{ secrets.QUANTACLOUD_API_KEY }}
        run: |
          settings=$(llamalift connect -s ci --format env)
          eval "$settings"
          echo "::add-mask::$OPENAI_API_KEY"
          echo "OPENAI_API_KEY=$OPENAI_API_KEY" >>"$GITHUB_ENV"
          echo "OPENAI_BASE_URL=$OPENAI_BASE_URL" >>"$GITHUB_ENV"
      - name: Test
        timeout-minutes: 15
        run: pytest test_model.py
      - name: Stop the machine
        if: always()
        timeout-minutes: 15
        env:
          QUANTACLOUD_API_KEY: ${{ secrets.QUANTACLOUD_API_KEY }}
        run: llamalift down -s ci --yes
