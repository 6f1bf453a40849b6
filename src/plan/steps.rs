//! The steps of a plan, how transfers are cut into pieces, and how steps group into submissions.

use std::ops::Range;

use super::{IoCopy, Part, Plan};
use crate::graph::{Picks, Words};

#[derive(Clone, Debug)]
pub enum Step {
    /// Creates the buffers of the phase with this number.
    Allocate(usize),
    /// Waits for the rows of an exchange, which become a host value.
    Receive {
        exchange: usize,
        value: usize,
    },
    /// The pieces pass through the staging ring together.
    Upload(Vec<Upload>),
    Dispatch(Range<usize>),
    Copy {
        from: Region,
        to: Region,
    },
    IoCopy(IoCopy),
    Download(Vec<Download>),
    Send {
        exchange: usize,
        value: usize,
    },
    /// Destroys the buffers of the phase with this number.
    Free(usize),
    /// Drops host values that no later step reads.
    Discard(Vec<usize>),
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub buffer: usize,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Upload {
    /// What the payload does not fill of it is zeroed.
    pub to: Region,
    pub payload: Payload,
}

#[derive(Clone, Debug)]
pub enum Payload {
    Table(Words),
    /// The parameters of the dispatch with this number.
    Params(usize),
    /// Rows of a host value. With `through`, they are entries of that host value, which name the rows.
    Rows {
        value: usize,
        rows: Picks,
        through: Option<usize>,
    },
}

#[derive(Clone, Debug)]
pub struct Download {
    pub from: Region,
    pub value: usize,
    /// The byte of the host value at which it starts.
    pub offset: u64,
    /// For the points that a search found within a block, what turns their numbers into those of the whole.
    pub first_point: u32,
}

/// The sizes of the staging ring's two buffers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Staging {
    pub upload: u64,
    pub download: u64,
}

impl Staging {
    pub(super) fn of(steps: &[Step]) -> Self {
        let upload = steps.iter().map(Step::uploaded_bytes).max().unwrap_or(0);
        let download = Plan::SCRATCH_HEADER + steps.iter().map(Step::downloaded_bytes).max().unwrap_or(0);
        Self { upload: upload.next_multiple_of(16), download: download.next_multiple_of(16) }
    }

    pub fn bytes(self) -> u64 {
        self.upload + self.download
    }
}

impl Step {
    pub fn uploaded_bytes(&self) -> u64 {
        if let Self::Upload(pieces) = self { pieces.iter().map(|piece| piece.to.bytes).sum() } else { 0 }
    }

    pub fn downloaded_bytes(&self) -> u64 {
        if let Self::Download(pieces) = self { pieces.iter().map(|piece| piece.from.bytes).sum() } else { 0 }
    }
}

impl Part {
    /// Its rows, without what pads them at the end.
    pub(super) fn region(&self) -> Region {
        Region { buffer: self.buffer, offset: 0, bytes: self.layout.filled_bytes() }
    }
}

impl Plan {
    /// Appends the dispatch with this number to the steps.
    pub(super) fn dispatch(&mut self, number: usize) {
        match self.steps.last_mut() {
            Some(Step::Dispatch(range)) => range.end = number + 1,
            _ => self.steps.push(Step::Dispatch(number..number + 1)),
        }
    }

    /// Goes ahead of an upload that has just been appended, so that what it brings can join that one.
    pub(super) fn receive(&mut self, exchange: usize, value: usize) {
        let at = self.steps.len() - usize::from(matches!(self.steps.last(), Some(Step::Upload(_))));
        self.steps.insert(at, Step::Receive { exchange, value });
    }

    /// Uploads a host value's rows from `first` on. With a `limit`, pieces are cut and joined to that size.
    pub(super) fn upload(&mut self, value: usize, first: usize, to: Part, limit: Option<u64>) {
        let (rows, row_bytes) = (to.layout.rows, to.layout.row_bytes() as u64);
        let height = limit.map_or(rows, |limit| (limit / row_bytes) as usize).max(1);
        for start in (0..rows).step_by(height) {
            let (end, offset) = (rows.min(start + height), start as u64 * row_bytes);
            let bytes = if end == rows { to.layout.bytes() } else { end as u64 * row_bytes } - offset;
            let payload = Payload::Rows { value, rows: Picks::Run(first + start..first + end), through: None };
            let piece = Upload { to: Region { buffer: to.buffer, offset, bytes }, payload };
            let has_room = |step: &&mut Step| limit.is_some_and(|limit| step.uploaded_bytes() + bytes <= limit);
            match self.steps.last_mut().filter(has_room) {
                Some(Step::Upload(pieces)) => pieces.push(piece),
                _ => self.steps.push(Step::Upload(vec![piece])),
            }
        }
    }

    /// Downloads the parts, one below the other, to a host value, in whole rows. `limit` is as for [`Self::upload`].
    pub(super) fn download(&mut self, parts: &[Part], value: usize, limit: Option<u64>) {
        let mut offset = 0;
        for (all, row_bytes) in parts.iter().map(|part| (part.region(), part.layout.row_bytes() as u64)) {
            let most = (limit.unwrap_or(all.bytes) / row_bytes).max(1) * row_bytes;
            for start in (0..all.bytes).step_by(most as usize) {
                let from = Region { offset: start, bytes: most.min(all.bytes - start), ..all };
                let piece = Download { from, value, offset: offset + start, first_point: 0 };
                // Sends never wait, so they may as well follow a longer download.
                let latest = self.steps[self.readback..].iter_mut().rfind(|step| !matches!(step, Step::Send { .. }));
                match latest.filter(|step| limit.is_some_and(|limit| step.downloaded_bytes() + from.bytes <= limit)) {
                    Some(Step::Download(pieces)) => pieces.push(piece),
                    _ => self.steps.push(Step::Download(vec![piece])),
                }
            }
            offset += all.bytes;
        }
    }

    /// Groups these steps for the interpreter.
    pub fn segments(&self, steps: Range<usize>) -> impl Iterator<Item = Segment<'_>> {
        let (mut rest, end) = (&self.steps[steps.clone()], steps.end);
        let mut all = std::iter::from_fn(move || (!rest.is_empty()).then(|| Segment::take(&mut rest, end))).peekable();
        std::iter::from_fn(move || {
            let segment = all.next()?;
            let is_awaited = !segment.after.is_empty() || all.peek().is_none_or(|next| !next.can_overlap(&segment));
            Some(Segment { is_awaited, ..segment })
        })
    }
}

/// Steps that pass through the staging ring once, in the order of these fields.
pub struct Segment<'a> {
    /// The number of its first step.
    pub first: usize,
    /// Steps of the host.
    pub before: &'a [Step],
    pub upload: &'a [Upload],
    /// Dispatches and copies.
    pub work: &'a [Step],
    pub download: &'a [Download],
    pub after: &'a [Step],
    /// Whether its download must reach the host before the next segment starts.
    pub is_awaited: bool,
}

impl<'a> Segment<'a> {
    /// Takes the first segment off `rest`, which ends at the plan's step `end`.
    fn take(rest: &mut &'a [Step], end: usize) -> Self {
        let position = |step: &Step| match step {
            Step::Allocate(_) | Step::Receive { .. } => 0,
            Step::Upload(_) => 1,
            Step::Dispatch(_) | Step::Copy { .. } | Step::IoCopy(_) => 2,
            Step::Download(_) => 3,
            Step::Send { .. } | Step::Free(_) | Step::Discard(_) => 4,
        };
        let first = end - rest.len();
        let [before, upload, work, download, after] = [0, 1, 2, 3, 4].map(|own| {
            let most = if own % 2 == 1 { 1 } else { usize::MAX };
            let count = rest.iter().take(most).take_while(|step| position(step) == own).count();
            rest.split_off(..count).unwrap_or_default()
        });
        let upload = if let [Step::Upload(pieces)] = upload { &pieces[..] } else { &[] };
        let download = if let [Step::Download(pieces)] = download { &pieces[..] } else { &[] };
        Self { first, before, upload, work, download, after, is_awaited: false }
    }

    /// Whether it gives the host or the device something to do while `earlier` is still under way.
    fn can_overlap(&self, earlier: &Self) -> bool {
        let needs_download = |piece: &Upload| match piece.payload {
            Payload::Rows { value, .. } => earlier.download.iter().any(|download| download.value == value),
            Payload::Table(_) | Payload::Params(_) => false,
        };
        !(self.work.is_empty() && self.upload.is_empty() || self.upload.iter().any(needs_download))
    }

    /// The numbers of its dispatches, which are consecutive.
    pub fn dispatches(&self) -> Range<usize> {
        let mut ranges =
            self.work.iter().filter_map(|step| if let Step::Dispatch(range) = step { Some(range) } else { None });
        ranges.next().map_or(0..0, |first| first.start..ranges.next_back().unwrap_or(first).end)
    }
}
