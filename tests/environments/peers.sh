#!/usr/bin/env bash
# Compares the plain-torch equivalents with the real packages, which it builds for the CPU in .venv-matrix/peers.
# It needs a C++ compiler. `python` is the test environment.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder="$PWD/.venv-matrix/peers"
if [ ! "$folder/.installed" -nt tests/requirements/peers.txt ]; then
    python -m venv "$folder"
    "$folder/bin/pip" install --quiet "$(grep '^torch==' tests/requirements/test.txt)" \
        "$(grep '^transformers==' tests/requirements/libraries.txt)" \
        triton numpy einops setuptools wheel ninja packaging psutil pydantic hjson msgpack py-cpuinfo tqdm
    # Their own requirements would replace torch. Unless it is forced to build, flash-attn downloads a CUDA wheel.
    FLASH_ATTENTION_FORCE_BUILD=TRUE FLASH_ATTENTION_SKIP_CUDA_BUILD=TRUE FORCE_ONLY_CPU=1 \
        "$folder/bin/pip" install --quiet --no-deps --no-build-isolation --requirement tests/requirements/peers.txt
    touch "$folder/.installed"
fi
PYTHONPATH=analyzer OMP_NUM_THREADS=1 "$folder/bin/python" tests/probe/equivalents/peers.py
TEST_PEERS_PYTHON="$folder/bin/python" python -m pytest -q -m slow -k zero tests/run/test_crashes.py
