name: Newest torch
on:
  schedule: [{cron: "17 5 * * 4"}] # Every Thursday.
  workflow_dispatch:
permissions: {contents: read}
jobs:
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env: {OMP_NUM_THREADS: "1"}
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with: {persist-credentials: false}
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with: {python-version: "3.11"}
      - name: Allow the file shield's overlay
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the tests' requirements, with the newest torch
        run: |
          sed 's/^torch==.*/torch/' tests/requirements/test.txt >"$RUNNER_TEMP/requirements.txt"
          python -m pip install --no-cache-dir --editable . --requirement "$RUNNER_TEMP/requirements.txt" expecttest
          python -m pip show torch
      - name: Replay the samples
        run: python tests/environments/smoke.py assertdoc python samples
      - name: Run the probe's tests
        if: ${{ !cancelled() }}
        run: python -m pytest -n auto --dist loadfile tests/probe
      - name: Run FSDP
        if: ${{ !cancelled() }}
        run: python -m pytest -m slow -k sharding tests/probe/gpu
      - name: Compare the CUDA tables with this release
        if: ${{ !cancelled() }}
        run: python tests/generated_cuda_tables.py --check
  peers:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with: {persist-credentials: false}
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with: {python-version: "3.11"}
      - name: Compare the equivalents with the real packages
        run: make test-peers
