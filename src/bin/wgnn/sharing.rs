//! Flags for several devices.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use wgnn::unstable::{
    Adapter, Packing, error, has_saved_parts, in_world, is_several, load_part, read_owners, with_packing,
};
use wgnn::{Device, ErrorKind, Graph, HaloPrecision, HotRows, Result, Sharing, Strategy, Teamwork};

use crate::args::Shared;
use crate::output::mebibytes;
use crate::reading::Reading;

const HEADING: &str = "Several devices";

#[derive(Clone, Copy, ValueEnum)]
enum StrategyFlag {
    /// Whichever is predicted to be fastest, which may be one device
    Auto,
    /// The nodes
    Graph,
    /// The features' columns, and after the first product the nodes
    Feature,
    /// The weight matrices
    Tensor,
    /// The layers
    Pipeline,
    /// The nodes over groups of devices, and the columns within each
    Hybrid,
}

#[derive(Clone, Copy, ValueEnum)]
enum HaloFlag {
    F32,
    F16,
    Int8,
}

#[derive(Clone, Copy, ValueEnum)]
enum PackingFlag {
    Kernel,
    Host,
}

#[derive(Clone, Copy, ValueEnum)]
enum HotRowsFlag {
    /// Every cache has the same rows
    Copied,
    /// Each device takes the examples of its own part, and caches their rows
    Spread,
}

#[derive(clap::Args)]
pub struct Splitting {
    /// Split the work over these, each named as for --device; under MPI, one for each rank of a machine
    #[arg(help_heading = HEADING, long, value_name = "A,B", value_delimiter = ',', conflicts_with = "device")]
    devices: Vec<String>,
    /// What is split [default: auto]
    #[arg(help_heading = HEADING, long)]
    strategy: Option<StrategyFlag>,
    /// Each node's device, as `wgnn partition --output` writes it
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    parts: Option<PathBuf>,
    /// Of a pipeline [default: 4]
    #[arg(help_heading = HEADING, long, value_name = "N")]
    micro_batches: Option<usize>,
    /// How halo rows travel; less than f32 costs accuracy [default: f32]
    #[arg(help_heading = HEADING, long)]
    halo: Option<HaloFlag>,
    /// What gathers an adapter's halo rows [default: whichever is measured to be faster]
    #[arg(help_heading = HEADING, long)]
    packing: Option<PackingFlag>,
}

/// Those that only training has.
#[derive(clap::Args)]
pub struct Syncing {
    /// Use each halo for this many more steps; it costs accuracy
    #[arg(help_heading = HEADING, long, value_name = "STEPS")]
    staleness: Option<usize>,
    /// Send only this share of each gradient, such as 0.05, and the rest later; it costs accuracy
    #[arg(help_heading = HEADING, long, value_name = "SHARE", allow_negative_numbers = true)]
    gradient_share: Option<f64>,
    /// With --fan-out, average the weights after this many steps, and send no gradients; it costs accuracy
    #[arg(help_heading = HEADING, long, value_name = "N")]
    local_steps: Option<usize>,
    /// With --cache, where hot feature rows are kept [default: whichever is measured to be faster]
    #[arg(help_heading = HEADING, long, requires = "cache")]
    hot_rows: Option<HotRowsFlag>,
}

fn expect_several(is_asked: bool, is_several: bool) -> Result<()> {
    match is_asked && !is_several {
        true => {
            Err(error(ErrorKind::Input, "a flag for several devices is given; name them with `--devices`, or use MPI"))
        }
        false => Ok(()),
    }
}

impl Splitting {
    pub fn open(&self, shared: &Shared) -> Result<Device> {
        let open = |name: &String| shared.open(name.trim());
        match (&shared.rank, &self.devices[..]) {
            (Some(rank), []) => {
                let is_open = ["auto", "gpu"].iter().any(|name| shared.device.eq_ignore_ascii_case(name));
                let card = || Adapter::for_rank(Adapter::all().iter().map(|own| &own.identity), rank.local);
                let name = is_open.then(card).flatten().map_or(shared.device.clone(), |number| number.to_string());
                in_world(open(&name)?, &rank.world)
            }
            (Some(rank), names) => in_world(open(&names[rank.local % names.len()])?, &rank.world),
            (None, []) => shared.open_device(),
            (None, [name]) if self.strategy.is_none() => open(name),
            (None, names) => Device::several(names.iter().map(open).collect::<Result<Vec<_>>>()?),
        }
    }

    /// A projection needs no devices.
    pub fn sharing(&self, graph: &Graph, device: Option<&Device>) -> Result<Sharing> {
        use Strategy::{Auto, Feature, Graph, Hybrid, Pipeline, Tensor};
        let Self { strategy, parts, micro_batches, halo, packing, .. } = self;
        let is_asked = strategy.is_some() || parts.is_some() || micro_batches.is_some() || halo.is_some();
        expect_several(is_asked || packing.is_some(), device.is_none_or(is_several))?;
        let strategy = strategy.map(|flag| [Auto, Graph, Feature, Tensor, Pipeline, Hybrid][flag as usize]);
        let halo = halo.map(|flag| [HaloPrecision::F32, HaloPrecision::F16, HaloPrecision::Int8][flag as usize]);
        let packing = packing.map(|flag| [Packing::Kernel, Packing::Host][flag as usize]);
        let mut sharing = Sharing::new().strategy(strategy.unwrap_or_default()).halo(halo.unwrap_or_default());
        sharing = micro_batches.iter().copied().fold(sharing, Sharing::micro_batches);
        if let Some(path) = parts {
            let owners = read_owners(path, graph)?.into_iter().collect::<Option<Vec<_>>>();
            let lacking = || {
                error(
                    ErrorKind::Input,
                    format!("{}: some nodes have no part; rebalance it with `wgnn partition --from`", path.display()),
                )
            };
            sharing = sharing.parts(&owners.ok_or_else(lacking)?);
        }
        Ok(packing.into_iter().fold(sharing, with_packing))
    }
}

impl Syncing {
    pub fn applied(&self, mut sharing: Sharing, device: &Device) -> Result<Sharing> {
        let Self { staleness, gradient_share, local_steps, hot_rows } = *self;
        let is_asked = staleness.or(local_steps).is_some() || gradient_share.is_some() || hot_rows.is_some();
        expect_several(is_asked, is_several(device))?;
        sharing = staleness.into_iter().fold(sharing, Sharing::staleness);
        sharing = gradient_share.into_iter().fold(sharing, Sharing::gradient_share);
        sharing = local_steps.into_iter().fold(sharing, Sharing::local_steps);
        Ok(hot_rows
            .map(|flag| [HotRows::Copied, HotRows::Spread][flag as usize])
            .into_iter()
            .fold(sharing, Sharing::hot_rows))
    }
}

/// The graph, or of saved parts this rank's own.
pub fn load_graph(
    shared: &Shared,
    reading: &Reading,
    model: Option<&wgnn::Model>,
    source: &Path,
    maps_features: bool,
) -> Result<Graph> {
    match shared.rank.as_ref().filter(|_| has_saved_parts(source)) {
        Some(_) if *reading != Reading::default() => {
            Err(error(ErrorKind::Input, "saved parts are read as they are; give those flags to `wgnn partition`"))
        }
        Some(rank) => load_part(source, &*rank.world),
        None => reading.load_for(model, source, maps_features).map(|(graph, _)| graph),
    }
}

pub fn teamwork_lines(team: &Teamwork) -> Vec<(&'static str, String)> {
    let kinds = [("halos", team.halo_bytes), ("gradients", team.gradient_bytes)].into_iter();
    let kinds: String =
        kinds.filter(|kind| kind.1 > 0).map(|(name, bytes)| format!(", {} of it {name}", mebibytes(bytes))).collect();
    let hot_rows = team.hot_rows.map(|own| format!(", with hot rows {own:?}").to_lowercase());
    let mut lines = vec![("strategy", team.strategy.clone() + &hot_rows.unwrap_or_default())];
    lines.extend((team.sent_bytes > 0).then(|| ("traffic", mebibytes(team.sent_bytes) + &kinds)));
    lines.extend((!team.lost.is_empty()).then(|| ("lost", team.lost.join(", "))));
    lines
}
