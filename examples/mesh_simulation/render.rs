//! The application's renderer, which knows nothing of wgnn.

use wgnn::wgpu31::wgpu;

const SIZE: wgpu::Extent3d = wgpu::Extent3d { width: 640, height: 640, depth_or_array_layers: 1 };
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8UnormSrgb;
const SHADER: &str = "
struct Point { @builtin(position) place: vec4<f32>, @location(0) height: f32 }

@vertex fn place(@location(0) vertex: vec4<f32>) -> Point {
    return Point(vec4(vertex.xy, 0.0, 1.0), vertex.z);
}

@fragment fn colour(point: Point) -> @location(0) vec4<f32> {
    let far = select(vec3(0.0, 0.1, 0.6), vec3(0.8, 0.15, 0.0), point.height > 0.0);
    return vec4(mix(vec3(0.9), far, min(abs(point.height) * 10.0, 1.0)), 1.0);
}";

pub struct Canvas {
    pipeline: wgpu::RenderPipeline,
    texture: wgpu::Texture,
}

impl Canvas {
    pub fn new(device: &wgpu::Device) -> Self {
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let vertices = wgpu::VertexBufferLayout {
            array_stride: size_of::<super::Vertex>() as u64,
            step_mode: wgpu::VertexStepMode::Vertex,
            attributes: &wgpu::vertex_attr_array![0 => Float32x4],
        };
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[Some(vertices)],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(FORMAT.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: SIZE,
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        Self { pipeline, texture }
    }

    pub fn draw(&self, encoder: &mut wgpu::CommandEncoder, vertices: &wgpu::Buffer, triangles: &wgpu::Buffer) {
        let view = &self.texture.create_view(&Default::default());
        let ops = wgpu::Operations { load: wgpu::LoadOp::Clear(wgpu::Color::WHITE), store: wgpu::StoreOp::Store };
        let color_attachments =
            &[Some(wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops })];
        let mut pass =
            encoder.begin_render_pass(&wgpu::RenderPassDescriptor { color_attachments, ..Default::default() });
        pass.set_pipeline(&self.pipeline);
        pass.set_vertex_buffer(0, vertices.slice(..));
        pass.set_index_buffer(triangles.slice(..), wgpu::IndexFormat::Uint32);
        pass.draw_indexed(0..triangles.size() as u32 / 4, 0, 0..1);
    }

    pub fn to_png(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let (size, usage) =
            (u64::from(4 * SIZE.width * SIZE.height), wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST);
        let buffer =
            &device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIZE.width), ..Default::default() };
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.copy_texture_to_buffer(
            self.texture.as_image_copy(),
            wgpu::TexelCopyBufferInfo { buffer, layout },
            SIZE,
        );
        encoder.map_buffer_on_submit(buffer, wgpu::MapMode::Read, .., drop);
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;

        let mut file = Vec::new();
        let mut png = png::Encoder::new(&mut file, SIZE.width, SIZE.height);
        png.set_color(png::ColorType::Rgba);
        png.write_header()?.write_image_data(&buffer.get_mapped_range(..)?)?;
        Ok(file)
    }
}
