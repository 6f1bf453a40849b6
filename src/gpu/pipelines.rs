//! Compiles each shader once for a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::handle::Handle;
use super::{Gpu, locked};
use crate::error::{Place, Result};
use crate::kernels::{Reflection, Shader};
use crate::process::interrupt;

/// A tuner compiles thousands. Those that an interpreter holds outlive the cache.
const MOST_CACHED: usize = 1024;

pub type Cache = BTreeMap<Shader, Arc<Pipeline>>;

pub struct Pipeline {
    pub handle: Handle<wgpu::ComputePipeline>,
    pub layout: Handle<wgpu::BindGroupLayout>,
    pub reflection: Reflection,
}

impl Gpu {
    pub(super) fn pipeline(&self, shader: &Shader) -> Result<Arc<Pipeline>> {
        let cache = || locked(&self.pipelines);
        if let Some(pipeline) = cache().get(shader) {
            return Ok(pipeline.clone());
        }
        interrupt::check()?;
        self.activity().compilations += 1;
        let on_disk = self.pipeline_cache();
        let compiled = self.guard(|| self.compile(shader, on_disk.as_deref()));
        let pipeline = Arc::new(compiled.at(format_args!("compiling {}", shader.name))?);
        let mut cache = cache();
        if cache.len() >= MOST_CACHED {
            cache.clear();
        }
        cache.insert(shader.clone(), pipeline.clone());
        Ok(pipeline)
    }

    fn compile(&self, shader: &Shader, cache: Option<&wgpu::PipelineCache>) -> Result<Pipeline> {
        let (label, checked, reflection) = (Some(shader.name), self.switches.checked, shader.reflect()?);
        let checks =
            if checked { wgpu::ShaderRuntimeChecks::checked() } else { wgpu::ShaderRuntimeChecks::unchecked() };
        // Browsers require this line, and naga refuses it.
        let text = match cfg!(target_family = "wasm") && self.capabilities.subgroups {
            true => format!("enable subgroups;\n{}", shader.text).into(),
            false => shader.text.as_str().into(),
        };
        let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text) };
        // SAFETY: only the planner makes shaders, from this crate's own files and a verified program. Every
        // index comes from a `Csr`, which is validated when it is built and never changes, and the planner
        // sizes each buffer for it. Every loop counts up to such an index or to an override, and every
        // divisor is a positive override.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };

        let entry = |binding, ty| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let storage = reflection.storage.iter();
        let storage = storage
            .map(|binding| entry(binding.number, wgpu::BufferBindingType::Storage { read_only: !binding.writable }));
        let entries: Vec<_> = storage.chain([entry(0, wgpu::BufferBindingType::Uniform)]).collect();
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let handle = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &reflection.constants(shader),
                // Every kernel writes its workgroup memory before it reads it.
                zero_initialize_workgroup_memory: checked,
            },
            cache,
        });
        Ok(Pipeline { handle: self.handle(handle), layout: self.handle(layout), reflection })
    }
}
