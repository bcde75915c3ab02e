/* Draws an atom as SVG: which thread and register holds each element of a fragment, and for an operand in shared
 * memory, where the swizzle puts each 16-byte chunk. */
#include "explain/explain.h"

enum { CELL_WIDTH = 46, CELL_HEIGHT = 16, MARGIN = 16, TITLE_HEIGHT = 36, LEAST_WIDTH = 640, DRAWN_COLUMNS = 16 };
enum { SWIZZLE_CHUNKS = 8, SWIZZLE_ROWS = 16 };

typedef struct {
    Text body;
    int width, top;
} Canvas;

static void begin_grid(Canvas *canvas, const char *id, const char *title, int columns) {
    canvas->top += TITLE_HEIGHT;
    canvas->width = MAX(canvas->width, columns * CELL_WIDTH + 2 * MARGIN);
    text_printf(&canvas->body, "<g id=\"%s\" transform=\"translate(%d %d)\">\n", id, MARGIN, canvas->top);
    text_printf(&canvas->body, "<text y=\"-8\" font-size=\"13\" text-anchor=\"start\">%s</text>\n", title);
}

static void end_grid(Canvas *canvas, int rows) {
    canvas->top += rows * CELL_HEIGHT;
    text_printf(&canvas->body, "</g>\n");
}

static void draw_cell(Canvas *canvas, int row, int column, int shade, const char *label) {
    static const char *const shades[] = {"#fbb4ae", "#b3cde3", "#ccebc5", "#decbe4",
                                         "#fed9a6", "#ffffcc", "#e5d8bd", "#fddaec"};
    int x = column * CELL_WIDTH, y = row * CELL_HEIGHT;
    text_printf(&canvas->body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\" stroke=\"#fff\"/>", x, y,
                CELL_WIDTH, CELL_HEIGHT, shades[shade % COUNT(shades)]);
    text_printf(&canvas->body, "<text x=\"%d\" y=\"%d\">%s</text>\n", x + CELL_WIDTH / 2, y + CELL_HEIGHT - 4, label);
}

static void draw_fragment(Canvas *canvas, const Atom *atom, Fragment fragment) {
    Arena *arena = canvas->body.arena;
    Layout layout = atom_fragment(atom, fragment, MAX(atom->n_min, MIN(atom->n_max, DRAWN_COLUMNS)));
    int rows = layout_extent(&layout, 0), columns = layout_extent(&layout, 1);
    const char *id = (const char *[]){"A", "B", "C"}[fragment];
    begin_grid(canvas, id,
               arena_printf(arena, "%s: %s, %d x %d, in registers, as thread:element", atom->name, id, rows, columns),
               columns);
    for (int thread = 0; thread < layout_count(&layout, UNIT_WARP) * WARP_LANES; thread++)
        for (int element = 0; element < layout_count(&layout, UNIT_REGISTER); element++) {
            int at[MAX_RANK] = {0};
            layout_coords(&layout, UNIT_WARP, thread / WARP_LANES, at);
            layout_coords(&layout, UNIT_LANE, thread % WARP_LANES, at);
            layout_coords(&layout, UNIT_REGISTER, element, at);
            draw_cell(canvas, at[0], at[1], thread, arena_printf(arena, "%d:%d", thread, element));
        }
    end_grid(canvas, rows);
}

static void draw_swizzle(Canvas *canvas, const Atom *atom) {
    Arena *arena = canvas->body.arena;
    int elements = 128 / atom_operand_bits(atom);
    begin_grid(canvas, "swizzle",
               arena_printf(arena, "%s: 128-byte rows in shared memory, as the k held by each 16 bytes", atom->name),
               SWIZZLE_CHUNKS);
    for (int row = 0; row < SWIZZLE_ROWS; row++)
        for (int chunk = 0; chunk < SWIZZLE_CHUNKS; chunk++)
            draw_cell(canvas, row, chunk ^ row % SWIZZLE_CHUNKS, chunk,
                      arena_printf(arena, "%d-%d", chunk * elements, (chunk + 1) * elements - 1));
    end_grid(canvas, SWIZZLE_ROWS);
}

void draw_atom(Text *out, const Atom *atom) {
    Canvas canvas = {{out->arena}, LEAST_WIDTH};
    for (Fragment fragment = FRAGMENT_A; fragment <= FRAGMENT_C; fragment++)
        if (atom_holds_in_registers(atom, fragment)) draw_fragment(&canvas, atom, fragment);
    if (!atom_holds_in_registers(atom, FRAGMENT_B)) draw_swizzle(&canvas, atom);
    text_printf(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"monospace\" "
        "font-size=\"10\" text-anchor=\"middle\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n",
        canvas.width, canvas.top + MARGIN, text_string(&canvas.body));
}
