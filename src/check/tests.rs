use std::collections::BTreeSet;

use naga::back::{hlsl, msl, pipeline_constants, spv};
use proptest::prelude::*;

use super::cases::Shape;
use super::*;
use crate::gpu::Switches;
use crate::graph::Csr;
use crate::ir::{Reduce, RowNorm};
use crate::kernels::{Matrices, Operation, Shader};
use crate::testing::{gpu, seeded};
use crate::workload::Recipe;
use crate::{ErrorKind, cpu};

const GENEROUS: Capabilities = Capabilities {
    subgroups: true,
    native_half: true,
    workgroup_bytes: 64 << 10,
    matrices: Matrices::ALL,
    ..Capabilities::PORTABLE
};

fn assert_every_case_passes(switches: Switches) {
    let device = Device::open(gpu(switches).adapter.clone(), switches).unwrap();
    let mut outcomes = Vec::new();
    check(&device, Depth::Rotating, &mut |outcome| outcomes.push(outcome)).unwrap();
    assert!(outcomes.len() > 2 * cases().len());
    outcomes.retain(|outcome| outcome.failure.is_some());
    assert!(outcomes.is_empty(), "{outcomes:#?}");
}

#[test]
fn kernels_match_the_reference_as_shipped() {
    assert_every_case_passes(Switches::default());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn kernels_match_the_reference_with_runtime_checks() {
    assert_every_case_passes(Switches { checked: true, ..Switches::default() });
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn kernels_match_the_reference_within_default_limits_and_with_packed_halves() {
    assert_every_case_passes(Switches { portable: true, ..Switches::default() });
}

#[test]
#[ignore = "needs an adapter with cooperative matrices; .ci/run installs one"]
fn cooperative_matrices_match_the_reference() {
    let (gpu, mut checked) = (gpu(Switches::default()), 0);
    for case in cases().into_iter().filter(|case| case.recipe.op.name() == "gemm") {
        let workload = case.workload().unwrap();
        for choice in Choice::legal(&workload.task, &gpu.capabilities).filter(|own| own.kernel == "gemm_cooperative") {
            check_choice(&gpu, &case, &workload, &choice).unwrap_or_else(|cause| panic!("{case}, {choice}: {cause}"));
            checked += 1;
        }
    }
    assert!(checked >= 8, "{} ran {checked} configurations", gpu.adapter);
}

#[test]
fn the_cpu_matches_the_reference_with_each_instruction_set() {
    for case in cases() {
        let workload = case.workload().unwrap();
        for level in cpu::levels() {
            check_cpu(level, &case, &workload).unwrap_or_else(|cause| panic!("{case} with {level:?}: {cause}"));
        }
    }
}

#[test]
fn the_cases_reach_every_value_of_every_knob_and_pass_65535_workgroups() {
    // Only a software adapter may run cooperative matrices in small workgroups.
    let devices = [GENEROUS, Capabilities { software: true, wave: 8, ..GENEROUS }];
    let mut plans = devices.map(|device| variants::rotated_plans(&device).unwrap()).concat();
    plans.retain(|plan| !plan.dispatches.is_empty());
    let tried: Vec<_> = plans.iter().map(|plan| &plan.stages[0].advice.choice).collect();
    for kernel in KERNELS.iter().filter(|kernel| !kernel.baseline) {
        for (knob, value) in
            kernel.knobs.iter().flat_map(|&(knob, values)| values.iter().map(move |&value| (knob, value)))
        {
            let is_reached =
                tried.iter().any(|choice| choice.kernel == kernel.name && choice.config.get(knob) == value);
            assert!(is_reached, "no case runs {} with {knob}={value}", kernel.name);
        }
    }
    let large =
        plans.iter().filter(|plan| plan.dispatches[0].groups > 65_535).map(|plan| plan.stages[0].task.op.name());
    assert!(large.collect::<BTreeSet<_>>().is_superset(&["spmm", "sddmm", "gemm", "row_norm"].into()));
}

fn translate(shader: &Shader) -> Result<(), Box<dyn std::error::Error>> {
    let ((module, info), reflection) = (shader.validate()?, shader.reflect()?);
    assert!(reflection.storage.len() as u32 <= Capabilities::PORTABLE.storage_buffers);
    let constants = reflection.constants(shader).into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let (module, info) = pipeline_constants::process_overrides(&module, &info, None, &constants)?;
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)?;
    msl::write_string(
        &module,
        &info,
        &msl::Options { lang_version: (2, 4), ..Default::default() },
        &Default::default(),
    )?;
    // DX12 has no cooperative matrices.
    if shader.name == "gemm_cooperative" {
        return Ok(());
    }
    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
    let reflected = hlsl::Writer::new(&mut String::new(), &options, &Default::default()).write(&module, &info, None)?;
    reflected.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(())
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn every_shader_variant_translates_to_spirv_msl_and_hlsl() {
    let shaders = shader_variants(&GENEROUS).unwrap();
    for shader in &shaders {
        translate(shader).unwrap_or_else(|cause| panic!("{} with {:?}: {cause}", shader.name, shader.overrides));
    }
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap() {
        let path = file.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(shaders.iter().any(|shader| shader.text.contains(&text)), "{} is in no shader", path.display());
    }
}

/// The outcome of a small SpMM whose plan has been tampered with.
fn tampered(tamper: impl FnOnce(&mut Plan)) -> Result<f64> {
    let (gpu, case) =
        (gpu(Switches::default()), Case::new(Operation::Spmm { reduce: Reduce::Sum, heads: 1 }, 7, Shape::Awkward));
    let workload = case.workload()?;
    let mut plan = plan(&case, &workload, &built_in_choice(&workload.task, &gpu.capabilities)?, &gpu.capabilities)?;
    tamper(&mut plan);
    let mut interpreter = Interpreter::guarded(&gpu, plan)?;
    block(interpreter.run(false, None))?;
    interpreter.check_guards()?;
    workload.compare(&interpreter.read(0)?, case.tolerance())
}

#[test]
fn faulty_kernels_and_dropped_work_are_caught() {
    let rewritten = |from: &'static str, to: &'static str| {
        let error = tampered(|plan| {
            let shader = Arc::make_mut(&mut plan.dispatches[0].shader);
            shader.text = shader.text.replace(from, to);
        });
        error.unwrap_err().to_string()
    };
    tampered(|_| ()).unwrap();
    assert!(rewritten("value *= edge.weight;", "").contains("differs from the reference"));
    assert!(
        rewritten("out[index] = narrow(result);", "out[index] = result; out[index + 4u] = result;")
            .contains("past the end")
    );
    assert!(
        rewritten("if WIDTH % 4u != 0u {", "result.w = max(result.w, select(0.0, 1.0, vector == 1u)); if false {")
            .contains("padding")
    );
    assert!(
        rewritten("fn finish(piece: Piece) {", "fn finish(piece: Piece) { if piece.row == 0u { return; }")
            .contains("padding")
    );
    assert!(rewritten("scratch.finished += 1u;", "").contains("dropped work: 1 of 2"));
}

#[test]
fn a_lost_device_is_an_error() {
    let (gpu, case) = (gpu(Switches::default()), Case::new(Operation::Map, 3, Shape::Rows(5)));
    let workload = case.workload().unwrap();
    let plan = plan(&case, &workload, &built_in_choice(&workload.task, &gpu.capabilities).unwrap(), &gpu.capabilities)
        .unwrap();
    let mut interpreter = Interpreter::new(&gpu, plan).unwrap();
    block(interpreter.run(false, None)).unwrap();
    gpu.inject(crate::gpu::Fault::Loss, 0);
    assert_eq!(block(interpreter.run(false, None)).unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(interpreter.read(0).unwrap_err().kind(), ErrorKind::DeviceLost);
}

#[test]
fn the_baseline_is_never_planned_and_is_left_out_where_it_would_be_wrong() {
    let task = |shape| Case::new(Operation::Spmm { reduce: Reduce::Sum, heads: 1 }, 3, shape).workload().unwrap().task;
    let baseline = Choice::baseline(&task(Shape::Awkward), &GENEROUS).unwrap();
    assert!(!baseline.is_legal(&task(Shape::Awkward), &GENEROUS));
    assert_eq!(Choice::baseline(&task(Shape::Star), &GENEROUS), None);
}

#[test]
fn a_plan_never_binds_more_than_the_adapter_can() {
    let case = Case::new(Operation::Map, 64, Shape::Rows(100));
    let (workload, tiny) = (case.workload().unwrap(), Capabilities { binding_bytes: 4096, ..Capabilities::PORTABLE });
    let error = plan(&case, &workload, &built_in_choice(&workload.task, &tiny).unwrap(), &tiny).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("a 100 × 64 value takes 25600 bytes"), "{error}");
}

fn any_operation() -> impl Strategy<Value = (Operation, u32)> {
    let reduce = prop::sample::select(vec![Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min]);
    let kind = prop::sample::select(vec![RowNorm::Softmax, RowNorm::LogSoftmax, RowNorm::UnitLength]);
    (0..9usize, 1..7u32, 1..40u32, reduce, kind, 1..200u32).prop_map(
        |(which, heads, head_width, reduce, kind, depth)| {
            let ops = [
                Operation::Spmm { reduce, heads: 0 },
                Operation::Spmm { reduce, heads: 1 },
                Operation::Spmm { reduce, heads },
                Operation::Attention { heads },
                Operation::Sddmm { heads },
                Operation::EdgeAdd,
                Operation::Softmax,
                Operation::Gemm { depth },
                Operation::RowNorm { kind },
            ];
            (ops[which], heads * head_width)
        },
    )
}

#[test]
fn random_graphs_and_configurations_match_the_reference() {
    let gpu = gpu(Switches::default());
    let degrees = prop::collection::vec(prop_oneof![4 => 0..6usize, 1 => 0..700usize], 1..30);
    proptest!(seeded(60), |((op, width) in any_operation(), degrees in degrees, columns in 1..40usize, seed: u64, half: bool, pick: prop::sample::Index)| {
        let mut random = crate::random::Random::new(seed);
        let csr = Csr::from_rows(degrees.len(), columns, |row, out| out.extend((0..degrees[row]).map(|_| random.below(columns) as u32)));
        let case = Case { recipe: Recipe { seed, half, ..Recipe::new(op, width) }, ..Case::new(op, width, Shape::Awkward) };
        let workload = Workload::new(&case.recipe, &Arc::new(csr.unwrap())).unwrap();
        let legal: Vec<_> = Choice::legal(&workload.task, &gpu.capabilities).collect();
        check_choice(&gpu, &case, &workload, pick.get(&legal)).unwrap_or_else(|cause| panic!("{}: {cause}", pick.get(&legal)));
        for level in cpu::levels() {
            check_cpu(level, &case, &workload).unwrap();
        }
    });
}
