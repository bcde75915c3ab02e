/* What the mock driver adds to cuda.h. The symbols are weak, so that the same tests also run on a real driver. */
#pragma once

/* Contexts, modules, allocations and the like that have not been released. */
__attribute__((weak, visibility("default"))) int mock_live_objects(void);
/* Makes call `number` from now fail, or none if that is 0. Gives what was left of the earlier count. */
__attribute__((weak, visibility("default"))) int mock_fail_call(int number);
