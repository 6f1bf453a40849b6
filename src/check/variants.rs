//! Every shader that the kernels can make, for other compilers to check.

use std::collections::BTreeSet;

use super::cases::Shape;
use super::{Case, Depth, Rotation, cases, plan};
use crate::error::{Result, error};
use crate::kernels::{Capabilities, KERNELS, Kernel, Probe, Shader};
use crate::plan::Plan;

/// The plans that a rotating check runs on a device.
pub fn rotated_plans(device: &Capabilities) -> Result<Vec<Plan>> {
    let (mut rotation, mut plans) = (Rotation::default(), Vec::new());
    for case in cases() {
        let workload = case.workload()?;
        for choice in rotation.choices(&case, &workload.task, device, Depth::Rotating) {
            plans.push(plan(&case, &workload, &choice, device)?);
        }
    }
    Ok(plans)
}

/// Returns the shaders of every case, with and without optional features, and every configuration of every kernel on
/// one case.
pub fn shader_variants(device: &Capabilities) -> Result<BTreeSet<Shader>> {
    let mut plans = [rotated_plans(device)?, rotated_plans(&Capabilities::PORTABLE)?].concat();
    let needs_matrices = |kernel: &Kernel| kernel.knobs.iter().any(|(knob, _)| *knob == "MATRIX");
    for kernel in KERNELS.iter().filter(|kernel| device.matrices.single_8 || !needs_matrices(kernel)) {
        let is_suited = |case: &Case| {
            case.recipe.op.name() == kernel.op
                && !matches!(case.shape, Shape::NoNodes | Shape::NoEdges | Shape::Rows(0))
        };
        let unsuited = || error!(Internal, "no case suits {}", kernel.name);
        // Cooperative matrices have other types in half precision.
        let is_half = |case: &Case| is_suited(case) && case.recipe.half && needs_matrices(kernel);
        let before = plans.len();
        for case in cases().into_iter().find(is_suited).into_iter().chain(cases().into_iter().find(is_half)) {
            let workload = case.workload()?;
            for choice in kernel.choices().into_iter().filter(|choice| choice.can_run(&workload.task, device)) {
                plans.push(plan(&case, &workload, &choice, device)?);
            }
        }
        plans.get(before).ok_or_else(unsuited)?;
    }
    plans.extend([Plan::movers(device)?, Plan::updating(device)?]);
    for probe in [
        Probe::Copy { bytes: 4096 },
        Probe::Gather { working_set: 4096, bytes: 1 << 20 },
        Probe::Arithmetic { operations: 1 << 24 },
    ] {
        plans.push(Plan::probe(probe, device)?);
    }
    let declared = |mut shader: Shader| {
        shader.overrides.retain(|name, _| shader.text.contains(&format!("override {name}:")));
        shader
    };
    Ok(plans
        .into_iter()
        .flat_map(|plan| plan.dispatches)
        .map(|dispatch| declared((*dispatch.shader).clone()))
        .collect())
}
