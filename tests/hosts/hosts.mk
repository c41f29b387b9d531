# make test-hosts  a controller and 4 workers in network namespaces, with partitions; needs root

.PHONY: test-hosts

test-hosts:
	$(INSTALL_DEPS) build test hosts
	$(SUBMAKE) all $(call programs,examples/transformer)
	@$(CLUSTER_TESTS) tests/hosts
