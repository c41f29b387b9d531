#include "client/cli/orphans.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

void cli_orphans_adopt(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/* The pid of some child of this process, or 0. */
static pid_t any_child(void)
{
    char pids[32] = "";
    FILE *list = fopen("/proc/thread-self/children", "re");
    bool found = list && fgets(pids, sizeof pids, list);
    if (list)
        fclose(list);
    return found ? (pid_t)strtol(pids, NULL, 10) : 0;
}

void cli_orphans_kill(void)
{
    for (pid_t child; (child = any_child()) > 0 && kill(child, SIGKILL) == 0;)
        waitpid(child, NULL, 0);
}
