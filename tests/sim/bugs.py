"""Plants bugs in copies of the product's files, one at a time; the simulator must catch each.

The arguments after `--` are those with which the simulator is linked. The changed file is linked
ahead of them, in place of its namesake in an archive.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SEEDS = 20000


class Bug(NamedTuple):
    promise: str
    what: str
    path: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "incarnations",
        "nobody answers for a lost rank",
        "controller/order.c",
        "if (seat->worker->connection || !dref_command_is_on(command, rank))",
        "if (true)",
    ),
    Bug(
        "incarnations",
        "a worker that comes back serves what it has lost as absent",
        "worker/step.c",
        "*out_claim = &step->roster->members[step->roster->rank].loss;",
        "static const dref_item absent; *out_item = &absent; return DREF_OK;",
    ),
    Bug(
        "collectives",
        "a skipped collective does not vote",
        "worker/step.c",
        "{dref_run_collective, .always = true,",
        "{dref_run_collective,",
    ),
    Bug(
        "collectives",
        "tags leave the sequence number out",
        "worker/team.c",
        "if (a.sequence != b.sequence)",
        "if (false)",
    ),
    Bug(
        "collectives",
        "a broken link fails its collective only where it was found",
        "controller/workers.c",
        "spread_abandon(core, worker, message);",
        "",
    ),
    Bug(
        "collectives",
        "news of a loss does not end a wait for a device",
        "worker/groups.c",
        "abort_matching(groups, loss->incarnation, 0, loss->error);",
        "",
    ),
    Bug(
        "settling",
        "a read does not wait for a fence",
        "controller/fences.c",
        "command->op == DREF_OPCODE_READ ||",
        "",
    ),
    Bug(
        "settling",
        "another session may use an unsettled write",
        "controller/fences.c",
        "settle_writer(core, client, command->inputs[i].reg);",
        ";",
    ),
    Bug(
        "settling",
        "data from a worker that is lost before the fence is trusted",
        "worker/fence.c",
        "if (silence.cause && roster->doubt)",
        "if (false)",
    ),
    Bug(
        "credit",
        "commands are admitted without credit",
        "controller/order.c",
        "worker->credit <= 0",
        "false",
    ),
    Bug(
        "credit",
        "a lost worker's slices go on holding its sessions back",
        "controller/pace.c",
        "client->pace.full_seats -= seat->open_slices >= DREF_OPEN_SLICES;",
        "",
    ),
    Bug(
        "cancelling",
        "each worker claims only what it has skipped itself",
        "worker/fence.c",
        "hold_vote(step, &step->roster->skipped)",
        "(dref_claim){0}",
    ),
    Bug(
        "cancelling",
        "a client's death skips its writes to names",
        "worker/halts.c",
        "command.sequence > found->last_visible",
        "true",
    ),
    Bug(
        "transfers",
        "a pin holds no reference to its buffer",
        "worker/pins.c",
        '#include "common/memory.h"',
        '#include "common/memory.h"\n'
        "#define dref_buffer_retain(buffer) (buffer)\n"
        "#define dref_buffer_release(buffer)",
    ),
    Bug(
        "transfers",
        "an upload's later pieces are dropped, and it is installed all the same",
        "worker/op_upload.c",
        "value->received += upload->data.size;",
        "value->received += upload->data.size; if (upload->offset > 0) return DREF_OK;",
    ),
    Bug(
        "stamps",
        "differing stamps do not claim a register",
        "controller/heirlooms.c",
        "!offer->stamp.sequence || !is_same(shared->stamp, offer->stamp)",
        "!offer->stamp.sequence",
    ),
    Bug(
        "stamps",
        "workers do not stamp what they write",
        "worker/estate.c",
        "dref_estate_stamp_one(estate, changed[i].reg, sequence);",
        ";",
    ),
    Bug(
        "stamps",
        "unsettled writes are offered as settled",
        "worker/executor.c",
        "dref_fence_cut_short(&executor->shop.table, entry->value);",
        "",
    ),
    Bug(
        "bounds",
        "names have no quota",
        "controller/names.c",
        "core->name_count >= core->config.quotas.names",
        "false",
    ),
    Bug(
        "bounds",
        "a session's end leaves its reads pinned",
        "worker/executor.c",
        "dref_pins_remove_session(executor->shop.pins, session);",
        "",
    ),
    Bug(
        "programs",
        "a slice's steps take no places in the order",
        "controller/runs.c",
        "core->last_sequence += slice->run.count * program->span;",
        "",
    ),
    Bug(
        "programs",
        "a worker that comes back does not get its programs",
        "controller/workers.c",
        "dref_programs_restore(core, client, worker);",
        "",
    ),
    Bug(
        "programs",
        "a run ends when any one worker has stopped",
        "controller/runs.c",
        "seat->stopped_run = done->run;",
        "for (int i = 0; i < client->size; i++) client->seats[i].stopped_run = done->run;",
    ),
    Bug(
        "programs",
        "a run may use another session's unsettled write, and leave its own so",
        "controller/runs.c",
        "dref_fences_precede_run(core, client, program);",
        ";",
    ),
    Bug(
        "programs",
        "the controller does not stamp what a run writes",
        "controller/runs.c",
        "dref_registers_stamp_one(core, client, program->captures[i]);",
        ";",
    ),
    Bug(
        "programs",
        "workers do not stamp what a run writes",
        "worker/run.c",
        "dref_estate_stamp_one(estate, listing->captures[i].reg, *sequence);",
        ";",
    ),
    Bug(
        "programs",
        "parameters start anew in each slice",
        "worker/run.c",
        "* self->place.iteration);",
        "* (self->place.iteration - run->first));",
    ),
    Bug(
        "programs",
        "a worker that comes back joins a run that may have stopped",
        "worker/run.c",
        "self->slice->run.first > 0 &&",
        "false &&",
    ),
    Bug(
        "programs",
        "a worker that has departed abandons only one slice",
        "worker/run.c",
        "roster->run.departure.cause && slice->run.count > 0",
        "false",
    ),
    Bug(
        "programs",
        "a cancel claims nothing",
        "worker/run.c",
        "dref_iteration_cut_short(self, &step.claim, sequence);",
        "dref_claim_merge(&run->first_claim, dref_claim_share(&step.claim, 0));",
    ),
    Bug(
        "programs",
        "a cancel drops the values that it hides",
        "worker/closing.c",
        "capture->writers, false}",
        "capture->writers, true}",
    ),
    Bug(
        "programs",
        "a cancel takes the place of a loss",
        "worker/closing.c",
        "dref_table_slot(table, capture->reg))",
        "true)",
    ),
    Bug(
        "programs",
        "a condition stops only the ranks where it is true",
        "worker/closing.c",
        "run->has_stopped = !goes_on ||",
        "run->has_stopped = would_stop ||",
    ),
    Bug(
        "programs",
        "a claimed condition claims no capture",
        "worker/closing.c",
        "dref_iteration_cut_short(iteration, &downstream, step.sequence);",
        "",
    ),
    Bug(
        "programs",
        "a departure blames an unrelated failure",
        "worker/closing.c",
        "run->departure = dref_claim_make(&team.ending);",
        "run->departure = dref_claim_share(&step->claim, 0);",
    ),
    Bug(
        "programs",
        "what is emitted does not wait for a fence",
        "worker/closing.c",
        "    settle(iteration);",
        "",
    ),
    Bug(
        "itineraries",
        "a write to a capture goes into a buffer that others share",
        "worker/replay.c",
        "item->buffer->references > 1",
        "false",
    ),
    Bug(
        "itineraries",
        "a late fault does not reach what an itinerary has written",
        "worker/replay.c",
        "output->home->slot->written = ",
        "(void)",
    ),
    Bug(
        "itineraries",
        "a capture is left in the arena",
        "worker/run.c",
        "dref_replay_recover(self);",
        "",
    ),
    Bug(
        "itineraries",
        "an output takes the place of a temporary that is still needed",
        "worker/layout.c",
        "other->dies < block->born",
        "other->born < block->born",
    ),
    Bug(
        "graphs",
        "a member replays though another has refused",
        "worker/graphing.c",
        "return is_whole && shared != 0;",
        "return is_whole && sequence != 0;",
    ),
    Bug(
        "graphs",
        "a member whose vote is cut short waits for votes that the others will not cast",
        "worker/graphing.c",
        "dref_iteration_abandon(self->iteration, &step->claim);",
        ";",
    ),
    Bug(
        "graphs",
        "a graph is replayed though a capture has moved",
        "worker/program_graph.c",
        "graph->anchors[i].serial != serial_of(&itinerary->homes[i])",
        "false",
    ),
    Bug(
        "graphs",
        "a late fault does not reach what a graph has written",
        "worker/program_graph.c",
        "if (graph->anchors[i].last_writer)",
        "if (false)",
    ),
    Bug(
        "graphs",
        "a fault in a graph is put down to its first step",
        "worker/watch.c",
        "narrow_to_node(failed, progress->node);",
        ";",
    ),
]


def build(bug: Bug, options: argparse.Namespace, folder: Path) -> Path:
    copy = folder / Path(bug.path).name
    copy.write_text(Path(bug.path).read_text().replace(bug.right, bug.wrong))

    planted, program = folder / "planted.o", folder / "sim"
    compile_quietly = [*shlex.split(options.compile), "-w", "-O0", "-g0"]
    subprocess.run([*compile_quietly, "-c", copy, "-o", planted], check=True)
    link = [*shlex.split(options.link), "-s", planted, *options.inputs]
    subprocess.run([*link, "-o", program], check=True)
    return program


def hunt(bug: Bug, options: argparse.Namespace) -> tuple[bool, str]:
    """Gives whether the bug was caught, and how."""
    count = Path(bug.path).read_text().count(bug.right)
    if count != 1:
        return False, f"it does not apply: {bug.path} has {bug.right!r} {count} times"

    with tempfile.TemporaryDirectory() as folder:
        program = build(bug, options, Path(folder))
        run = subprocess.run([program, str(SEEDS), "1"], capture_output=True, check=False)

    verdict = re.search(r"^seed \d+ fails: .*", run.stdout.decode(errors="replace"), re.MULTILINE)
    return (True, verdict[0]) if verdict else (False, f"it survived {SEEDS} seeds")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", required=True, help="the command that compiles")
    parser.add_argument("--link", required=True, help="the command that links")
    parser.add_argument("inputs", nargs="+")
    options = parser.parse_args()

    missed = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = pool.map(lambda bug: hunt(bug, options), BUGS)
        for bug, (caught, how) in zip(BUGS, outcomes, strict=True):
            print(f"{'caught' if caught else 'MISSED'}: {bug.promise}: {bug.what}")
            print(f"    {how[:160]}", flush=True)
            missed += not caught

    print(f"The simulator caught {len(BUGS) - missed} of {len(BUGS)} planted bugs.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
