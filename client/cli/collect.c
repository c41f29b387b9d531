/* The verbs that run a collective. */
#include <string.h>

#include "client/cli/cli.h"
#include "common/config.h"

static dref_collective_kind kind_of(const cli_verb *verb)
{
    dref_collective_kind kind = DREF_ALLREDUCE;
    while (kind < DREF_BARRIER && strcmp(verb->name, dref_collective_name(kind)) != 0)
        kind++;
    return kind;
}

static dref_status parse_group(cli_command *command, const cli_item *item, dref_group *out_group,
                               dref_error *err)
{
    const char **parts;
    size_t count;
    DREF_TRY(cli_split_list(command, item->text, &parts, &count, err));
    if (item->option == CLI_PAIR && count != 2)
        return cli_misuse(command, err, "--pair is '%s'; it must be two ranks, as in 0,1",
                          item->text);

    int *ranks = cli_allocate(command, count, sizeof *ranks, err);
    if (!ranks)
        return DREF_OUT_OF_MEMORY;

    for (size_t i = 0; i < count; i++) {
        int64_t rank;
        if (dref_config_integer("a rank", parts[i], 0, DREF_MAX_WORKERS - 1, &rank, err) != DREF_OK)
            return cli_misuse(command, err, "in '%s', %s", item->text, err->message);
        ranks[i] = (int)rank;
    }
    *out_group = (dref_group){ranks, count};
    return DREF_OK;
}

static dref_status parse_groups(cli_command *command, dref_collective *collective, dref_error *err)
{
    dref_group *groups = cli_allocate(command, command->item_count, sizeof *groups, err);
    if (!groups)
        return DREF_OUT_OF_MEMORY;

    for (size_t i = 0; i < command->item_count; i++) {
        const cli_item *item = &command->items[i];
        if (item->option == CLI_GROUP || item->option == CLI_PAIR)
            DREF_TRY(parse_group(command, item, &groups[collective->group_count++], err));
    }
    collective->groups = collective->group_count ? groups : NULL;
    return DREF_OK;
}

dref_status cli_collect(cli_command *command, dref_error *err)
{
    dref_collective collective = {
        .kind = kind_of(command->verb),
        .op = (dref_reduction)command->numbers[CLI_OP],
        .root = (int)command->numbers[CLI_ROOT],
        .axis = (int)command->numbers[CLI_AXIS],
    };
    DREF_TRY(parse_groups(command, &collective, err));
    DREF_TRY(cli_connect(command, command->words[0], false, err));

    dref_session *session = command->session;
    if (collective.kind == DREF_BARRIER) {
        DREF_TRY(dref_collect(session, &collective, (dref_arg){0}, NULL, NULL, err));
        return dref_sync(session, command->timeout, err);
    }

    const char *name = command->texts[CLI_OUTPUT];
    dref_reg input;
    dref_reg output;
    DREF_TRY(dref_open(session, command->words[0], &input, err));
    DREF_TRY(cli_target(command, name, &output, err));
    DREF_TRY(dref_collect(session, &collective, DREF_REG(input), &(dref_options){.out = output},
                          &output, err));
    return cli_finish(command, output, name, DREF_ANY_WORKER, err);
}
