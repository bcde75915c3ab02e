/* A pool of threads that take tasks in order, and its progress bar. */
#include "cli/parallel.h"

#include "cli/support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { BAR_WIDTH = 40 };

typedef struct {
    const char *activity; /* NULL for no bar */
    int count;
    void (*task)(void *, int);
    void *data;
    atomic_int next;
    int done; /* under the lock of standard error */
} Queue;

int core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static void show_progress(Queue *queue) {
    char bar[BAR_WIDTH + 1] = {0};
    flockfile(stderr);
    memset(bar, '#', (size_t)++queue->done * BAR_WIDTH / queue->count);
    fprintf(stderr, "\r%s [%-*s] %d/%d", queue->activity, BAR_WIDTH, bar, queue->done, queue->count);
    if (queue->done == queue->count) fputs("\r\033[K", stderr);
    funlockfile(stderr);
}

static void *take_tasks(void *data) {
    Queue *queue = data;
    for (int i; (i = queue->next++) < queue->count;) {
        queue->task(queue->data, i);
        if (queue->activity) show_progress(queue);
    }
    call_begin(); /* frees this thread's log */
    return NULL;
}

void parallel_run(const char *activity, int count, void (*task)(void *data, int index), void *data) {
    Queue queue = {isatty(STDERR_FILENO) ? activity : NULL, count, task, data};
    int helpers = MIN(count, core_count()) - 1, started = 0;
    pthread_t *threads = allocate(MAX(helpers, 0), sizeof *threads);
    while (started < helpers && pthread_create(&threads[started], NULL, take_tasks, &queue) == 0) started++;
    take_tasks(&queue);
    while (started > 0) pthread_join(threads[--started], NULL);
}
