# The deterministic simulator. Its own objects come first, so the linker leaves the memory, links and
# peers that they stand in for in their archives.

.PHONY: sim check-sim test-sim-bugs

SIM := $(BUILD)/tests/sim/sim
SIM_WRAPPED := clock_gettime poll pthread_create pthread_join pthread_setname_np \
	pthread_cond_signal pthread_cond_wait pthread_cond_clockwait dref_step_run dref_library_tune \
	dref_run_program_slice dref_replay_run dref_replay_recover dref_graphing_try dref_pool_alloc
SIM_INPUTS = $(BUILD)/obj/tests/sim/main.o $(call objects,tests/sim) $(call archive,controller) $(worker)
SIM_FLAGS = $(DAEMON_LIBS) $(SIM_WRAPPED:%=-Wl,--wrap=%)

$(SIM): $(SIM_INPUTS)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) $^ $(SIM_FLAGS) -o $@

SEEDS ?= $(if $(SANITIZE),$(if $(DREF_TEST_FULL),1000,200),$(if $(DREF_TEST_FULL),10000,2000))

sim check-sim: $(SIM)
	@$(SIM) $(SEEDS)

test-sim-bugs: $(SIM)
	@$(PYTHON) tests/sim/bugs.py --compile '$(COMPILE)' --link '$(LINK)' -- $(SIM_INPUTS) $(SIM_FLAGS)

check: check-sim $(if $(DREF_TEST_FULL),$(if $(SANITIZE),,test-sim-bugs))
