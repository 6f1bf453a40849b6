//! Gives a plan's buffers their contents, and its dispatches their buffers.

use std::sync::Arc;

use wgpu::BufferBinding;

use super::handle::Handle;
use super::pipelines::Pipeline;
use super::pool::Pool;
use super::{DeviceBuffer, Gpu};
use crate::error::{Result, error};
use crate::plan::{Buffer, Contents, Dispatch, Plan};

/// Where a graph's tables and fields go.
#[derive(Clone, Copy)]
pub enum Inputs<'a> {
    /// Into buffers that every runner of that graph shares, with so many bytes of guard. The caller's own are listed.
    Shared(&'a [Arc<DeviceBuffer>], u64),
    /// Into the runner's own, which the next graph's overwrite.
    Own,
}

pub fn fill_buffers(gpu: &Gpu, plan: &Plan, inputs: Inputs, pool: &mut Pool) -> Result<Vec<Arc<DeviceBuffer>>> {
    let (arguments, guard) =
        if let Inputs::Shared(arguments, guard) = inputs { (arguments, guard) } else { (&[][..], 0) };
    let is_own = |buffer: &&Buffer| match buffer.contents {
        Contents::Working | Contents::Scratch => true,
        Contents::Table(_) | Contents::Host(..) => matches!(inputs, Inputs::Own),
        Contents::Weights(..) | Contents::Mapped(..) | Contents::Argument(..) | Contents::State(_) => false,
    };
    let sizes: Vec<_> = plan.buffers.iter().filter(is_own).map(|buffer| buffer.bytes + guard).collect();
    let mut own = pool.storage(gpu, &sizes)?.into_iter();
    let fill = |buffer: &Buffer| match (&buffer.contents, is_own(&buffer).then(|| own.next()).flatten()) {
        (Contents::Table(words), Some(own)) => gpu.write(&own.handle, 0, bytemuck::cast_slice(words)).map(|()| own),
        (Contents::Host(matrix, layout), Some(own)) => gpu.write_matrix(&own.handle, matrix, *layout).map(|()| own),
        (_, Some(own)) => Ok(own),
        (Contents::Table(words), None) => gpu.upload_table(words),
        (Contents::Host(matrix, layout) | Contents::Weights(matrix, layout), None) => {
            gpu.upload(matrix, *layout, guard)
        }
        (Contents::Mapped(matrix, layout), None) => gpu.expose(matrix, *layout),
        (Contents::Argument(index, _), None) => {
            (arguments.get(*index).filter(|given| given.handle.size() >= buffer.bytes).cloned())
                .ok_or_else(|| error!(Internal, "argument {index} is missing or too small"))
        }
        (Contents::State(slot), None) => pool.state(slot, buffer.bytes).cloned(),
        (Contents::Working | Contents::Scratch, None) => Err(error!(Internal, "the pool gave too few buffers")),
    };
    plan.buffers.iter().map(fill).collect()
}

/// An application's buffer, and the parameters that say how its rows lie.
pub struct Outer<'a> {
    pub name: &'static str,
    pub binding: BufferBinding<'a>,
    pub params: [(&'static str, u32); 2],
}

/// A dispatch that is ready to be recorded.
pub struct Step {
    pipeline: Arc<Pipeline>,
    group: Handle<wgpu::BindGroup>,
    grid: (u32, u32),
}

impl Step {
    /// `buffer` finds one that the plan has numbered.
    pub fn new<'a>(
        gpu: &Gpu,
        dispatch: &Dispatch,
        pipeline: Arc<Pipeline>,
        params: BufferBinding<'a>,
        buffer: impl Fn(usize) -> BufferBinding<'a>,
        outer: Option<Outer<'a>>,
    ) -> Result<Self> {
        let entry = |binding, buffer| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let mut entries = vec![entry(0, params)];
        for binding in &pipeline.reflection.storage {
            let bound = match (dispatch.buffers.get(&binding.name), &outer) {
                (Some(&index), _) => buffer(index),
                (_, Some(outer)) if outer.name == binding.name => outer.binding.clone(),
                _ => return Err(unknown(dispatch, &binding.name)),
            };
            entries.push(entry(binding.number, bound));
        }
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        let group = gpu.guard(|| Ok(gpu.handle(gpu.device.create_bind_group(&descriptor))))?;
        Ok(Self { pipeline, group, grid: dispatch.grid() })
    }

    pub fn dispatch(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline.handle);
        pass.set_bind_group(0, &*self.group, &[]);
        pass.dispatch_workgroups(self.grid.0, self.grid.1, 1);
    }
}

fn unknown(dispatch: &Dispatch, name: &str) -> crate::Error {
    error!(Internal, "the plan gives {} no `{name}`", dispatch.shader.name)
}

pub fn param_words(dispatch: &Dispatch, pipeline: &Pipeline, outer: Option<&Outer>) -> Result<Vec<u32>> {
    let word = |name: &String| {
        let of_outer = || outer.iter().flat_map(|outer| outer.params).find(|(own, _)| own == name).map(|param| param.1);
        dispatch.params.get(name.as_str()).copied().or_else(of_outer).ok_or_else(|| unknown(dispatch, name))
    };
    pipeline.reflection.params.iter().map(word).collect()
}

/// On whole buffers, with its parameters written through the queue.
pub fn bind(
    gpu: &Gpu,
    dispatch: &Dispatch,
    pipeline: Arc<Pipeline>,
    params: &wgpu::Buffer,
    buffers: &[Arc<DeviceBuffer>],
    outer: Option<Outer>,
) -> Result<Step> {
    gpu.write(params, 0, bytemuck::cast_slice(&param_words(dispatch, &pipeline, outer.as_ref())?))?;
    let buffer = |index: usize| buffers[index].handle.as_entire_buffer_binding();
    Step::new(gpu, dispatch, pipeline, params.as_entire_buffer_binding(), buffer, outer)
}
