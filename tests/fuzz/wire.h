/* An input of the wire target is a script: records, each a mark, a byte that says what happens to
 * which connection, and the body of a frame. Records have no lengths for a mutation to spoil. */
#ifndef DREF_TESTS_FUZZ_WIRE_H
#define DREF_TESTS_FUZZ_WIRE_H

/* msgpack never uses this marker. */
#define WIRE_MARK "\xc1\xc1"

/* The low bits of the byte. The first four have joined or connected, and the rest are only open. */
typedef enum wire_end {
    WIRE_CPU_WORKER,
    WIRE_GPU_WORKER,
    WIRE_ALICE, /* has the CPU worker */
    WIRE_BOB,   /* has both */
    WIRE_STRANGER,
    WIRE_ENDS = 8,
} wire_end;

/* The bits above those. */
typedef enum wire_act {
    WIRE_SAY,
    WIRE_SAY_IN_BURST, /* the controller is not told that all is quiet */
    WIRE_REPEAT,       /* once in a script, and often enough that reads use up a worker's credit */
    WIRE_RECONNECT,
    WIRE_TICK,
    WIRE_ACTS,
} wire_act;

enum {
    WIRE_EPOCH = 1,
    WIRE_STARTED = 1000,
    WIRE_REPEATS = 70,
};

#endif
