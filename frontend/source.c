/* Admits a file's bytes as source text: UTF-8 without NUL, in lines that end in LF or CRLF. */
#include "frontend/ast.h"

/* The length of the well-formed UTF-8 character at `at` (Unicode table 3-7), or 0. */
static int character_length(const unsigned char *at, size_t left) {
    if (at[0] < 0x80) return 1;
    if (at[0] < 0xC2 || at[0] > 0xF4) return 0;
    size_t length = at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    if (length > left) return 0;
    if (at[1] < (at[0] == 0xE0 ? 0xA0 : at[0] == 0xF0 ? 0x90 : 0x80)) return 0;
    if (at[1] > (at[0] == 0xED ? 0x9F : at[0] == 0xF4 ? 0x8F : 0xBF)) return 0;
    for (size_t i = 2; i < length; i++)
        if ((at[i] & 0xC0) != 0x80) return 0;
    return (int)length;
}

/* By its byte-order mark, or by the zero halves of its first two ASCII characters. */
static bool is_utf16(const char *bytes, size_t length) {
    if (length >= 2 && (!memcmp(bytes, "\xFF\xFE", 2) || !memcmp(bytes, "\xFE\xFF", 2))) return true;
    return length >= 4 && !bytes[0] == !bytes[2] && !bytes[1] == !bytes[3] && !bytes[0] != !bytes[1];
}

bool frontend_load(Compiler *c, const char *bytes, size_t length) {
    c->source = NULL;
    if (length > MAX_FILE_BYTES)
        return diag_error(c, (Span){0}, "the file is too large: the limit is %d MiB of source, or %d MiB of printed IR",
                          MAX_SOURCE_BYTES >> 20, MAX_FILE_BYTES >> 20);
    if (is_utf16(bytes, length)) return diag_error(c, (Span){0}, "the file is UTF-16; save it as UTF-8");
    size_t start = length >= 3 && !memcmp(bytes, "\xEF\xBB\xBF", 3) ? 3 : 0;
    Span span = {1, 1, 1};
    for (size_t at = start; at < length;) {
        const unsigned char *here = (const unsigned char *)bytes + at;
        int size = character_length(here, length - at);
        if (!size) return diag_error(c, span, "byte 0x%02X is not valid UTF-8; save the file as UTF-8", *here);
        if (!*here) return diag_error(c, span, "the file holds a NUL byte, so it is not source text");
        if (*here == '\r' && (at + 1 == length || here[1] != '\n'))
            return diag_error(c, span, "a carriage return stands alone; save the file with LF or CRLF line endings");
        span = *here == '\n' ? (Span){span.line + 1, 1, 1} : (Span){span.line, span.column + 1, 1};
        at += size;
    }
    c->source = length ? arena_strndup(c->arena, bytes + start, length - start) : "";
    return true;
}
