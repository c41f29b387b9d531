/* Ending all that a process has started, however far down. */
#ifndef DREF_CLI_ORPHANS_H
#define DREF_CLI_ORPHANS_H

/* From now on, descendants whose parents die become children of this process. */
void cli_orphans_adopt(void);

/* Kills and reaps all children, and theirs in turn. Main thread only. */
void cli_orphans_kill(void);

#endif
