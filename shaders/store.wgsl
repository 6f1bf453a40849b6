// Writes a vector of output through the epilogue. The planner supplies `Out`, `narrow` and `epilogue`.

@group(0) @binding(2) var<storage, read_write> out: array<Out>;

fn store(row: u32, vector: u32, value: vec4<f32>) {
    let index = row * ROW + vector;
    var result = epilogue(value, index, vector);
    if WIDTH % 4u != 0u {
        // Readers multiply the padding by zero, so it must be finite.
        result = select(vec4(0.0), result, columns_of(vector) < vec4(WIDTH));
    }
    out[index] = narrow(result);
}
