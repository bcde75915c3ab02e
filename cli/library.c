/* tilec library: compiles the generated family of GEMMs, and accounts for each member that the passes refuse. */
#include "cli/job.h"
#include "cli/parallel.h"

#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MANIFEST_VERSION = 1 };
enum { SOURCE, TIR, PTX, FORMS };
static const char *const suffixes[FORMS] = {"tile", "tir", "ptx"};

static const Option options[] = {
    {"output", "DIR", "write each kernel's source, TIR and PTX there, and manifest.json", 'o'},
    {"arch", "ARCH", "the target, such as sm_120a; by default the GPU's, else sm_90a"},
    {"filter", "GLOB", "only the kernels whose names match, as in '*grouped_nvfp4*'"},
    {"list", NULL, "list the kernels and what is left out, and compile nothing to PTX"},
    {0},
};

typedef struct {
    char combination[TILEC_MAX_NAME], name[TILEC_MAX_NAME]; /* the first is a prefix of the second */
    bool selected;
    const char *reason; /* why it is left out, or NULL */
    tilec_description description;
    tilec_buffer forms[FORMS];
} Member;

typedef struct {
    const char *target, *filter;
    bool compiles;
    Member *members;
} Library;

static const char *logged_reason(void) {
    int count;
    const tilec_diagnostic *diagnostics = tilec_log_diagnostics(call_log, &count);
    const char *reason = "";
    for (int i = 0; i < count; i++) reason = joined(reason, "; ", diagnostics[i].message);
    return reason;
}

static tilec_kernel *kernel_of(tilec_buffer text, const char *path, const char *pins) {
    tilec_program *program;
    tilec_kernel *kernel;
    CALL(tilec_compile, text.data, text.length, path, &program);
    CALL(tilec_kernel_create, program, &(tilec_kernel_options){sizeof(tilec_kernel_options), .pins = pins}, &kernel);
    tilec_program_free(program);
    return kernel;
}

/* Lowers the member and gives the kernel of its TIR; or NULL, with the reason that the passes gave. */
static tilec_kernel *lower(const Library *library, Member *member, const tilec_description *wanted, const char *pins) {
    tilec_setting layouts[] = {{"a", wanted->a.major == TILEC_K_MAJOR ? "row" : "col"},
                               {"b", wanted->b.major == TILEC_K_MAJOR ? "row" : "col"}};
    /* Told of an odd number of groups, the compiler assumes no factor of it. */
    tilec_size groups = {"E", 9};
    tilec_request request = {sizeof request,     library->target,
                             .dims = &groups,    .dim_count = wanted->grouping == TILEC_GROUPED,
                             .layouts = layouts, .layout_count = COUNT(layouts)};
    tilec_kernel *kernel = kernel_of(member->forms[SOURCE], member->combination, pins);
    tilec_buffer_free(&member->forms[TIR]);
    tilec_status status = QUIETLY(tilec_emit, kernel, TILEC_EMIT_TIR, &request, &member->forms[TIR]);
    tilec_kernel_free(kernel);
    /* A warning is of spills, or of a product that misses the tensor cores: no kernel for a library. */
    if (status == TILEC_BAD_SOURCE || (!status && call_log)) return member->reason = logged_reason(), NULL;
    if (status) fail("%s: %s", member->combination, logged_reason());
    kernel = kernel_of(member->forms[TIR], formatted("%s.tile", wanted->grouping ? "grouped_gemm" : "gemm"), NULL);
    member->description.struct_size = sizeof member->description;
    CALL(tilec_describe, kernel, NULL, &member->description);
    tilec_description_name(&member->description, member->name);
    return kernel;
}

/* A ring of one stage hides no latency, so the tile is made shallower until two fit. If they never do, the passes are
 * asked for two, and say what is in the way. */
static tilec_kernel *lower_pipelined(const Library *library, Member *member, const tilec_description *wanted) {
    const tilec_description *got = &member->description;
    tilec_kernel *kernel = lower(library, member, wanted, NULL);
    while (kernel && wanted->mainloop != TILEC_PLAIN && got->stages < 2) {
        tilec_kernel_free(kernel);
        bool halves = got->tile[2] > got->instruction[2];
        kernel = lower(library, member, wanted, halves ? formatted("k.size = %d", got->tile[2] / 2) : "stages = 2");
        if (!kernel && !halves) member->reason = formatted("fewer than 2 stages fit: %s", member->reason);
        if (!halves) break;
    }
    return kernel;
}

static bool matches(const Library *library, const char *name) { return fnmatch(library->filter, name, 0) == 0; }

static void build_member(void *data, int index) {
    const Library *library = data;
    Member *member = &library->members[index];
    tilec_description wanted = {sizeof wanted};
    CALL(tilec_library_member, library->target, index, &wanted, &member->forms[SOURCE]);
    tilec_description_name(&wanted, member->combination);
    size_t known = strlen(member->combination);
    if (strncmp(library->filter, member->combination, MIN(known, strcspn(library->filter, "*?[\\"))) != 0) return;

    tilec_kernel *kernel = lower_pipelined(library, member, &wanted);
    if (kernel && strncmp(member->name, member->combination, known) != 0)
        member->reason = formatted("the passes turn it into %s", member->name);
    member->selected = matches(library, member->combination) || (!member->reason && matches(library, member->name));
    if (member->selected && !member->reason && library->compiles)
        CALL(tilec_emit, kernel, TILEC_EMIT_PTX, NULL, &member->forms[PTX]);
    tilec_kernel_free(kernel);
}

static json_t *member_json(const Library *library, const Member *member) {
    if (member->reason) return json_pack("{ssss}", "combination", member->combination, "reason", member->reason);
    tilec_buffer text;
    CALL(tilec_description_print, &member->description, TILEC_JSON, &text);
    json_t *entry = json_loads(text.data, 0, NULL);
    tilec_buffer_free(&text);
    json_object_set_new(entry, "combination", json_string(member->combination));
    for (int form = 0; form < FORMS && library->compiles; form++)
        json_object_set_new(entry, suffixes[form], json_sprintf("%s.%s", member->name, suffixes[form]));
    return entry;
}

static json_t *manifest_of(const Library *library, int count) {
    json_t *kernels = json_array(), *left_out = json_array();
    for (const Member *member = library->members; member < library->members + count; member++)
        if (member->selected) json_array_append_new(member->reason ? left_out : kernels, member_json(library, member));
    if (!json_array_size(kernels) && !json_array_size(left_out))
        fail("no kernel for %s matches `%s`; `tilec library --arch %s --list` shows their names", library->target,
             library->filter, library->target);
    return json_pack("{sisssssoso}", "format_version", MANIFEST_VERSION, "compiler", tilec_version(), "target",
                     library->target, "kernels", kernels, "left_out", left_out);
}

static void write_library(const Library *library, int count, const char *folder, const json_t *manifest) {
    File *files = allocate((size_t)count * FORMS + 1, sizeof *files), *next = files;
    for (const Member *member = library->members; member < library->members + count; member++)
        for (int form = 0; form < FORMS && member->selected && !member->reason; form++)
            *next++ = (File){formatted("%s/%s.%s", folder, member->name, suffixes[form]), member->forms[form].data,
                             member->forms[form].length};
    char *text = json_dumps(manifest, JSON_INDENT(2));
    if (!text) fail("out of memory");
    *next++ = (File){formatted("%s/manifest.json", folder), formatted("%s\n", text), strlen(text) + 1};
    free(text);
    files_write(files, (int)(next - files));
}

static void print_members(const Library *library, int count) {
    for (const Member *member = library->members; member < library->members + count; member++) {
        if (member->selected && member->reason) printf("left out %s: %s\n", member->combination, member->reason);
        else if (member->selected) puts(member->name);
    }
}

static int library(const CommandLine *line) {
    const char *folder = option_text(line, "output"), *filter = option_text(line, "filter");
    if (line->operand_count) fail_usage("`tilec library` takes no file, but got `%s`", line->operands[0]);
    if (!folder == !option_text(line, "list")) fail_usage("`tilec library` needs either -o DIR or --list");
    Library library = {option_target(line), filter ? filter : "*", folder != NULL};
    bool made = folder && mkdir(folder, 0777) == 0;
    if (folder && !made && (errno != EEXIST || access(formatted("%s/.", folder), W_OK) != 0))
        fail("cannot write in %s: %s", folder, strerror(errno));
    if (made) rmdir(folder); /* it can be made; a run that fails should not leave it behind */
    int count = tilec_library_size(library.target);
    library.members = allocate(count, sizeof *library.members);
    parallel_run(folder ? "compiling" : "scheduling", count, build_member, &library);

    json_t *manifest = manifest_of(&library, count);
    if (made && mkdir(folder, 0777) != 0) fail("cannot make %s: %s", folder, strerror(errno));
    if (folder) write_library(&library, count, folder, manifest);
    if (option_text(line, "json")) {
        json_print(manifest);
    } else {
        if (!folder) print_members(&library, count);
        printf("%zu kernels for %s, and %zu combinations left out%s\n",
               json_array_size(json_object_get(manifest, "kernels")), library.target,
               json_array_size(json_object_get(manifest, "left_out")),
               folder ? formatted(": see %s/manifest.json", folder) : "");
        json_decref(manifest);
    }
    for (int i = 0; i < count * FORMS; i++) tilec_buffer_free(&library.members[i / FORMS].forms[i % FORMS]);
    return EXIT_SUCCESS;
}

const Command library_command = {
    "library",
    "-o DIR | --list",
    "generate a family of GEMM kernels, with a manifest",
    "Generates a GEMM for each format that the target's tensor cores take, in several layouts, tiles, clusters and main\n"
    "loops, both dense and grouped. The manifest describes each, and says why any combination is left out.\n\n"
    "  tilec library --arch sm_120a --filter '*grouped_nvfp4*' -o nvfp4",
    {options, json_options},
    library,
};
