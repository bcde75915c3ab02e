/* Writes a bundle's C header: for each kernel, a struct of typed arguments and a function that launches it. */
#include "runtime/bundle.h"

/* C's and C++'s keywords, and the names that the header itself needs. */
static const char reserved[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval"
    " constexpr constinit const_cast continue decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator"
    " or or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof static"
    " static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename typeof"
    " union unsigned using virtual void volatile while xor xor_eq errno linux unix NULL size_t int8_t uint8_t int16_t"
    " uint16_t int32_t uint32_t int64_t uint64_t tilec tilec_kernel tilec_program ";

static bool is_reserved(const char *name) {
    size_t length = strlen(name);
    for (const char *at = reserved; (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

static bool in_identifier(char byte) {
    return byte == '_' || (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

bool header_name_is_valid(const char *name) {
    for (const char *at = name; *at; at++)
        if (!in_identifier(*at)) return false;
    return *name > '9' && !is_reserved(name);
}

/* `name` as a C identifier, with underscores added until it and each of its suffixed forms are new to `scope`. */
static const char *claim(Arena *arena, Map *scope, const char *name, const char *suffix) {
    Text text = {arena};
    for (const char *at = name; *at; at++) text_printf(&text, in_identifier(*at) ? "%c" : "x%02X", *at & 0xFF);
    for (;; text_append(&text, "_", 1)) {
        const char *longer = arena_printf(arena, "%s%s", text.at, suffix);
        if (is_reserved(text.at) || map_get(scope, text.at, text.length) || map_get(scope, longer, strlen(longer)))
            continue;
        *map_slot(arena, scope, text.at, text.length) = text.at;
        *map_slot(arena, scope, longer, strlen(longer)) = text.at;
        return text.at;
    }
}

static const char *string_literal(Arena *arena, const char *name) {
    Text text = {arena};
    for (const char *at = name; *at; at++) text_printf(&text, in_identifier(*at) ? "%c" : "\\%03o", *at & 0xFF);
    return arena_printf(arena, "\"%s\"", text_string(&text));
}

/* C has no standard names for the narrow formats, so their tensors are untyped and their scalars are floats. */
static const char *c_type(Arena *arena, const tilec_param *param) {
    Elem elem = elem_of(param->type);
    if (elem == ELEM_BOOL) return "bool";
    if (elem == ELEM_F64) return "double";
    if (elem_is_float(elem)) return elem_bits(elem) == 32 || !param->rank ? "float" : "void";
    if (elem_bits(elem) < 8 && param->rank) return "void";
    return arena_printf(arena, "%sint%d_t", elem_is_signed(elem) ? "" : "u", MAX(elem_bits(elem), 8));
}

static void print_field(Text *out, const tilec_param *param, const char *field) {
    const char *type = c_type(out->arena, param);
    if (!param->rank) return text_printf(out, "    %s %s;\n", type, field);
    text_printf(out, "    %s%s *%s; /* %s", param->access == TILEC_IN ? "const " : "", type, field,
                elem_name(elem_of(param->type)));
    for (int axis = 0; axis < param->rank; axis++) text_printf(out, "%s%s", axis ? ", " : "[", param->shape[axis]);
    text_printf(out, "]%s */\n    int64_t %s_strides[%d];\n", param->interleaved ? " interleaved" : "", field,
                param->rank);
}

static void print_argument(Text *out, const tilec_param *param, int index, const char *field) {
    text_printf(out,
                "    if ((status = tilec_arg_dense(kernel, %d, dims, NULL, &list[%d], &bytes, log))) return status;\n",
                index, index);
    if (!param->rank) {
        bool is_float = elem_is_float(elem_of(param->type));
        return text_printf(out, "    list[%d].scalar.%s = %sargs->%s;\n", index, is_float ? "f" : "i",
                           is_float ? "" : "(int64_t)", field);
    }
    text_printf(out, "    list[%d].data = (void *)(uintptr_t)args->%s;\n    list[%d].strided = false;\n", index, field,
                index);
    text_printf(out, "    memcpy(list[%d].strides, args->%s_strides, sizeof args->%s_strides);\n", index, field, field);
}

static void print_kernel(Text *out, const char *bundle, const char *member, const char *function,
                         const tilec_signature *signature) {
    Arena *arena = out->arena;
    Map scope = {0};
    Text values = {arena}, sizes = {arena}, arguments = {arena};
    text_printf(out, "\ntypedef struct {\n");
    for (int i = 0; i < signature->dim_count; i++) {
        const char *field = claim(arena, &scope, signature->dims[i], "");
        text_printf(out, "    int64_t %s;\n", field);
        text_printf(&values, "args->%s, ", field);
        text_printf(&sizes, "{%s, args->%s}, ", string_literal(arena, signature->dims[i]), field);
    }
    for (int i = 0; i < signature->param_count; i++) {
        const char *field = claim(arena, &scope, signature->params[i].name, "_strides");
        print_field(out, &signature->params[i], field);
        print_argument(&arguments, &signature->params[i], i, field);
    }
    text_printf(out, "} %s_args;\n\n", function);
    text_printf(out,
                "static inline tilec_status %s(const struct %s *bundle, tilec_device *device, const %s_args *args,\n"
                "        const tilec_launch_options *options, tilec_log **log) {\n"
                "    tilec_kernel *kernel = bundle->%s;\n"
                "    const int64_t dims[] = {%s0};\n"
                "    const tilec_size sizes[] = {%s{NULL, 0}};\n"
                "    tilec_arg list[%d];\n"
                "    tilec_launch_options launch;\n"
                "    tilec_status status;\n"
                "    size_t bytes;\n"
                "%s"
                "    memset(&launch, 0, sizeof launch);\n"
                "    if (options) launch = *options;\n"
                "    launch.struct_size = sizeof launch;\n"
                "    launch.dims = sizes;\n"
                "    launch.dim_count = %d;\n"
                "    return tilec_launch(kernel, device, list, %d, &launch, log);\n"
                "}\n",
                function, bundle, function, member, text_string(&values), text_string(&sizes),
                MAX(signature->param_count, 1), text_string(&arguments), signature->dim_count, signature->param_count);
}

void header_print(Text *out, const char *name, tilec_kernel *const *kernels, int count) {
    Arena *arena = out->arena;
    Map scope = {0};
    claim(arena, &scope, "open", ""), claim(arena, &scope, "close", "");
    Text members = {arena}, frees = {arena}, creates = {arena}, functions = {arena};
    for (int i = 0; i < count; i++) {
        const tilec_signature *signature = &kernels[i]->signature.public;
        const char *member = claim(arena, &scope, signature->name, "_args");
        text_printf(&members, "    tilec_kernel *%s;\n", member);
        text_printf(&frees, "    tilec_kernel_free(bundle->%s);\n", member);
        text_printf(
            &creates,
            "    options.name = %s;\n    if (!status) status = tilec_kernel_create(program, &options, &bundle->%s, log);\n",
            string_literal(arena, signature->name), member);
        print_kernel(&functions, name, member, arena_printf(arena, "%s_%s", name, member), signature);
    }
    text_printf(
        out,
        "/* Made by `tilec build`; do not edit. Link with libtilec_loader or libtilec.\n"
        " * Strides count elements. Leave them all zero for a dense row-major tensor. */\n"
        "#ifndef TILEC_BUNDLE_%1$s_H\n#define TILEC_BUNDLE_%1$s_H\n\n#include <string.h>\n#include <tilec.h>\n\n"
        "struct %1$s {\n%2$s};\n\n"
        "static inline void %1$s_close(struct %1$s *bundle) {\n%3$s    memset(bundle, 0, sizeof *bundle);\n}\n\n"
        "/* `data` is the bundle's file. It is not kept. */\n"
        "static inline tilec_status %1$s_open(struct %1$s *bundle, const void *data, size_t bytes, tilec_log **log) {\n"
        "    tilec_program *program;\n"
        "    tilec_kernel_options options;\n"
        "    tilec_status status = tilec_load(data, bytes, &program, log);\n"
        "    memset(bundle, 0, sizeof *bundle);\n"
        "    memset(&options, 0, sizeof options);\n"
        "    options.struct_size = sizeof options;\n"
        "%4$s"
        "    tilec_program_free(program);\n"
        "    if (status) %1$s_close(bundle);\n"
        "    return status;\n"
        "}\n"
        "%5$s\n#endif\n",
        name, members.at, frees.at, creates.at, functions.at);
}
