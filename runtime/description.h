/* How a description's enumerations are spelled, in names and in reports. Each list ends in NULL. */
#pragma once

#include "runtime/tilec.h"

extern const char *const major_words[], *const grouping_words[], *const mainloop_words[], *const epilogue_words[];

/* Copies into a caller's description, of any release. */
tilec_status description_write(tilec_description *to, tilec_description from, tilec_log **log);
