/* Encodes tensor maps under the rules of cuTensorMapEncodeTiled. The 128 bytes are in the simulator's own format. */
#include "runtime/sim/machine.h"

_Static_assert(sizeof(SimTensorMap) <= SIM_TENSOR_MAP_BYTES, "a tensor map must fit");

/* By CUtensorMapDataType. The tf32 types, which round as they load, are left out. */
static const struct {
    SimType type;
    uint8_t bits;
    bool padded;
} data_types[] = {
    {T_U8, 8},   {T_U16, 16}, {T_U32, 32},  {T_S32, 32}, {T_U64, 64},      {T_S64, 64},     {T_F16, 16},
    {T_F32, 32}, {T_F64, 64}, {T_BF16, 16}, {T_F32, 32}, [13] = {T_B8, 4}, {T_B8, 4, true}, {T_B8, 6, true},
};

/* By CUtensorMapSwizzle; the last moves units of 32 bytes. */
static const uint8_t swizzle_widths[] = {0, 32, 64, 128, 128};

#define REFUSE_IF(condition, ...)                                                                                      \
    if (condition) return sim_refuse(sim, SIM_BAD_ARGUMENT, "bad tensor map: " __VA_ARGS__)

static SimStatus check_rows(Sim *sim, const SimTensorMap *map) {
    unsigned row_bits = map->box[0] * (map->padded ? 8 : map->bits), unit = map->padded ? 32 : 16;
    REFUSE_IF(map->base % unit, "the base address is not a multiple of %u", unit);
    REFUSE_IF(row_bits % 128, "a box row of %u bytes is not a multiple of 16", row_bits / 8);
    REFUSE_IF(map->swizzle_bytes && row_bits / 8 > map->swizzle_bytes,
              "a box row of %u bytes is wider than the swizzle of %u", row_bits / 8, map->swizzle_bytes);
    REFUSE_IF(row_bits / 8 < map->swizzle_bytes,
              "the simulator does not model a box row of %u bytes, narrower than its swizzle of %u", row_bits / 8,
              map->swizzle_bytes);
    REFUSE_IF(map->padded && (map->box[0] != 128 || map->dims[0] % 128),
              "padded types need a box row of 128 elements, and rows that are a multiple of that");
    REFUSE_IF(map->dims[0] * map->bits % 8, "a row is not a whole number of bytes");
    for (int i = 1; i < map->rank; i++)
        REFUSE_IF(map->strides[i] % unit || map->strides[i] >> 40, "stride %d is %llu, not a multiple of %u below 2^40",
                  i, (unsigned long long)map->strides[i], unit);
    return SIM_OK;
}

SimStatus sim_encode_tensor_map(Sim *sim, void *map, int data_type, unsigned rank, uint64_t base, const uint64_t *dims,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *element_strides,
                                int interleave, int swizzle_mode, int l2_promotion, int oob_fill) {
    REFUSE_IF(data_type < 0 || data_type >= COUNT(data_types) || !data_types[data_type].bits,
              "the simulator does not know data type %d", data_type);
    REFUSE_IF(rank < 1 || rank > 5, "the rank is %u, not 1 to 5", rank);
    REFUSE_IF(interleave, "the simulator does not model interleaving");
    REFUSE_IF(swizzle_mode < 0 || swizzle_mode >= COUNT(swizzle_widths), "the simulator does not know swizzle %d",
              swizzle_mode);
    REFUSE_IF(l2_promotion < 0 || l2_promotion > 3, "there is no L2 promotion %d", l2_promotion);
    SimTensorMap encoded = {TENSOR_MAP_MAGIC,
                            data_types[data_type].type,
                            rank,
                            data_types[data_type].bits,
                            swizzle_widths[swizzle_mode],
                            data_types[data_type].padded,
                            swizzle_mode == 4,
                            oob_fill,
                            .base = base};
    REFUSE_IF(oob_fill && (oob_fill != 1 || sim_types[encoded.type].kind != KIND_FLOAT),
              "fill %d does not suit the data type", oob_fill);
    for (unsigned i = 0; i < rank; i++) {
        REFUSE_IF(dims[i] < 1 || dims[i] > 1ULL << 32, "dimension %u is %llu, not 1 to 2^32", i,
                  (unsigned long long)dims[i]);
        REFUSE_IF(box[i] < 1 || box[i] > 256, "box side %u is %u, not 1 to 256", i, box[i]);
        REFUSE_IF(element_strides[i] != 1, "the simulator models only element strides of 1");
        encoded.dims[i] = dims[i];
        encoded.box[i] = box[i];
        encoded.strides[i] = i ? strides[i - 1] : 0;
    }
    SimStatus status = check_rows(sim, &encoded);
    if (status != SIM_OK) return status;
    memset(map, 0, SIM_TENSOR_MAP_BYTES);
    memcpy(map, &encoded, sizeof encoded);
    return SIM_OK;
}
