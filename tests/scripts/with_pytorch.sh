#!/bin/sh
# with_pytorch.sh TEST RELEASE ARGS...: runs `python ARGS` with PyTorch, the recorder and that release of Transformers.
set -eu
test_name=$1
release=$2
shift 2

if [ -z "${KVSCOPE_TEST_PYTORCH:-}" ]; then
    # This is how Qt Test writes it, so that CI lists it with the others.
    echo "SKIP   : $test_name needs PyTorch in KVSCOPE_TEST_PYTORCH, which ./dev test sets if KVSCOPE_TEST_MODEL is set."
    exit 77
fi

PYTHONPATH=$(dirname "$(readlink -f "$0")")/../../python
if [ "$release" != current ]; then
    # Python would pass over a missing folder, and run the test under the current release.
    packages=$(realpath --canonicalize-existing "$KVSCOPE_TEST_PYTORCH/transformers-$release")
    PYTHONPATH=$PYTHONPATH:$packages
fi
# The tests fork after their imports, which is safe only while there is one thread.
export PYTHONPATH OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 HF_HUB_OFFLINE=1
unset PYTHONDONTWRITEBYTECODE # or every process would compile PyTorch and Transformers again
exec "$KVSCOPE_TEST_PYTORCH/bin/python" -s "$@"
