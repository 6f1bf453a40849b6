// What the attention kernels share. A softmax is carried as its largest score so far and the sum of
// powers below that, a form in which two parts of a row can be joined.

override HEADS: u32;
override HEAD_WIDTH: u32 = WIDTH / HEADS;
// Whether one vector can hold columns of several heads. If not, a state's four components are equal.
override RAGGED: bool = HEADS > 1u && HEAD_WIDTH % 4u != 0u;
// A slot of scratch holds a row of totals, and then the states.
override SLOT: u32 = ROW + select(HEADS, 2u * ROW, RAGGED);

struct Params {
    groups: u32,
    count: u32,
    score_stride: u32,
    slope: f32,
    joiners: u32,
}

struct State {
    peak: vec4<f32>,
    sum: vec4<f32>,
}

@group(0) @binding(0) var<uniform> params: Params;

fn heads_of(vector: u32) -> vec4<u32> {
    return min(columns_of(vector), vec4(WIDTH - 1u)) / HEAD_WIDTH;
}

// Lets the compiler drop three quarters of the softmax where the components are equal.
fn per_head(value: vec4<f32>) -> vec4<f32> {
    return select(value.xxxx, value, RAGGED);
}

fn save_state(slot: u32, vector: u32, state: State) {
    let states = slot * SLOT + ROW;
    if RAGGED {
        scratch.partials[states + 2u * vector] = state.peak;
        scratch.partials[states + 2u * vector + 1u] = state.sum;
    } else if vector * 4u % HEAD_WIDTH == 0u {
        scratch.partials[states + heads_of(vector).x] = vec4(state.peak.x, state.sum.x, 0.0, 0.0);
    }
}

fn saved_state(slot: u32, vector: u32) -> State {
    let states = slot * SLOT + ROW;
    if RAGGED {
        return State(scratch.partials[states + 2u * vector], scratch.partials[states + 2u * vector + 1u]);
    }
    let saved = scratch.partials[states + heads_of(vector).x];
    return State(saved.xxxx, saved.yyyy);
}
