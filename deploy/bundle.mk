# The Makefile of dref's bundle: see docs/gpu.md.
#
# make test-gpu   the tests, on this host's GPUs
# make bench-gpu  the benchmarks, beside PyTorch

PYTHON ?= python3

.PHONY: test-gpu bench-gpu
test-gpu bench-gpu:
	@"$(PYTHON)" tests/gpu/run.py $(@:-gpu=) $(GPU_ARGS)
