/* Stacks for a kernel's threads. Nothing that runs on them may be built with ASan, which would take
 * a switch for a wild jump. */
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/fakes/cuda/kernel.h"

enum {
    STACK_SIZE = 640 * 1024, /* a thread may have 512 KiB of local memory */
    GUARD_SIZE = 64 * 1024,
    FIBRE_COUNT = FAKE_MAX_THREADS + 1
};

struct fake_fibre {
    char *stack;
    fake_fibre *next_idle;
#ifdef __x86_64__
    void **top;
#else
    ucontext_t context;
#endif
};

static fake_fibre own;
static fake_fibre fibres[FIBRE_COUNT];
static size_t taken;
static fake_fibre *idle;

#ifdef __x86_64__

/* swapcontext makes a system call, which would be most of the cost of a shuffle. */
void fake_swap_stacks(void ***out_top, void **top) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        "fake_swap_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

static void prepare(fake_fibre *fibre, void (*main)(void))
{
    /* Staggered, since tops at one offset in their pages would share a few lines of the cache. */
    void **top = (void **)(fibre->stack + STACK_SIZE - (fibre - fibres) % 64 * 320);
    top[-1] = NULL;
    memcpy(&top[-2], &main, sizeof main);
    fibre->top = top - 8;
}

void fake_fibre_switch(fake_fibre *from, fake_fibre *to)
{
    fake_swap_stacks(&(from ? from : &own)->top, (to ? to : &own)->top);
}

#else

static void prepare(fake_fibre *fibre, void (*main)(void))
{
    getcontext(&fibre->context);
    fibre->context.uc_stack = (stack_t){.ss_sp = fibre->stack, .ss_size = STACK_SIZE};
    makecontext(&fibre->context, main, 0);
}

void fake_fibre_switch(fake_fibre *from, fake_fibre *to)
{
    swapcontext(&(from ? from : &own)->context, &(to ? to : &own)->context);
}

#endif

static char *create_stack(void)
{
    char *pages = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, GUARD_SIZE, PROT_NONE) != 0)
        fake_misuse("the host has no room for a stack");
    return pages + GUARD_SIZE;
}

fake_fibre *fake_fibre_take(void (*main)(void))
{
    fake_fibre *fibre = idle ? idle : &fibres[taken++];
    idle = idle ? idle->next_idle : NULL;
    if (!fibre->stack)
        fibre->stack = create_stack();
    prepare(fibre, main);
    return fibre;
}

void fake_fibre_give_back(fake_fibre *fibre)
{
    fibre->next_idle = idle;
    idle = fibre;
}

void fake_fibres_give_back_all(void)
{
    idle = NULL;
    taken = 0;
}
