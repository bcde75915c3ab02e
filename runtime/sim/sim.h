/* A device that runs PTX text on the CPU and looks for trouble: see docs/simulator.md.
 * A Sim owns its memory and modules, and one thread uses it at a time. Every call that can fail returns a status and
 * leaves its explanation in sim_message. A failed launch leaves the Sim usable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Sim Sim;
typedef struct SimModule SimModule;
typedef struct SimKernel SimKernel;

typedef enum {
    SIM_OK,
    SIM_BAD_ARGUMENT, /* the driver would refuse this call too */
    SIM_BAD_PTX,      /* malformed text, or an instruction that the simulator does not know */
    SIM_REPORT,       /* the kernel did something wrong: a race, a bad access, a deadlock */
    SIM_NO_MEMORY,
    SIM_INTERNAL,
} SimStatus;

/* Zero means the default in every field. */
typedef struct {
    int sm_count;        /* the value of %nsmid; 4 by default */
    uint64_t seed;       /* decides how warps interleave and in which order clusters run */
    bool unchecked;      /* skip the race, fence, in-flight and initialisation checks; bounds and deadlock remain */
    uint64_t step_limit; /* warp instructions after which a cluster counts as hung; 2^31 by default */
} SimOptions;

/* NULL if there is no memory. `options` may be NULL. */
Sim *sim_create(const SimOptions *options);
void sim_destroy(Sim *sim); /* accepts NULL */
int sim_sm_count(const Sim *sim);
/* Why the latest failed call failed; valid until the next call. A report starts `file:line: ` from .loc and .file. */
const char *sim_message(const Sim *sim);

/* Device addresses are never 0, are 256-byte aligned and are not host pointers. Fresh memory holds 0xFF bytes, which
 * are NaN in every float format that has one. */
SimStatus sim_alloc(Sim *sim, size_t bytes, uint64_t *address);
SimStatus sim_free(Sim *sim, uint64_t address);
SimStatus sim_write(Sim *sim, uint64_t to, const void *from, size_t bytes);
SimStatus sim_read(Sim *sim, void *to, uint64_t from, size_t bytes);
SimStatus sim_fill(Sim *sim, uint64_t to, uint8_t value, size_t bytes);

/* The text is not kept. The module and its kernels last until sim_unload or sim_destroy. */
SimStatus sim_load(Sim *sim, const char *ptx, size_t length, SimModule **module);
void sim_unload(Sim *sim, SimModule *module);
SimStatus sim_find_kernel(Sim *sim, const SimModule *module, const char *name, const SimKernel **kernel);

/* A kernel's parameters lie in order, each at the next multiple of its alignment. */
int sim_param_count(const SimKernel *kernel);
void sim_param_info(const SimKernel *kernel, int index, size_t *offset, size_t *bytes);

enum { SIM_TENSOR_MAP_BYTES = 128 };

/* cuTensorMapEncodeTiled, with the same arguments, enumerations and rules. `map` is host memory. */
SimStatus sim_encode_tensor_map(Sim *sim, void *map, int data_type, unsigned rank, uint64_t base, const uint64_t *dims,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *element_strides,
                                int interleave, int swizzle, int l2_promotion, int oob_fill);

typedef struct {
    uint32_t grid[3];    /* in CTAs; 0 counts as 1 here and in `block` */
    uint32_t block[3];   /* in threads */
    uint32_t cluster[3]; /* all 0: what .reqnctapercluster says, or one CTA */
    uint32_t shared_bytes;
    const void *params; /* packed as sim_param_info describes */
    size_t param_bytes;
} SimLaunch;

/* Runs the whole grid, stopping at the first report. */
SimStatus sim_launch(Sim *sim, const SimKernel *kernel, const SimLaunch *launch);
