// Joins the pieces of split rows. If some row has many, `params.joiners` threads share each vector's pieces, and then
// combine what they have in a fixed order. Every thread of the workgroup must make each call.

var<workgroup> joined: array<vec4<f32>, GROUP>;

struct Joiner {
    // The vector that it works on, counted over all split rows. Neighbouring threads have neighbouring vectors.
    item: u32,
    // It takes every `params.joiners`-th piece, starting at this one.
    first: u32,
}

fn joiner_of(group: u32, place: u32) -> Joiner {
    let items = GROUP / params.joiners;
    return Joiner(group * items + place % items, place / items);
}

fn across_joiners(place: u32, value: vec4<f32>, takes_largest: bool) -> vec4<f32> {
    if params.joiners == 1u {
        return value;
    }
    workgroupBarrier();
    joined[place] = value;
    workgroupBarrier();
    let items = GROUP / params.joiners;
    var total = joined[place % items];
    for (var joiner = 1u; joiner < params.joiners; joiner++) {
        let next = joined[joiner * items + place % items];
        total = select(total + next, max(total, next), takes_largest);
    }
    return total;
}
