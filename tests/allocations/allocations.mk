# The program that tests/cluster/test_allocations.py runs.

STARVE := $(BUILD)/programs/tests/allocations/starve

$(STARVE): $(addprefix $(BUILD)/obj/tests/allocations/,main.o heap.o lives.o) $(LIBDREF)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) $(filter %.o,$^) $(call USE_LIBDREF,../../../lib) -o $@

check-cluster: $(STARVE)
