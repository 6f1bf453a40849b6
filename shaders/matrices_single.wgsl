// Cooperative matrices of 8 × 8 in single precision, as Apple's GPUs have them.

const SIDE: u32 = 8u;
const PARTS: u32 = 1u;

alias Factor = f32;
alias Left = coop_mat8x8<f32, A>;
alias Right = coop_mat8x8<f32, B>;
alias Sums = coop_mat8x8<f32, C>;

fn part_of(weight: vec4<f32>, part: u32) -> vec4<f32> {
    return weight;
}
