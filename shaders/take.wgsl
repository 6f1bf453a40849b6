// A thread copies one unit of a row, as bits. The rows on either side are a run, or are listed in a table.
// WIDTH counts units.

struct Params {
    groups: u32,
    count: u32,
    // The first row of a run, or LISTED.
    first_read: u32,
    first_written: u32,
    read_stride: u32,
}

const LISTED: u32 = 0xffffffffu;

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read_write> out: array<Unit>;
@group(0) @binding(3) var<storage, read> x: array<Unit>;
@group(0) @binding(4) var<storage, read> read_rows: array<u32>;
@group(0) @binding(5) var<storage, read> written_rows: array<u32>;

// Neighbouring threads take neighbouring units, and each up to UNITS of a row.
override UNITS: u32;
override THREADS: u32 = (WIDTH + UNITS - 1u) / UNITS;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) place: u32) {
    let item = enter(workgroup, place) * GROUP + place;
    let row = item / THREADS;
    if row >= params.count {
        return;
    }
    var read_row = params.first_read + row;
    if params.first_read == LISTED {
        read_row = read_rows[row];
    }
    var written_row = params.first_written + row;
    if params.first_written == LISTED {
        written_row = written_rows[row];
    }
    for (var unit = item % THREADS; unit < WIDTH; unit += THREADS) {
        out[written_row * WIDTH + unit] = x[read_row * params.read_stride + unit];
    }
}
