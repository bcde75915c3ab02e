/* What the commands share: a kernel from the command line, values for its parameters, and a device to run it on. */
#pragma once

#include "cli/command.h"
#include "cli/tensor.h"

/* ---- The kernel and the device: kernel.c ---- */

extern const Option kernel_options[];  /* --kernel, -D, --arch, --dim, --layout, --set, --verify */
extern const Option device_options[];  /* --device, --sms, --seed */
extern const Option request_options[]; /* --sms, where nothing runs */
extern const Option json_options[];

typedef struct {
    tilec_size *at;
    int count;
} Sizes;

/* The program in the first operand. Further operands are a usage error, unless the command `takes_values`. */
tilec_program *program_open(const CommandLine *line, bool takes_values);
/* `name` may be NULL, and so may `more_pins`, which follow those of --set. NULL after an error, which is printed. */
tilec_kernel *kernel_create(const CommandLine *line, tilec_program *program, const char *name, const char *more_pins);
/* The kernel of --kernel. It also checks the names in --dim and --layout. */
tilec_kernel *kernel_open(const CommandLine *line, tilec_program *program);
/* A usage error if there is none of that name. */
int param_index(const tilec_signature *signature, const char *name);
Sizes option_dims(const CommandLine *line);
const char *target_checked(const char *name);          /* passes NULL through */
const char *option_target(const CommandLine *line);    /* --arch, else the GPU's, else the default */
tilec_request option_request(const CommandLine *line); /* without a device */
uint64_t option_seed(const CommandLine *line);
/* The device of --device; by default the GPU, else the simulator if that `may_stand_in`. */
tilec_device *device_open(const CommandLine *line, bool may_stand_in);
/* "the simulator (sm_90a)" */
const char *device_text(const tilec_device *device);

/* ---- ptxas.c ---- */

char *ptxas_find(void); /* NULL if it is not installed */
File ptxas_assemble(const char *program, const char *ptx);

/* ---- Values for the parameters: job.c ---- */

extern const Option value_options[]; /* --in */
#define VALUES_HELP                                                                                                    \
    "A VALUE is one of:\n"                                                                                             \
    "  a.npy, model.safetensors#key   a file, converted to the parameter's type\n"                                     \
    "  1e-6, [0,5,5,9]                a number, which fills a tensor, or a list\n"                                     \
    "  normal:0:1, uniform:0:M        random: a mean and a deviation, or a range without its end\n"                    \
    "  integers:-3:4                  random whole numbers, for a parameter of any type\n"                             \
    "  splits:M                       random integers that rise from 0 to M, such as the offsets of groups\n"          \
    "  permutation                    each of 0, 1, 2, ... once, in random order\n"

typedef struct {
    bool writes_files; /* NAME=VALUE may say where a result goes */
    bool random;       /* inputs that are not given are random */
    bool exact;        /* and are small integers */
    bool default_dims; /* dimensions that nothing binds get small values */
} JobOptions;

typedef struct {
    const CommandLine *line;
    tilec_program *program;
    tilec_kernel *kernel;
    const tilec_signature *signature;
    int64_t dims[TILEC_MAX_DIMS];
    tilec_traits traits;
    Tensor values[TILEC_MAX_PARAMS]; /* before the kernel runs */
    bool given[TILEC_MAX_PARAMS];    /* the user chose the value */
    const char *destinations[TILEC_MAX_PARAMS];
} Job;

Job *job_open(const CommandLine *line, JobOptions options);
void job_close(const Job *job);
/* "gemm with M=3, K=4, N=5" */
const char *job_text(const Job *job);
/* The start of a report: the kernel, its dimensions and the device. */
json_t *job_json(const Job *job, const tilec_device *device);
/* A number, or the name of a dimension. */
double job_number(const Job *job, const char *text);
static inline bool job_writes(const Job *job, int param) { return job->signature->params[param].access != TILEC_IN; }

/* ---- One value: value.c, random.c, dims.c ---- */

/* Whether the text has the form of a value, as opposed to a piece of a path. */
bool value_recognize(const char *text);
/* Reads a file or a list. The other forms need a shape first, and give TILEC_NONE. */
Tensor value_read(const tilec_param *param, const char *text);
Tensor value_from_archive(const tilec_param *param, const char *path, const Safetensors *archive, const char *key);
/* Fills the job's tensor from a number or a distribution. */
void value_generate(const Job *job, int param, const char *text);

bool random_recognize(const char *text);
/* Fills the job's tensor from the distribution in `text`. It depends only on --seed and the parameter's position. */
void random_fill(const Job *job, int param, const char *text);
/* The distribution that suits a parameter. */
const char *random_default(const tilec_param *param, bool scales, bool exact);

/* Gives small values that meet the kernel's conditions to the dimensions that are -1. */
void dims_choose(Job *job, const tilec_arg *args);
Sizes dims_bound(const tilec_signature *signature, const int64_t *dims);

/* ---- Memory as the kernel gets it: image.c ---- */

extern const Option image_options[]; /* --pad, --offset, --strides */

/* An argument laid out in bytes. Those that belong to no element hold a known value. */
typedef struct {
    tilec_arg arg; /* points into `bytes`, which is NULL for a scalar */
    uint8_t *bytes;
    size_t length;
} Image;

/* One image for each parameter, laid out as the command line says. Where it is silent, outputs get `gap_bytes` between
 * their rows. Strides that overlap change the job's values. */
Image *images_place(Job *job, const tilec_device *device, int gap_bytes);
/* Dense and row-major, whatever the command line says. */
Image *images_dense(const Job *job);
/* Copies the image to new device memory, which it stores in `memory`, and gives the argument that points there. */
tilec_arg image_upload(const Image *image, tilec_device *device, void **memory);

typedef struct {
    Tensor results[TILEC_MAX_PARAMS]; /* of the parameters that the kernel writes */
    /* If asked for: how the kernel changed bytes that were not its to write, or NULL */
    const char *damage[TILEC_MAX_PARAMS];
} Outcome;

Outcome *job_run(const Job *job, tilec_device *device, const Image *images, bool find_damage);
void outcome_release(Outcome *outcome);
