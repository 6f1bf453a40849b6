//! Where a plan meets an application's buffers.
//!
//! Values are copied in and out. So the application chooses its layout, keeps its order of edges, and may have an
//! output overwrite an input.

use super::prelude::Prelude;
use super::{Buffer, Contents, Dispatch, Layout, Plan};
use crate::graph::Words;
use crate::kernels::{Capabilities, crossing};

#[derive(Clone, Debug)]
pub struct Crossing {
    pub is_inward: bool,
    /// Which argument or output it is.
    pub position: usize,
    pub layout: Layout,
    /// It lacks the application's buffer.
    pub dispatch: Dispatch,
}

impl Crossing {
    /// The name that the shader binds the application's buffer by.
    pub fn outer_name(&self) -> &'static str {
        if self.is_inward { "x" } else { "out" }
    }
}

impl Plan {
    /// Gives the arguments buffers of their own, and lists their copies and the outputs'. `order` has the
    /// application's row for each stored row of an argument or an output, unless they are the same.
    pub fn add_crossings(&mut self, device: &Capabilities, order: impl Fn(bool, usize) -> Option<Words>) {
        let arguments = self.buffers.iter().enumerate().filter_map(|(index, buffer)| match buffer.contents {
            Contents::Argument(position, layout) => Some((true, position, (index, layout))),
            _ => None,
        });
        let outputs = self.outputs.iter().enumerate().map(|(position, &output)| (false, position, output));
        for (is_inward, position, (inner, layout)) in arguments.chain(outputs).collect::<Vec<_>>() {
            self.buffers[inner].contents = Contents::Working;
            let order = order(is_inward, position);
            let launch = crossing(is_inward, layout.rows, layout.width, layout.stride);
            let launch = launch.param("is_ordered", order.is_some().into());
            let (shader, groups, mut params) =
                (Prelude::default().shader(&launch, device).into(), launch.groups as u32, launch.params);
            params.insert("groups", groups);
            // Without an order the shader never reads that binding, but it must be given something.
            self.buffers.push(Buffer::table(&order.unwrap_or_default()));
            let inner_name = if is_inward { "out" } else { "x" };
            let buffers = [("scratch", Self::SCRATCH), (inner_name, inner), ("order", self.buffers.len() - 1)];
            let buffers = buffers.map(|(name, index)| (name.to_owned(), index)).into();
            self.crossings.push(Crossing {
                is_inward,
                position,
                layout,
                dispatch: Dispatch { shader, params, buffers, groups },
            });
        }
    }
}
