// A thread owns four kept columns of one piece's row, and reads only those of each edge's source.

override HEADS: u32;

@group(0) @binding(7) var<storage, read> x: array<f32>;
@group(0) @binding(8) var<storage, read> weights: array<f32>;

fn column_in(row: u32, slot: u32) -> u32 {
    let bit = min(slot, K - 1u) * COLUMN_BITS;
    let word = kept[row * (KEPT_ROW / 4u) + FOURS + bit / 128u][bit / 32u % 4u];
    return (word >> (bit % 32u)) & (0xffffffffu >> (32u - COLUMN_BITS));
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    if item / FOURS >= params.count {
        return;
    }
    let piece = piece_at(item / FOURS);
    let slots = columns_of(item % FOURS);
    let columns = vec4(
        column_in(piece.row, slots.x), column_in(piece.row, slots.y), column_in(piece.row, slots.z), column_in(piece.row, slots.w),
    );
    var total = vec4(0.0);
    for (var edge = piece.start; edge < piece.end; edge++) {
        let at = columns + indices[edge] * ROW * 4u;
        var values = vec4(x[at.x], x[at.y], x[at.z], x[at.w]);
        if HEADS > 0u {
            values *= weights[edge * params.weight_stride];
        }
        total += values;
    }
    if piece.slot == WHOLE_ROW {
        write_four(piece.row, item % FOURS, total);
    } else {
        scratch.partials[piece.slot * FOURS + item % FOURS] = total;
    }
}
