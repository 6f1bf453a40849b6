//! Steps a wave over a triangle mesh on the application's own device, and renders it to a PNG. The model reads and
//! writes the vertex buffer, and only the finished picture comes back to the host.
//!
//!     cargo run --release --example mesh_simulation [OUT.png]

mod render;

use wgnn::custom::Value;
use wgnn::wgpu31::{self, Recorder, Rows, wgpu};
use wgnn::{Graph, Layer, Model, Reduce, Weights};
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const SIDE: u32 = 128;
const FRAMES: usize = 10;
const STEPS_PER_FRAME: usize = 12;

/// A place, a height and a velocity.
type Vertex = [f32; 4];

/// Rows of equilateral triangles, with two drops on them.
fn mesh() -> (Vec<Vertex>, Vec<[u32; 3]>) {
    let vertex = |number: u32| {
        let (row, column) = ((number / SIDE) as f32, (number % SIDE) as f32);
        let [x, y] = [column + row % 2.0 / 2.0, row * 0.866].map(|along| 2.0 * along / SIDE as f32 - 1.0);
        let drop = |at_x: f32, at_y: f32| (-300.0 * ((x - at_x).powi(2) + (y - at_y).powi(2))).exp();
        [x, y + 0.14, drop(-0.35, -0.2) + drop(0.4, 0.0), 0.0]
    };
    let corners = (0..SIDE * (SIDE - 1)).filter(|corner| corner % SIDE < SIDE - 1);
    let triangles = corners.flat_map(|a| match (a / SIDE % 2, a + 1, a + SIDE, a + SIDE + 1) {
        (0, b, c, d) => [[a, b, c], [b, d, c]],
        (_, b, c, d) => [[a, d, c], [a, b, d]],
    });
    ((0..SIDE * SIDE).map(vertex).collect(), triangles.collect())
}

/// One step of the wave equation. A learned simulator, such as a MeshGraphNet, comes from `Model::load`.
fn model() -> wgnn::Result<Model> {
    let [height, velocity] =
        [0, 1].map(|column| Value::input(0).apply(Layer::new("Columns").option("columns", vec![column])));
    let velocity = velocity + (height.source() - height.target()).reduce(Reduce::Mean) * 0.4;
    Model::new([Layer::custom(&Value::concat([height + &velocity, velocity]))], Weights::new())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let wanted = wgpu::DeviceDescriptor {
        required_features: adapter.features() & wgpu31::USEFUL_FEATURES,
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;

    let (vertices, triangles) = mesh();
    let sides = triangles.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a), (b, a), (c, b), (a, c)]);
    let graph = Graph::from_edges(vertices.len(), std::collections::BTreeSet::from_iter(sides))?;
    let buffer = |contents, usage| device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
    let vertices = buffer(bytemuck::cast_slice(&vertices), wgpu::BufferUsages::VERTEX | wgpu::BufferUsages::STORAGE);
    let triangles = buffer(bytemuck::cast_slice(&triangles), wgpu::BufferUsages::INDEX);

    let (canvas, shared) = (render::Canvas::new(&device), wgpu31::device(&device, &queue)?);
    let mut recorder = Recorder::new(&shared, &model()?)?;
    // The model sees the last two numbers of each vertex, and overwrites them.
    let state = Rows::new(&vertices, 2).offset(8).stride(size_of::<Vertex>() as u64);
    let mut receipts = Vec::new();
    for _ in 0..FRAMES {
        let mut encoder = device.create_command_encoder(&Default::default());
        for _ in 0..STEPS_PER_FRAME {
            receipts.push(recorder.record(&mut encoder, &graph, &[("x", state)], &[state])?);
        }
        canvas.draw(&mut encoder, &vertices, &triangles);
        queue.submit([encoder.finish()]);
    }
    // A frame loop that must not wait would look at `Receipt::outcome` a frame or two later.
    receipts.into_iter().try_for_each(wgpu31::Receipt::wait)?;

    let path = std::env::args().nth(1).unwrap_or("mesh.png".into());
    std::fs::write(&path, canvas.to_png(&device, &queue)?)?;
    println!("{} steps on {} are in {path}", FRAMES * STEPS_PER_FRAME, shared.name());
    Ok(())
}
