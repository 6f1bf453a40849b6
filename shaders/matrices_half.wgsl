// Cooperative matrices whose factors are in half precision, and whose sums are in single precision.

const PARTS: u32 = 2u;

alias Factor = f16;

// Part 1 is what rounding took from part 0, times 2¹¹ so that it does not underflow.
fn part_of(weight: vec4<f32>, part: u32) -> vec4<f32> {
    let rounded = from_half(checked_half(weight));
    return select(rounded, (weight - rounded) * 0x1p11f, part == 1u);
}
