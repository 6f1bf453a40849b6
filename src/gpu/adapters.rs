//! Finds adapters, ranks them, and names them in a way that outlasts a driver update.

use std::sync::{Mutex, MutexGuard, OnceLock};

use serde::{Deserialize, Serialize};
use wgpu::{Backend, Backends, DeviceType, Features};

use super::handle::{DriverAccess, claim_drivers, skip_driver_exit_in_children};
use crate::error::{Result, error};
use crate::kernels::{Capabilities, Matrices};

const INSTALL_ADVICE: &str = "install a GPU driver, or software Vulkan (Debian: mesa-vulkan-drivers)";

/// Some drivers crash when instances or devices are created at the same time.
pub(super) fn creation_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    super::locked(&LOCK)
}

/// What kind of hardware an adapter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// A card with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// Hardware that does not say which, as under OpenGL or in a virtual machine.
    Other,
    /// A driver that computes on the CPU, more slowly than wgnn's own CPU kernels.
    Software,
}

impl std::fmt::Display for Class {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["discrete", "integrated", "other", "software"][*self as usize])
    }
}

/// What tuning entries belong to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Without the versions that drivers add to it.
    pub name: String,
    pub backend: String,
    pub vendor: String,
    pub class: Class,
}

impl Identity {
    /// The name of its tuning file, less `.json`. It holds no separator, whatever the fields do.
    pub fn key(&self) -> String {
        let text = format!("{} {}", self.backend, self.name).to_ascii_lowercase();
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").chars().take(100).collect()
    }
}

/// Drops parentheses that hold a version, as in `llvmpipe (LLVM 15.0.6, 256 bits)`.
fn normalized(name: &str) -> String {
    let (mut kept, mut group, mut depth) = (String::new(), String::new(), 0u32);
    for letter in name.chars() {
        depth += u32::from(letter == '(');
        if depth == 0 { &mut kept } else { &mut group }.push(letter);
        if letter == ')' && depth > 0 {
            depth -= 1;
            if depth == 0 {
                let closed = std::mem::take(&mut group);
                kept += if closed.contains('.') { "" } else { &closed };
            }
        }
    }
    (kept + &group).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn vendor_of(id: u32, name: &str) -> String {
    const KNOWN: [(u32, &str); 8] = [
        (0x1002, "amd"),
        (0x10DE, "nvidia"),
        (0x8086, "intel"),
        (0x106B, "apple"),
        (0x13B5, "arm"),
        (0x5143, "qualcomm"),
        (0x1AE0, "google"),
        (0x1_0005, "mesa"),
    ];
    // Metal reports vendor 0, so there the name has to say.
    let is_it = |&(number, vendor): &(u32, &str)| number == id || id == 0 && name.to_lowercase().starts_with(vendor);
    KNOWN.into_iter().find(is_it).map_or_else(|| format!("{id:#06x}"), |(_, vendor)| vendor.to_owned())
}

#[derive(Clone, Serialize)]
pub struct Adapter {
    /// None for an application's device.
    #[serde(skip)]
    pub(super) handle: Option<wgpu::Adapter>,
    #[serde(skip)]
    pub(super) access: DriverAccess,
    pub identity: Identity,
    pub full_name: String,
    pub driver: String,
    pub capabilities: Capabilities,
    pub timestamps: bool,
}

impl Adapter {
    fn describe(handle: wgpu::Adapter) -> Self {
        Self { handle: Some(handle.clone()), ..Self::with(handle.get_info(), &handle.limits(), handle.features()) }
    }

    /// Tells cards of one kind apart, as far as their driver does.
    pub fn place(&self) -> String {
        let bus = self.handle.as_ref().map(|handle| handle.get_info().device_pci_bus_id);
        format!("{} {}", self.full_name, bus.unwrap_or_default())
    }

    pub(super) fn of_device(device: &wgpu::Device) -> Self {
        Self::with(device.adapter_info(), &device.limits(), device.features())
    }

    /// The id of each of `all`: its [key](Identity::key), and after `@` its slot or else its place among those alike.
    pub fn ids(all: &[Self]) -> Vec<String> {
        let slot =
            |own: &Self| own.handle.as_ref().map(|handle| handle.get_info().device_pci_bus_id).unwrap_or_default();
        let places = Vec::from_iter(all.iter().map(|own| (own.identity.key(), slot(own).to_lowercase())));
        let id = |(at, place): (usize, &(String, String))| {
            let (earlier, (key, slot)) = (places[..at].iter().filter(|own| *own == place).count(), place);
            if slot.is_empty() || earlier > 0 { format!("{key}@{slot}{earlier}") } else { format!("{key}@{slot}") }
        };
        places.iter().enumerate().map(id).collect()
    }

    /// Returns the one of `all` that has this id.
    pub fn with_id(all: Vec<Self>, id: &str) -> Result<Self> {
        let ids = Self::ids(&all);
        let found = ids.iter().zip(all).find(|(own, _)| own.eq_ignore_ascii_case(id)).map(|(_, adapter)| adapter);
        let known = if ids.is_empty() { "there is none".to_owned() } else { format!("there are {}", ids.join(", ")) };
        found.ok_or_else(|| error!(NoAdapter, "no adapter has the id `{id}`; {known}"))
    }

    /// A browser offers one adapter for each preference, and may offer the same one for several.
    #[cfg(target_family = "wasm")]
    pub async fn all_of_browser() -> Vec<Self> {
        use wgpu::PowerPreference::{HighPerformance, LowPower};
        let mut all: Vec<Self> = Vec::new();
        if !wgpu::util::is_browser_webgpu_supported().await {
            return all;
        }
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        for (power_preference, force_fallback_adapter) in
            [(HighPerformance, false), (LowPower, false), (LowPower, true)]
        {
            let options =
                wgpu::RequestAdapterOptions { power_preference, force_fallback_adapter, ..Default::default() };
            let Ok(handle) = instance.request_adapter(&options).await else { continue };
            let facts = |own: &wgpu::Adapter| (own.get_info(), own.limits(), own.features());
            if all.iter().flat_map(|own| &own.handle).all(|own| facts(own) != facts(&handle)) {
                all.push(Self::describe(handle));
            }
        }
        all
    }

    fn with(mut info: wgpu::AdapterInfo, limits: &wgpu::Limits, features: Features) -> Self {
        // Browsers keep the name from pages.
        if info.name.is_empty() {
            "an unnamed adapter".clone_into(&mut info.name);
        }
        let class = match info.device_type {
            DeviceType::DiscreteGpu => Class::Discrete,
            DeviceType::IntegratedGpu => Class::Integrated,
            DeviceType::Cpu => Class::Software,
            DeviceType::VirtualGpu | DeviceType::Other => Class::Other,
        };
        let (name, vendor) = (normalized(&info.name), vendor_of(info.vendor, &info.name));
        Self {
            identity: Identity { name, backend: info.backend.to_string(), vendor, class },
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            capabilities: capabilities(&info, limits, features),
            timestamps: features.contains(Features::TIMESTAMP_QUERY),
            access: DriverAccess::new(info.backend),
            full_name: info.name,
            handle: None,
        }
    }

    /// Fails in a process that was forked after the driver was loaded.
    pub fn check_process(&self) -> Result<()> {
        self.access.check()
    }

    pub fn is_an_applications(&self) -> bool {
        self.handle.is_none()
    }

    pub fn is_software(&self) -> bool {
        self.identity.class == Class::Software
    }

    /// Every adapter that can compute, best first: hardware before software, and OpenGL last in each.
    pub fn all() -> Vec<Self> {
        let mut all = [native(), opengl()].concat();
        all.sort_by_key(Self::is_software);
        all
    }

    /// The first of [`Self::all`]. OpenGL is slow to start, and is left alone when it cannot win.
    pub fn best() -> Result<Self> {
        let hardware = native().into_iter().find(|adapter| !adapter.is_software());
        (hardware.or_else(|| Self::all().into_iter().next()))
            .ok_or_else(|| error!(NoAdapter, "no adapter was found; {INSTALL_ADVICE}"))
    }

    /// The number in `all`, which is ordered as [`Self::all`] is, of the card for a rank of this machine. The ranks take
    /// the cards of the best one's class and back end in turn. Returns `None` if there is no hardware.
    pub fn for_rank<'a>(all: impl IntoIterator<Item = &'a Identity>, local_rank: usize) -> Option<usize> {
        let all = Vec::from_iter(all);
        let best = all.first().filter(|best| best.class != Class::Software)?;
        let is_alike = |&number: &usize| (all[number].class, &all[number].backend) == (best.class, &best.backend);
        (0..all.len()).filter(is_alike).cycle().nth(local_rank)
    }

    /// Returns the adapter to open after its device was lost. DX12 has one device for each adapter, which its handles
    /// keep alive once it is removed, so there the adapters are looked for anew.
    pub(super) fn after_loss(&self) -> Result<Self> {
        if self.identity.backend != Backend::Dx12.to_string() || self.is_an_applications() {
            return Ok(self.clone());
        }
        super::locked(&NATIVE).take();
        let found = native().into_iter().find(|own| (own.place(), &own.identity) == (self.place(), &self.identity));
        // What was found lacks it, so it must not be remembered.
        found.ok_or_else(|| {
            super::locked(&NATIVE).take();
            error!(DeviceLost, "{self} was lost; drop every device, session and trainer that has it, and open it again")
        })
    }

    /// By its id, by its number in [`Self::all`], or by part of its name or back end.
    pub fn find(selector: &str) -> Result<Self> {
        let (all, wanted) = (Self::all(), selector.to_lowercase());
        if wanted.contains('@') {
            return Self::with_id(all, selector);
        }
        let by_number = selector.parse().ok().and_then(|number: usize| all.get(number));
        // A lone digit is a number that is out of range, and not part of a name such as "RTX 3060".
        let by_name =
            || all.iter().find(|adapter| wanted.len() > 1 && adapter.to_string().to_lowercase().contains(&wanted));
        by_number.or_else(by_name).cloned().ok_or_else(|| {
            let describe = |(number, (adapter, id))| format!("{number} or {id} ({adapter})");
            let listed = Vec::from_iter(all.iter().zip(Self::ids(&all)).enumerate().map(describe));
            let adapters =
                if all.is_empty() { format!("an adapter, but {INSTALL_ADVICE} first") } else { listed.join(", ") };
            error!(NoAdapter, "no device matches `{selector}`; expected auto, gpu, cpu, reference, or {adapters}")
        })
    }
}

impl std::fmt::Display for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}{}", self.full_name, self.identity.backend, if self.is_software() { ", software" } else { "" })
    }
}

/// The kernels read the built-in `subgroup_id`, which a browser may lack even where it has subgroups.
fn can_number_subgroups() -> bool {
    #[cfg(target_family = "wasm")]
    {
        use js_sys::wasm_bindgen::{JsCast, JsValue};
        let get = |object: JsValue, key: &str| js_sys::Reflect::get(&object, &key.into()).ok();
        let features = ["navigator", "gpu", "wgslLanguageFeatures"].into_iter().try_fold(js_sys::global().into(), get);
        features
            .filter(JsValue::is_object)
            .is_some_and(|own| own.unchecked_into::<js_sys::Set>().has(&"subgroup_id".into()))
    }
    #[cfg(not(target_family = "wasm"))]
    true
}

pub(super) fn capabilities(info: &wgpu::AdapterInfo, limits: &wgpu::Limits, features: Features) -> Capabilities {
    let (subgroups, software) =
        (features.contains(Features::SUBGROUP) && can_number_subgroups(), info.device_type == DeviceType::Cpu);
    let wave = if software && !subgroups { 8 } else { 32 };
    Capabilities {
        max_group: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x),
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        // Shaders address bytes in 32 bits.
        binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into()),
        storage_buffers: limits.max_storage_buffers_per_shader_stage,
        subgroups,
        native_half: features.contains(Features::SHADER_F16),
        wave: if subgroups { wave.max(info.subgroup_min_size).min(info.subgroup_max_size).max(1) } else { wave },
        software,
        matrices: Matrices::NONE,
    }
}

/// Those that a device of this adapter can have, if it is opened with `features`.
pub(super) fn matrices(adapter: &wgpu::Adapter, features: Features) -> Matrices {
    use wgpu::CooperativeScalarType::{F16, F32};
    let offered = adapter.cooperative_matrix_properties();
    let has = |factors, side| {
        let is_it = |own: &wgpu::CooperativeMatrixProperties| {
            (own.ab_type, own.cr_type, [own.m_size, own.n_size, own.k_size]) == (factors, F32, [side; 3])
        };
        features.contains(Features::SUBGROUP | Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
            && (factors == F32 || features.contains(Features::SHADER_F16))
            && offered.iter().any(is_it)
    };
    Matrices { single_8: has(F32, 8), half_8: has(F16, 8), half_16: has(F16, 16) }
}

/// What has been found of Vulkan, Metal and DX12.
static NATIVE: Mutex<Option<Vec<Adapter>>> = Mutex::new(None);

fn native() -> Vec<Adapter> {
    super::locked(&NATIVE).get_or_insert_with(|| enumerate(Backends::PRIMARY)).clone()
}

fn opengl() -> Vec<Adapter> {
    static FOUND: OnceLock<Vec<Adapter>> = OnceLock::new();
    FOUND.get_or_init(|| enumerate(Backends::from(Backend::Gl))).clone()
}

fn enumerate(backends: Backends) -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    descriptor.backends &= backends & wgpu::Instance::enabled_backend_features();
    // Debug builds would otherwise run other shaders than release builds do.
    descriptor.flags = wgpu::InstanceFlags::empty().with_env();
    if descriptor.backends.is_empty() || cfg!(target_family = "wasm") {
        return Vec::new();
    }
    // Back ends share parts of their drivers, so a child of the process that loaded one loads no other.
    if !claim_drivers() {
        return Vec::new();
    }
    let _lock = creation_lock();
    let handles = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    skip_driver_exit_in_children();
    let computes = |handle: &wgpu::Adapter| {
        handle.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    };
    let mut adapters: Vec<_> = handles.into_iter().filter(computes).map(Adapter::describe).collect();
    adapters.sort_by_key(|adapter| adapter.identity.class);
    adapters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_versions_and_nothing_else() {
        assert_eq!(normalized("llvmpipe (LLVM 15.0.6, 256 bits)"), "llvmpipe");
        assert_eq!(normalized("SwiftShader Device (LLVM 16.0.0)"), "SwiftShader Device");
        assert_eq!(normalized("AMD Radeon Graphics (RADV RENOIR)"), "AMD Radeon Graphics (RADV RENOIR)");
        assert_eq!(normalized("Intel(R) Arc(tm) A770 (a (b) 1.2)"), "Intel(R) Arc(tm) A770");
        assert_eq!(vendor_of(0, "Apple M2"), "apple");
    }

    #[test]
    fn ranks_of_one_machine_take_the_best_cards_in_turn() {
        let of = |backend: &str, class| Identity {
            name: String::new(),
            backend: backend.into(),
            vendor: String::new(),
            class,
        };
        let all = [
            of("vulkan", Class::Discrete),
            of("dx12", Class::Discrete),
            of("vulkan", Class::Discrete),
            of("vulkan", Class::Integrated),
            of("vulkan", Class::Software),
        ];
        assert_eq!([0, 1, 2].map(|rank| Adapter::for_rank(&all, rank)), [0, 2, 0].map(Some));
        assert_eq!(Adapter::for_rank(&all[4..], 1), None);
    }

    #[test]
    fn a_key_cannot_leave_its_folder() {
        let identity =
            Identity { name: "../../x/Y".into(), backend: "/".into(), vendor: String::new(), class: Class::Other };
        assert_eq!(identity.key(), "x-y");
    }
}
