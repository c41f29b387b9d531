# make soak       mixed sessions under random kills and stops (SECONDS=600, DREF_TEST_SEED=)
# make test-slow  a tensor of over 4 GiB, and 64 workers: 16 GiB of memory and 5 GiB of disk

.PHONY: soak test-slow

SECONDS ?= 600

soak:
	$(INSTALL_DEPS) build test
	$(SUBMAKE) all fakes
	@DREF_SOAK_SECONDS=$(SECONDS) DREF_TEST_SEED=$${DREF_TEST_SEED:-$$(date +%s)} \
		$(CLUSTER_TESTS) -s tests/cluster/test_soak.py

test-slow:
	$(INSTALL_DEPS) build test
	$(SUBMAKE) all fakes
	@DREF_TEST_FULL=1 $(CLUSTER_TESTS) -m slow
