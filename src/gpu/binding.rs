//! Gives a plan's buffers their contents, and its dispatches their buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use wgpu::BufferBinding;

use super::handle::Handle;
use super::pipelines::Pipeline;
use super::pool::{MAPPINGS, Pool};
use super::{DeviceBuffer, Gpu};
use crate::error::{Result, error};
use crate::ir::Slot;
use crate::plan::{Buffer, CallTransfers, Contents, Dispatch, Plan, Region};

/// The buffers that a plan uses and its caller owns.
#[derive(Clone, Default)]
pub struct Externals {
    pub states: BTreeMap<Slot, Arc<DeviceBuffer>>,
    pub arguments: BTreeMap<usize, Arc<DeviceBuffer>>,
    /// Whether the graph's tables and fields go into buffers that all plans of that graph share. Otherwise they go into
    /// the interpreter's own, which the next graph overwrites.
    pub shares_graph: bool,
}

/// The device's buffer for each of a plan's. Views have none, and transient ones only while their phase runs.
#[derive(Default)]
pub struct Buffers(pub Vec<Option<Arc<DeviceBuffer>>>);

/// Identifies the host's data in a table or a field. The plan that names it keeps its address from being reused.
fn identity(contents: &Contents) -> Option<(usize, Option<crate::plan::Layout>)> {
    match contents {
        Contents::Table(words) => Some((Arc::as_ptr(words).addr(), None)),
        Contents::Host(matrix, layout) => Some((Arc::as_ptr(matrix).addr(), Some(*layout))),
        _ => None,
    }
}

impl Buffers {
    /// Creates and fills a plan's buffers, each with `guard` bytes more. What `earlier` holds already is not uploaded.
    pub fn load(
        gpu: &Gpu,
        plan: &Plan,
        externals: &Externals,
        pool: &mut Pool,
        earlier: Option<(&Plan, &Self)>,
        guard: u64,
    ) -> Result<Self> {
        let held = earlier.iter().flat_map(|(plan, buffers)| plan.buffers.iter().zip(&buffers.0));
        let held: BTreeMap<_, _> =
            held.filter_map(|(buffer, own)| identity(&buffer.contents).zip(own.as_ref())).collect();
        let unchanged = |buffer: &Buffer| identity(&buffer.contents).and_then(|key| held.get(&key).copied());
        let is_pooled = |buffer: &&Buffer| match buffer.contents {
            Contents::Working | Contents::Scratch => !plan.is_streamed(),
            Contents::Table(_) | Contents::Host(..) => !externals.shares_graph && unchanged(buffer).is_none(),
            Contents::Weights(..) | Contents::Cached(..) | Contents::Mapped(..) => false,
            Contents::Argument(..) | Contents::State(_) | Contents::Transient | Contents::View { .. } => false,
        };
        // The place in `MAPPINGS`.
        let mapping_of = |index: usize| match plan.buffers[index].contents {
            _ if plan.transfers != CallTransfers::Mapped => 0,
            Contents::Working if plan.outputs.iter().flat_map(|own| &own.parts).any(|part| part.buffer == index) => 2,
            _ => usize::from(plan.inputs.contains(&index)),
        };
        let (pinned, mut pooled) = (Vec::from_iter(plan.buffers.iter().filter_map(unchanged)), BTreeMap::new());
        for mapping in 0..MAPPINGS.len() {
            let wanted =
                plan.buffers.iter().enumerate().filter(|(at, own)| is_pooled(own) && mapping_of(*at) == mapping);
            let (indices, sizes): (Vec<_>, Vec<_>) = wanted.map(|(at, buffer)| (at, buffer.bytes + guard)).unzip();
            pooled.extend(indices.into_iter().zip(pool.storage(gpu, mapping, &sizes, &pinned)?));
        }
        let external = |given: Option<&Arc<DeviceBuffer>>, buffer: &Buffer| {
            let given = given.filter(|given| given.handle.size() >= buffer.bytes).cloned();
            given.ok_or_else(|| error!(Internal, "{:?} is missing or too small", buffer.contents))
        };
        let fill = |(index, buffer): (usize, &Buffer)| {
            if let Some(own) = unchanged(buffer) {
                return Ok(Some(own.clone()));
            }
            match (&buffer.contents, pooled.remove(&index)) {
                (Contents::Table(words), Some(own)) => {
                    gpu.write(&own.handle, 0, bytemuck::cast_slice(words)).map(|()| own)
                }
                (Contents::Host(matrix, layout), Some(own)) => {
                    gpu.write_matrix(&own.handle, matrix, *layout).map(|()| own)
                }
                (_, Some(own)) => Ok(own),
                (Contents::Table(words), None) => gpu.upload_table(words),
                (
                    Contents::Host(matrix, layout)
                    | Contents::Weights(matrix, layout)
                    | Contents::Cached(matrix, layout),
                    None,
                ) => gpu.upload(matrix, *layout, guard),
                (Contents::Mapped(matrix, layout), None) => gpu.expose(matrix, *layout),
                (Contents::Argument(index, _), None) => external(externals.arguments.get(index), buffer),
                (Contents::State(slot), None) => external(externals.states.get(slot), buffer),
                (Contents::Working | Contents::Scratch | Contents::Transient | Contents::View { .. }, None) => {
                    return Ok(None);
                }
            }
            .map(Some)
        };
        plan.buffers.iter().enumerate().map(fill).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, index: usize) -> Result<&Arc<DeviceBuffer>> {
        self.0[index].as_ref().ok_or_else(|| error!(Internal, "b{index} is not allocated"))
    }

    /// Returns the buffer that a region lies in, and its offset there.
    pub fn locate(&self, plan: &Plan, region: Region) -> Result<(&wgpu::Buffer, u64)> {
        let (index, start) = match plan.buffers[region.buffer].contents {
            Contents::View { buffer, offset } => (buffer, offset),
            _ => (region.buffer, 0),
        };
        Ok((&self.get(index)?.handle, start + region.offset))
    }

    pub fn binding(&self, plan: &Plan, index: usize) -> Result<BufferBinding<'_>> {
        let Buffer { contents, bytes } = &plan.buffers[index];
        let (buffer, offset) = self.locate(plan, Region { buffer: index, offset: 0, bytes: *bytes })?;
        // A state's buffer is rounded up, perhaps past the largest binding.
        let is_exact = matches!(contents, Contents::View { .. } | Contents::State(_));
        Ok(BufferBinding { buffer, offset, size: wgpu::BufferSize::new(*bytes).filter(|_| is_exact) })
    }
}

/// An application's buffer, and the parameters that say how its rows lie.
pub struct ApplicationBuffer<'a> {
    pub name: &'static str,
    pub binding: BufferBinding<'a>,
    pub params: [(&'static str, u32); 2],
}

/// A dispatch that is ready to be recorded.
pub struct BoundDispatch {
    pipeline: Arc<Pipeline>,
    group: Handle<wgpu::BindGroup>,
    grid: (u32, u32),
}

impl BoundDispatch {
    pub fn new(
        gpu: &Gpu,
        plan: &Plan,
        buffers: &Buffers,
        dispatch: &Dispatch,
        params: BufferBinding,
        application: Option<&ApplicationBuffer>,
    ) -> Result<Self> {
        let pipeline = gpu.pipeline(&dispatch.shader)?;
        let entry = |binding, buffer| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let mut entries = vec![entry(0, params)];
        for binding in &pipeline.reflection.storage {
            let bound = match (dispatch.buffers.get(&binding.name), application) {
                (Some(&index), _) => buffers.binding(plan, index)?,
                (_, Some(application)) if application.name == binding.name => application.binding.clone(),
                _ => return Err(unknown(dispatch, &binding.name)),
            };
            entries.push(entry(binding.number, bound));
        }
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        let group = gpu.guard(|| Ok(gpu.handle(gpu.device.create_bind_group(&descriptor))))?;
        Ok(Self { pipeline, group, grid: dispatch.grid() })
    }

    /// The words of its parameters, in the order that its shader declares them.
    pub fn params(&self, dispatch: &Dispatch, application: Option<&ApplicationBuffer>) -> Result<Vec<u32>> {
        let word = |name: &String| {
            let of_application = || application?.params.iter().find(|(own, _)| own == name).map(|param| param.1);
            dispatch.params.get(name.as_str()).copied().or_else(of_application).ok_or_else(|| unknown(dispatch, name))
        };
        self.pipeline.reflection.params.iter().map(word).collect()
    }

    /// As [`Self::new`], with the parameters written to `params` through the queue.
    pub fn with_params(
        gpu: &Gpu,
        plan: &Plan,
        buffers: &Buffers,
        dispatch: &Dispatch,
        params: &wgpu::Buffer,
        application: Option<&ApplicationBuffer>,
    ) -> Result<Self> {
        let bound = Self::new(gpu, plan, buffers, dispatch, params.as_entire_buffer_binding(), application)?;
        gpu.write(params, 0, bytemuck::cast_slice(&bound.params(dispatch, application)?)).map(|()| bound)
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
