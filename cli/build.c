/* tilec build: compiles kernels ahead of time, into a bundle and a C header. */
#include "cli/job.h"

static const Option options[] = {
    {"output", "NAME", "write NAME.tilec and NAME.h; the last part of NAME starts every C name", 'o'},
    {"ptx-only", NULL, "leave out the cubins, which ptxas makes if it is installed, and which load faster"},
    {0},
};

static bool assemble(void *ptxas, const char *target, const char *ptx, tilec_buffer *cubin) {
    (void)target;
    File file = ptxas_assemble(ptxas, ptx);
    *cubin = (tilec_buffer){malloc(file.length + 1), file.length};
    if (!cubin->data) fail("out of memory");
    memcpy(cubin->data, file.data, file.length + 1);
    release(file.data);
    return true;
}

static int build(const CommandLine *line) {
    const char *stem = option_text(line, "output");
    Settings archs = option_all(line, "arch"), names = option_all(line, "kernel"),
             layouts = option_settings(line, "layout");
    const char **targets = allocate(archs.count, sizeof *targets);
    for (int i = 0; i < archs.count; i++) targets[i] = target_checked(archs.at[i].value);
    if (!stem) fail_usage("`tilec build` needs -o NAME");
    Sizes dims = option_dims(line);

    tilec_program *program = program_open(line, false);
    int count = names.count ? names.count : tilec_kernel_count(program);
    tilec_kernel **kernels = allocate(count, sizeof *kernels);
    for (int i = 0; i < count; i++) {
        kernels[i] =
            kernel_create(line, program, names.count ? names.at[i].value : tilec_kernel_name(program, i), NULL);
        if (!kernels[i]) leave(EXIT_FAULT);
    }
    tilec_build_options settings = {sizeof settings, basename(stem), targets,    archs.count,
                                    dims.at,         dims.count,     layouts.at, layouts.count};
    settings.user = option_text(line, "ptx-only") ? NULL : ptxas_find();
    if (settings.user) settings.assemble = assemble;
    tilec_buffer bundle, header;
    CALL(tilec_build, kernels, count, &settings, &bundle, &header);
    File files[] = {{formatted("%s.tilec", stem), bundle.data, bundle.length},
                    {formatted("%s.h", stem), header.data, header.length}};
    files_write(files, COUNT(files));
    printf("Wrote %s (%zu KiB) and %s\n", files[0].path, (bundle.length + 1023) / 1024, files[1].path);

    tilec_buffer_free(&bundle);
    tilec_buffer_free(&header);
    for (int i = 0; i < count; i++) tilec_kernel_free(kernels[i]);
    tilec_program_free(program);
    return EXIT_SUCCESS;
}

const Command build_command = {
    "build",
    "FILE -o NAME",
    "compile kernels ahead of time, into a bundle and a C header",
    "Compiles kernels ahead of time, into a bundle that libtilec_loader runs and a header with a typed function for each.\n"
    "Here --kernel and --arch may be repeated, and by default mean all. A dimension that sizes a tile needs --dim; repeat\n"
    "it to cover several sizes.\n\n"
    "  tilec build kernels/gemm.tile --arch sm_80 --arch sm_90a -o matmul",
    {options, kernel_options},
    build,
};
