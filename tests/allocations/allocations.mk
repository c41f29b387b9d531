# What tests/cluster/test_allocations.py runs, and preloads.

STARVE := $(BUILD)/programs/tests/allocations/starve

$(STARVE): $(addprefix $(BUILD)/obj/tests/allocations/,main.o heap.o lives.o) $(LIBDREF)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) $(filter %.o,$^) $(call USE_LIBDREF,../../../lib) -o $@

TALLY := $(BUILD)/programs/tests/allocations/tally.so

$(TALLY): $(BUILD)/obj/tests/allocations/tally.o
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) -shared $^ -o $@

check-cluster check-no-shm: $(STARVE) $(if $(SANITIZE),,$(TALLY))
