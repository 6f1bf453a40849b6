//! Copies between a plan's buffers and an application's.
//!
//! Values are copied in and out. So the application chooses its layout, keeps its order of edges, and may have an
//! output overwrite an input.

use std::collections::BTreeMap;

use super::prelude::Prelude;
use super::{Buffer, Contents, Dispatch, Part, Plan, Step};
use crate::error::{Result, error};
use crate::graph::Words;
use crate::kernels::{Capabilities, io_copy};

/// The caller's row for each stored row, by the position of each argument and output where the two differ.
#[derive(Clone, Default)]
pub struct RowOrders {
    pub arguments: BTreeMap<usize, Words>,
    pub outputs: BTreeMap<usize, Words>,
}

#[derive(Clone, Debug)]
pub struct IoCopy {
    pub is_input: bool,
    /// Which argument or output it is.
    pub position: usize,
    pub part: Part,
    /// It lacks the application's buffer, which is bound when the plan is recorded.
    pub dispatch: Dispatch,
}

impl IoCopy {
    /// The name that the shader binds the application's buffer by.
    pub fn application_binding(&self) -> &'static str {
        if self.is_input { "x" } else { "out" }
    }
}

impl Plan {
    /// Gives the arguments buffers of their own, and adds the steps that copy them in and the outputs out.
    pub(super) fn add_io_copies(&mut self, orders: &RowOrders, device: &Capabilities) -> Result<()> {
        for buffer in 0..self.buffers.len() {
            if let Contents::Argument(position, layout) = self.buffers[buffer].contents {
                self.buffers[buffer].contents = Contents::Working;
                let copy = self.io_copy(true, position, Part { buffer, layout }, orders, device);
                self.steps.insert(0, copy);
            }
        }
        for position in 0..self.outputs.len() {
            let [part] = self.outputs[position].parts[..] else {
                return Err(error!(OutOfMemory, "an output is larger than the device binds; use a session"));
            };
            let copy = self.io_copy(false, position, part, orders, device);
            self.steps.push(copy);
        }
        Ok(())
    }

    fn io_copy(
        &mut self,
        is_input: bool,
        position: usize,
        part: Part,
        orders: &RowOrders,
        device: &Capabilities,
    ) -> Step {
        let order = if is_input { &orders.arguments } else { &orders.outputs }.get(&position);
        let launch = io_copy(is_input, part.layout.rows, part.layout.width, part.layout.stride);
        let launch = launch.param("is_ordered", order.is_some().into());
        let (shader, groups, mut params) =
            (Prelude::default().shader(&launch, device).into(), launch.groups as u32, launch.params);
        params.insert("groups", groups);
        // Without an order the shader never reads that binding, but it must be given something.
        self.buffers.push(Buffer::table(&order.cloned().unwrap_or_default()));
        let own_name = if is_input { "out" } else { "x" };
        let buffers = [("scratch", Self::SCRATCH), (own_name, part.buffer), ("order", self.buffers.len() - 1)];
        let buffers = buffers.map(|(name, index)| (name.to_owned(), index)).into();
        let dispatch = Dispatch { shader, params, params_buffer: None, buffers, groups, traffic: 0.0 };
        Step::IoCopy(IoCopy { is_input, position, part, dispatch })
    }

    pub fn io_copies(&self) -> impl Iterator<Item = &IoCopy> {
        self.steps.iter().filter_map(|step| if let Step::IoCopy(copy) = step { Some(copy) } else { None })
    }
}
