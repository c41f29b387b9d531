/* Memory for the tensors that reads bring.
 *
 * The system takes longer to clear new pages than a read takes to fill them, and malloc gives a
 * large block back at once. So the process keeps the last large one that was released, for a second
 * and while it has a session; the system may take its pages even then. Any thread. */
#ifndef DREF_CLIENT_RESULTS_H
#define DREF_CLIENT_RESULTS_H

#include <stddef.h>

/* As dref_malloc. */
void *dref_results_alloc(size_t size);

/* As dref_dealloc, for any block of dref_malloc's that is thought to have `size` bytes. */
void dref_results_release(void *block, size_t size);

/* A session calls these when it is made, now and then, and when it is destroyed. */
void dref_results_enter(void);
void dref_results_review(void);
void dref_results_leave(void);

#endif
