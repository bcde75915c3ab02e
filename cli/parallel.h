/* Spreads independent tasks over the cores. */
#pragma once

/* Runs task(data, i) for each i below `count`, and returns when all are done. With an `activity`, such as "compiling",
 * a terminal gets a progress bar on standard error. */
void parallel_run(const char *activity, int count, void (*task)(void *data, int index), void *data);
int core_count(void);
