#include "backends/cuda/explain.h"

#include "backends/generator.h"
#include "common/text.h"
#include "common/type.h"

static const char *form_of(const dref_cuda_routine *routine)
{
    static const char *const forms[] = {
        [DREF_CUDA_MAP] = "map",
        [DREF_CUDA_ATOMIC] = "scatter",
        [DREF_CUDA_SCATTER] = "scatter",
        [DREF_CUDA_SQUARES] = "transpose",
        [DREF_CUDA_ROWS] = "reduction",
        [DREF_CUDA_COLUMNS] = "reduction",
        [DREF_CUDA_TILES] = "contraction",
        [DREF_CUDA_CREWS] = "attention",
        [DREF_CUDA_ATTENTION] = "attention",
    };
    return routine->stages->contraction ? "contraction" : forms[routine->form];
}

static dref_kernel_note note_for(const dref_cuda_program *program, const dref_cuda_routine *routine)
{
    return (dref_kernel_note){.first_statement = (int)(routine->stages - program->schedule.stages),
                              .statement_count = routine->stage_count,
                              .form = form_of(routine)};
}

typedef struct phrase {
    char text[32];
} phrase;

static phrase describe_moves(const dref_cuda_geometry *geometry)
{
    phrase moves = {"single elements"};
    if (geometry->packed && geometry->routine->packs.size > 0)
        dref_text_format(moves.text, sizeof moves.text, "vectors of %d", geometry->routine->width);
    return moves;
}

static void describe_tiles(const dref_cuda_geometry *geometry, dref_kernel_note *note)
{
    const dref_cuda_tile *tile = &geometry->routine->tile;
    dref_text_format(note->units, sizeof note->units, "%s, tiles of %d x %d x %d, %s %s",
                     describe_moves(geometry).text, tile->rows, tile->columns, tile->depth,
                     dref_dtype_name(tile->slab_dtype),
                     tile->uses_cores ? "on tensor cores (mma.sync)" : "FMA");
}

static void describe_threads(const dref_cuda_geometry *geometry, dref_kernel_note *note)
{
    const dref_cuda_routine *routine = geometry->routine;
    phrase moves = describe_moves(geometry);
    if (routine->total_count == 0)
        dref_text_format(note->units, sizeof note->units, "%s", moves.text);
    else if (geometry->part_bits == 0)
        dref_text_format(note->units, sizeof note->units, "%s, teams of %d", moves.text,
                         1 << geometry->team_bits);
    else
        dref_text_format(note->units, sizeof note->units, "%s, teams of %d, in %d parts",
                         moves.text, 1 << geometry->team_bits, 1 << geometry->part_bits);
}

static void note_launch(const dref_cuda_program *program, const dref_cuda_geometry *geometry,
                        dref_bytes *notes)
{
    const dref_cuda_routine *routine = geometry->routine;
    dref_kernel_note note = note_for(program, routine);
    dref_text_format(note.launch, sizeof note.launch, "grid %u, block %u", geometry->blocks,
                     geometry->threads);

    if (geometry->gathered)
        dref_text_format(note.units, sizeof note.units, "finishes the sums of the launch before");
    else if (routine->tile.threads > 0)
        describe_tiles(geometry, &note);
    else
        describe_threads(geometry, &note);

    if (geometry->blocks > 0)
        dref_bytes_append(notes, &note, sizeof note);
}

static void note_library(const dref_cuda_program *program, const dref_cuda_pass *pass,
                         dref_bytes *notes)
{
    dref_kernel_note note = note_for(program, pass->plain);
    dref_text_format(note.launch, sizeof note.launch, "the library's grid");
    dref_text_format(note.units, sizeof note.units, "cuBLASLt, algorithm %d", pass->library_rank);
    dref_bytes_append(notes, &note, sizeof note);
}

static void explain_pass(const dref_cuda_program *program, const dref_cuda_pass *pass,
                         dref_cuda_occasion occasion, dref_bytes *notes)
{
    dref_cuda_geometry geometry;
    switch (dref_cuda_route_of(pass, occasion)) {
    case DREF_CUDA_BY_LIBRARY:
        note_library(program, pass, notes);
        break;
    case DREF_CUDA_BY_LIBRARY_SUMS:
        for (int term = 0; term < pass->plain->stages->contraction->term_count; term++)
            note_library(program, pass, notes);
        dref_cuda_geometry_of(&geometry, pass->tiled, occasion.binding, occasion.multiprocessors);
        geometry.gathered = 1;
        note_launch(program, &geometry, notes);
        break;
    case DREF_CUDA_BY_ROUTINE:
        dref_cuda_geometry_init(&geometry, pass, occasion.binding, occasion.multiprocessors);
        note_launch(program, &geometry, notes);
        if (geometry.part_bits > 0) {
            dref_cuda_geometry_gather(&geometry, occasion.multiprocessors);
            note_launch(program, &geometry, notes);
        }
        break;
    }
}

void dref_cuda_explain(const dref_cuda_program *program, dref_cuda_occasion occasion,
                       dref_bytes *notes)
{
    for (int i = 0; i < program->pass_count; i++)
        explain_pass(program, &program->passes[i], occasion, notes);
}
