//! Plans as text, for `wgnn explain` and for snapshot tests.

use std::fmt;

use super::{Contents, Payload, Phase, Plan, Region, Step};

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}[{}..{}]", self.buffer, self.offset, self.offset + self.bytes)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, buffer) in self.buffers.iter().enumerate() {
            let role = match buffer.contents {
                Contents::Table(_) => "indices",
                Contents::Weights(..) => "weights",
                Contents::Host(..) => "uploaded",
                Contents::Cached(..) => "cached",
                Contents::Mapped(..) => "mapped",
                Contents::Argument(..) => "argument",
                Contents::State(_) => "state",
                Contents::Working => "working",
                Contents::Scratch => "scratch",
                Contents::Transient | Contents::View { .. } => continue,
            };
            writeln!(f, "b{index}: {} bytes, {role}", buffer.bytes)?;
        }
        let mut next = 0;
        // A phase's blocks differ only in their rows, so its first stands for all.
        for Phase { steps, blocks, .. } in self.phases.iter().filter(|phase| phase.blocks > 1) {
            let is_download = |&number: &usize| matches!(self.steps[number], Step::Download(_));
            let shown = steps.clone().find(is_download).map_or(steps.start, |last| last + 1);
            self.steps[next..shown].iter().try_for_each(|step| self.print(step, f))?;
            writeln!(f, "the same for {} more blocks", blocks - 1)?;
            next = steps.end - 1;
        }
        self.steps[next..].iter().try_for_each(|step| self.print(step, f))?;
        self.outputs.iter().try_for_each(|output| writeln!(f, "output h{}", output.value))
    }
}

impl Plan {
    fn print(&self, step: &Step, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match step {
            Step::Allocate(phase) => {
                let Phase { buffers, scratch_bytes, staging, .. } = &self.phases[*phase];
                write!(f, "allocate b{}: {scratch_bytes} bytes", Self::SCRATCH)?;
                buffers.iter().try_for_each(|index| write!(f, ", b{index}: {}", self.buffers[*index].bytes))?;
                writeln!(f, ", staging: {}", staging.bytes())
            }
            Step::Receive { exchange, value } => writeln!(f, "receive {exchange} to h{value}"),
            Step::Upload(pieces) => pieces.iter().try_for_each(|piece| match &piece.payload {
                Payload::Table(words) => writeln!(f, "upload {} indices to {}", words.len(), piece.to),
                Payload::Params(_) => Ok(()),
                Payload::Rows { value, rows, .. } => {
                    writeln!(f, "upload {} rows of h{value} to {}", rows.len(), piece.to)
                }
            }),
            Step::Dispatch(range) => self.dispatches[range.clone()].iter().try_for_each(|dispatch| {
                write!(f, "dispatch {}, {} workgroups:", dispatch.shader.name, dispatch.groups)?;
                dispatch.buffers.iter().try_for_each(|(name, buffer)| write!(f, " {name}=b{buffer}"))?;
                writeln!(f)
            }),
            Step::Copy { from, to } => writeln!(f, "copy {from} to {to}"),
            Step::IoCopy(copy) if copy.is_input => {
                writeln!(f, "copy argument {} to b{}", copy.position, copy.part.buffer)
            }
            Step::IoCopy(copy) => writeln!(f, "copy b{} to output {}", copy.part.buffer, copy.position),
            Step::Download(pieces) => {
                pieces.iter().try_for_each(|piece| writeln!(f, "download {} to h{}", piece.from, piece.value))
            }
            Step::Send { exchange, value } => writeln!(f, "send {exchange} from h{value}"),
            Step::Free(_) => writeln!(f, "free"),
            Step::Discard(values) => {
                write!(f, "discard")?;
                values.iter().try_for_each(|value| write!(f, " h{value}"))?;
                writeln!(f)
            }
        }
    }
}
