//! Compiles the untuned GPU defaults for a real RDNA2 chip, with no such card, and tabulates the machine code.
//!
//!     cargo test --bench amd-stats
//!
//! It needs Mesa's RADV driver, which compiles for any chip that it is told to. It fails if a default
//! spills, or reads feature rows in less than 16 bytes at a time.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use ash::vk;
use naga::back::{pipeline_constants, spv};
use wgnn::Graph;
use wgnn::unstable::{Capabilities, Selection, Shader, default_shaders};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CHILD: &str = "--compile-standard-input";
const BINDINGS: u32 = 16;

fn main() -> Result<ExitCode> {
    if std::env::args().any(|argument| argument == CHILD) {
        return compile_standard_input().map(|()| ExitCode::SUCCESS);
    }
    let device =
        Capabilities { subgroups: true, native_half: true, workgroup_bytes: 64 << 10, ..Capabilities::PORTABLE };
    let jobs_on = |graph: &str, ops: &[&str], widths: &[u32]| {
        let (graphs, ops) = (vec![(graph.to_owned(), Graph::generate(graph)?)], ops.iter().map(|&op| op.into()));
        Selection { ops: ops.collect(), widths: widths.into(), graphs, ..Selection::default() }.jobs()
    };
    let ops = ["spmm", "attention", "attention_sums", "sddmm", "softmax", "gemm", "outer", "row_norm", "map"];
    let mut jobs = jobs_on("rmat:nodes=4096,edges=100000", &ops, &[4, 16, 64, 256])?;
    // Large enough for SpMM's column tiles and GEMM's largest tile.
    jobs.extend(jobs_on("uniform:nodes=100000,edges=500000", &["spmm", "gemm"], &[256])?);

    println!(
        "| Shader | Width | VGPRs | SGPRs | Spills | LDS bytes | Waves per SIMD | Loads of 16 / 12 / 8 / 4 bytes |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut faults = Vec::new();
    for (task, _, shader) in default_shaders(&jobs, &device)? {
        let listing = compile(&shader)?;
        let stats: BTreeMap<_, u64> = listing
            .lines()
            .filter_map(|line| line.split_once(": "))
            .filter_map(|(name, value)| Some((name, value.trim().parse().ok()?)))
            .collect();
        let stat = |name: &str| {
            stats.get(name).copied().ok_or_else(|| format!("the driver did not report `{name}`:\n{listing}"))
        };
        let spills = stat("Spilled VGPRs")? + stat("Spilled SGPRs")? + stat("Scratch size")?;
        let code = listing.rsplit("disasm:").next().unwrap_or_default();
        let count =
            |suffix: &str| code.split_whitespace().filter(|&word| word == format!("buffer_load_dword{suffix}")).count();
        let loads = ["x4", "x3", "x2", ""].map(count);
        let (vgprs, sgprs, lds, waves) =
            (stat("VGPRs")?, stat("SGPRs")?, stat("LDS size")?, stat("Subgroups per SIMD")?);
        let listed = loads.map(|count| count.to_string()).join(" / ");
        println!("| {} | {} | {vgprs} | {sgprs} | {spills} | {lds} | {waves} | {listed} |", shader.name, task.width);

        if spills > 0 {
            faults.push(format!("{} spills at width {}", shader.name, task.width));
        }
        if loads[0] < row_loads(&shader) {
            faults.push(format!(
                "{} has {} 16-byte loads at width {}, and needs {}",
                shader.name,
                loads[0],
                task.width,
                row_loads(&shader)
            ));
        }
    }
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The places in a shader that read a vector of features. Each must become one 16-byte load.
fn row_loads(shader: &Shader) -> usize {
    let knob = |name: &str| shader.overrides.get(name).map_or(1, |&value| value as usize);
    match shader.name {
        "edge_softmax" => 0,
        "spmm_rows" | "spmm_columns" | "attention_rows" => knob("VECTORS") * (knob("UNROLL") + 1),
        "sddmm_dot" => 2 * knob("EDGES"),
        "gemm_tiled" | "gemm_buffered" | "outer_tiled" => 2,
        _ => 1,
    }
}

/// The driver prints to the process's own streams, so a child does the compiling.
fn compile(shader: &Shader) -> Result<String> {
    let (module, info) = shader.validate()?;
    let constants =
        shader.reflect()?.constants(shader).into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let (module, info) = pipeline_constants::process_overrides(&module, &info, None, &constants)?;
    // As shipped: no bounds checks, loop bounding or zeroing.
    let options = spv::Options {
        lang_version: (1, 3),
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None)?;

    let mut child = Command::new(std::env::current_exe()?)
        .arg(CHILD)
        .envs([
            ("RADV_FORCE_FAMILY", "navi21"),
            ("RADV_DEBUG", "shaderstats,shaders,nocache"),
            ("NODEVICE_SELECT", "1"),
        ])
        .env("VK_ICD_FILENAMES", radv()?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().ok_or("no pipe")?.write_all(bytemuck::cast_slice(&words))?;
    let output = child.wait_with_output()?;
    let listing = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(listing)
    } else {
        Err(format!("compiling {} failed:\n{listing}", shader.name).into())
    }
}

fn radv() -> Result<PathBuf> {
    let manifests = std::fs::read_dir("/usr/share/vulkan/icd.d").into_iter().flatten().flatten();
    let names = ["radeon_icd.json".to_owned(), format!("radeon_icd.{}.json", std::env::consts::ARCH)];
    let found = manifests.into_iter().find(|entry| names.iter().any(|name| entry.file_name() == name.as_str()));
    Ok(found.ok_or("RADV was not found; on Debian it is in mesa-vulkan-drivers")?.path())
}

/// wgpu cannot open a device that has no hardware behind it, so this uses Vulkan directly.
fn compile_standard_input() -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&bytes);
    let binding = |number| {
        let kind = if number == 0 { vk::DescriptorType::UNIFORM_BUFFER } else { vk::DescriptorType::STORAGE_BUFFER };
        vk::DescriptorSetLayoutBinding::default()
            .binding(number)
            .descriptor_type(kind)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
    };
    let bindings: Vec<_> = (0..BINDINGS).map(binding).collect();
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    // SAFETY: each description outlives its call, the module is naga's own output, and nothing is ever run.
    unsafe {
        let entry = ash::Entry::load()?;
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
        let chip = *instance.enumerate_physical_devices()?.first().ok_or("RADV offers no device")?;
        let device =
            instance.create_device(chip, &vk::DeviceCreateInfo::default().queue_create_infos(&queues), None)?;
        let sets = [device
            .create_descriptor_set_layout(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings), None)?];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
        let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)?;
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let pipelines = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
        device.create_compute_pipelines(vk::PipelineCache::null(), &pipelines, None).map_err(|(_, cause)| cause)?;
        std::mem::forget(entry);
    }
    Ok(())
}
