use web_time::Instant;

use super::journal::Journal;
use super::*;
use crate::gpu::{Class, Identity, Switches};
use crate::kernels::{Capabilities, Choice, Kernel, Task, built_in_choice};
use crate::plan::{Chooser, Origin};
use crate::testing::{gpu, job, task};

const DEVICE: Capabilities = Capabilities::PORTABLE;
const GRAPH: &str = "uniform:nodes=1000,edges=8000";

fn adapter(name: &str, vendor: &str, class: Class) -> Identity {
    Identity { name: name.to_owned(), backend: "vulkan".to_owned(), vendor: vendor.to_owned(), class }
}

fn card() -> Identity {
    adapter("Card", "amd", Class::Discrete)
}

fn rows(vectors: u32) -> Choice {
    let knobs = [("GROUP", 256), ("LANES", 1), ("VECTORS", vectors), ("UNROLL", 1), ("PIECE", 32), ("SORTED", 0)];
    Kernel::named("spmm_rows").unwrap().with(&knobs)
}

/// A made-up entry, whose first choice won.
fn entry(task: &Task, times: &[(Choice, f64)]) -> Entry {
    let trial = |(choice, ms): &(Choice, f64)| Trial {
        choice: choice.clone(),
        samples: vec![*ms],
        paces: vec![1.0],
        rejected: None,
        unchecked: false,
    };
    let kernels = times.iter().filter_map(|(choice, _)| choice.definition());
    let (driver, wgnn, wgpu) = ("1.0".to_owned(), String::new(), String::new());
    Entry {
        key: Key::of(task).to_string(),
        task: task.clone(),
        graph: GRAPH.to_owned(),
        seed: 1,
        objective: Objective::Time,
        conditions: Conditions {
            driver,
            wgnn,
            wgpu,
            timestamps: true,
            checked_shaders: false,
            capabilities: DEVICE,
            time: 1,
        },
        kernel_hashes: kernels.map(|kernel| (kernel.name.to_owned(), kernel.hash().to_owned())).collect(),
        winner: times[0].0.clone(),
        best_ms: times[0].1,
        default_ms: None,
        space: times.len(),
        trials: times.iter().map(trial).collect(),
    }
}

fn stale(mut entry: Entry) -> Entry {
    entry.kernel_hashes.insert(entry.winner.kernel.clone(), "0".to_owned());
    entry
}

fn file(adapter: Identity, entries: impl IntoIterator<Item = Entry>) -> AdapterFile {
    let mut file = AdapterFile::new(adapter);
    file.calibration = Some(Calibration::typical());
    entries.into_iter().for_each(|entry| file.insert(entry));
    file
}

fn look_up(own: Vec<AdapterFile>, others: Vec<AdapterFile>, task: &Task) -> (Origin, Choice) {
    let identity = own.first().map_or_else(card, |file| file.adapter.clone());
    let advice = Advisor::new(&identity, "1.0", &DEVICE, own, others).choose("", task).unwrap();
    (advice.origin, advice.choice)
}

#[test]
fn look_up_falls_from_the_exact_entry_to_the_nearest_to_vendor_class_model_and_built_in() {
    let wanted = task("spmm", 64, GRAPH);
    let exact = entry(&wanted, &[(rows(1), 1.0)]);
    let near = entry(&task("spmm", 64, "uniform:nodes=1000,edges=30000"), &[(rows(2), 1.0)]);
    let distant = task("spmm", 1024, "rmat:nodes=256,edges=30000");
    let far =
        entry(&distant, &Choice::space(&distant, &DEVICE).into_iter().map(|choice| (choice, 1.0)).collect::<Vec<_>>());
    let same_vendor = file(adapter("Sibling", "amd", Class::Discrete), [entry(&wanted, &[(rows(4), 1.0)])]);
    let same_class = file(adapter("Rival", "nvidia", Class::Discrete), [entry(&wanted, &[(rows(8), 1.0)])]);
    let software = file(adapter("Emulator", "amd", Class::Software), [exact.clone()]);
    let own = |entries: &[&Entry]| vec![file(card(), entries.iter().copied().cloned())];
    let others = vec![software, same_class, same_vendor];

    assert_eq!(look_up(own(&[&exact, &near, &far]), others.clone(), &wanted), (Origin::ExactEntry, rows(1)));
    assert_eq!(look_up(own(&[&near, &far]), others.clone(), &wanted), (Origin::NearestEntry, rows(2)));
    assert_eq!(look_up(own(&[&far]), others.clone(), &wanted), (Origin::VendorDefault, rows(4)));
    assert_eq!(look_up(own(&[&far]), others[..2].to_vec(), &wanted), (Origin::ClassDefault, rows(8)));
    assert_eq!(look_up(own(&[&far]), others[..1].to_vec(), &wanted).0, Origin::Model);
    assert_eq!(
        look_up(own(&[]), others[..1].to_vec(), &wanted),
        (Origin::BuiltIn, built_in_choice(&wanted, &DEVICE).unwrap())
    );
}

#[test]
fn a_group_default_has_the_least_total_slowdown_and_not_the_most_wins() {
    let wanted = task("spmm", 64, GRAPH);
    let narrowly = [(rows(1), 1.0), (rows(2), 1.05)];
    let results = [("A", narrowly.clone()), ("B", narrowly), ("C", [(rows(2), 1.0), (rows(1), 3.0)])];
    let others = results.map(|(name, times)| file(adapter(name, "amd", Class::Discrete), [entry(&wanted, &times)]));
    assert_eq!(look_up(Vec::new(), others.into(), &wanted), (Origin::VendorDefault, rows(2)));
}

#[test]
fn the_users_entry_overrides_the_shipped_one_unless_it_is_illegal() {
    let wanted = task("spmm", 64, GRAPH);
    let with_users = |choice: Choice| {
        let files = [choice, rows(4)].map(|winner| file(card(), [entry(&wanted, &[(winner, 1.0)])]));
        look_up(files.into(), Vec::new(), &wanted).1
    };
    assert_eq!(with_users(rows(2)), rows(2));
    let needs_subgroups = Kernel::named("spmm_staged_subgroup").unwrap().choices().remove(0);
    let baseline = Choice::baseline(&wanted, &DEVICE).unwrap();
    for illegal in [rows(3), rows(2).with("GROUP", 0), rows(2).with("WIDTH", 4), needs_subgroups, baseline] {
        assert_eq!(with_users(illegal), rows(4));
    }
}

#[test]
fn an_edited_shader_makes_only_its_own_entries_stale_and_they_stay_as_hints() {
    let (spmm, gemm) = (task("spmm", 64, GRAPH), task("gemm", 64, GRAPH));
    let entries =
        [stale(entry(&spmm, &[(rows(2), 1.0)])), entry(&gemm, &[(built_in_choice(&gemm, &DEVICE).unwrap(), 1.0)])];
    let on = |class, task| look_up(vec![file(adapter("Card", "amd", class), entries.clone())], Vec::new(), task);
    assert_eq!(on(Class::Discrete, &spmm), (Origin::StaleEntry, rows(2)));
    assert_eq!(on(Class::Software, &spmm), (Origin::StaleEntry, rows(2)));
    assert_eq!(on(Class::Software, &gemm).0, Origin::ExactEntry);
}

#[test]
fn a_new_driver_lowers_confidence_and_discards_nothing() {
    let wanted = task("spmm", 64, GRAPH);
    let own = vec![file(card(), [entry(&wanted, &[(rows(2), 1.0)])])];
    let advice = Advisor::new(&card(), "2.0", &DEVICE, own, Vec::new()).choose("", &wanted).unwrap();
    assert_eq!((advice.origin, advice.choice, advice.other_driver), (Origin::ExactEntry, rows(2), true));
}

#[test]
fn the_model_says_when_it_extrapolates() {
    let known = task("spmm", 64, GRAPH);
    let is_rows = |choice: &Choice| choice.kernel == "spmm_rows";
    let (measured, other): (Vec<_>, Vec<_>) = Choice::space(&known, &DEVICE).into_iter().partition(is_rows);
    let own = file(card(), [entry(&known, &measured.iter().map(|choice| (choice.clone(), 1.0)).collect::<Vec<_>>())]);
    let model = CostModel::new(own.calibration.clone(), DEVICE, Sample::all_in(&own));
    let within = model.predict(&known, &measured[0]);
    assert_eq!(within.extrapolating, None);
    approx::assert_relative_eq!(within.ms, 1.0, max_relative = 0.1);
    approx::assert_relative_eq!(within.terms.values().sum::<f64>(), within.ms, max_relative = 1e-9);
    assert!(model.predict(&known, &other[0]).extrapolating.unwrap().contains("few measurements"));
    assert!(
        model
            .predict(&task("spmm", 1024, "star:nodes=900"), &measured[0])
            .extrapolating
            .unwrap()
            .contains("no measured workload")
    );
}

#[test]
fn merging_keeps_the_current_entry_and_then_the_later_one() {
    let wanted = task("spmm", 64, GRAPH);
    let at = |time, vectors| {
        let mut entry = entry(&wanted, &[(rows(vectors), 1.0)]);
        entry.conditions.time = time;
        entry
    };
    let mut own = file(card(), [at(5, 1)]);
    assert_eq!([at(4, 2), stale(at(9, 2)), at(6, 4)].map(|offered| own.absorb(file(card(), [offered]))), [0, 0, 1]);
    // What the replaced entry measured is kept as evidence.
    let tried: Vec<_> =
        own.entries[0].trials.iter().map(|trial| (trial.choice.clone(), trial.rejected.is_some())).collect();
    assert_eq!((&own.entries[0].winner, tried), (&rows(4), vec![(rows(4), false), (rows(1), true)]));

    let mut fresh = AdapterFile::new(card());
    fresh.absorb(own.clone());
    assert!(fresh.is_borrowed && !own.is_borrowed);
}

#[test]
fn writers_at_once_lose_no_entry() {
    let folder = tempfile::tempdir().unwrap();
    let database = &Database(Some(folder.path().to_owned()));
    std::thread::scope(|scope| {
        for op in ["spmm", "gemm", "sddmm"] {
            scope.spawn(move || {
                for width in [4, 8, 16, 32, 64, 128] {
                    database
                        .update(&card(), |file| file.insert(entry(&task(op, width, GRAPH), &[(rows(1), 1.0)])))
                        .unwrap();
                }
            });
        }
    });
    let entries = database.stored(|_| true).remove(0).entries;
    assert_eq!(entries.len(), 18);
    assert!(entries.is_sorted_by_key(Entry::bucket));
}

#[test]
fn a_newer_file_is_left_untouched_and_a_damaged_one_is_set_aside() {
    let folder = tempfile::tempdir().unwrap();
    let (database, path) = (Database(Some(folder.path().to_owned())), folder.path().join("vulkan-card.json"));
    let insert = || database.update(&card(), |file| file.insert(entry(&task("spmm", 4, GRAPH), &[(rows(1), 1.0)])));

    std::fs::write(&path, r#"{"format": 2, "entries": "of another kind"}"#).unwrap();
    assert!(insert().unwrap_err().to_string().contains("from a newer release"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"{"format": 2, "entries": "of another kind"}"#);

    std::fs::write(&path, "{\"format\": 1, \"ada").unwrap();
    assert!(database.stored(|_| true).is_empty());
    insert().unwrap();
    assert_eq!(std::fs::read_to_string(path.with_extension("damaged-1")).unwrap(), "{\"format\": 1, \"ada");

    // Numbers that would divide by zero in a look-up are damage too.
    let text = std::fs::read_to_string(&path).unwrap();
    for (from, to) in [
        ("\"width\": 4", "\"width\": 0"),
        ("\"heads\":1", "\"heads\":3"),
        ("\"rows\": 1000", "\"rows\": 7"),
        ("\"wave\":32", "\"wave\":0"),
    ] {
        assert!(text.contains(from), "{from} in {text}");
        std::fs::write(&path, text.replace(from, to)).unwrap();
        assert!(AdapterFile::load(&path).is_err(), "{to}");
    }
}

#[test]
fn every_shipped_file_can_be_read() {
    let files = Database::shipped(|_| true);
    assert_eq!(files.len(), Database::files_in(concat!(env!("CARGO_MANIFEST_DIR"), "/tuning-db").as_ref()).len());
    assert!(files.iter().filter(|file| file.adapter.class == Class::Software).count() >= 3);
}

#[test]
fn a_run_resumes_and_skips_a_candidate_that_stopped_it_twice() {
    let (gpu, folder) = (gpu(Switches::default()), tempfile::tempdir().unwrap());
    let (database, job) = (Database(Some(folder.path().to_owned())), job("map", 8, GRAPH));
    let space = Choice::space(&job.task, &gpu.capabilities);
    let mut journal = Journal::open(&database, &gpu, &job.task, Objective::Time, trial_limit(space.len())).unwrap();
    let slow = Trial { samples: vec![1e6], paces: vec![1.0], ..Trial::new(space[0].clone(), Some("slow".to_owned())) };
    journal.trials = vec![slow, Trial::new(space[3].clone(), Some("out of memory".to_owned()))];
    journal.begun = vec![space[1].clone(), space[1].clone(), space[2].clone()];
    journal.save().unwrap();

    let tuner = Tuner {
        gpu: &gpu,
        database: &database,
        calibration: &Calibration::typical(),
        deadline: None,
        exhaustive: false,
        meter: None,
    };
    let entry = tuner.run(&[job], &mut |_| ()).unwrap().entries.remove(0);
    let trial = |index: usize| entry.trials.iter().find(|trial| trial.choice == space[index]).unwrap();
    assert_eq!(trial(0).samples[0], 1e6);
    assert!(trial(1).rejected.as_ref().unwrap().contains("stopped twice"));
    assert!(!trial(2).samples.is_empty() && !trial(3).samples.is_empty());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2, "only the adapter's file and the lock are left");
}

#[test]
fn with_no_budget_left_each_run_measures_one_more_task() {
    let (gpu, folder) = (gpu(Switches::default()), tempfile::tempdir().unwrap());
    let database = Database(Some(folder.path().to_owned()));
    let jobs = [job("map", 4, GRAPH), job("map", 3, GRAPH), job("map", 8, GRAPH), job("map", 16, GRAPH)];
    let tuner = Tuner {
        gpu: &gpu,
        database: &database,
        calibration: &Calibration::typical(),
        deadline: Some(Instant::now()),
        exhaustive: false,
        meter: None,
    };
    let counts = [(); 3]
        .map(|()| tuner.run(&jobs, &mut |_| ()).map(|tuned| (tuned.entries.len(), tuned.skipped.len())).unwrap());
    assert_eq!(counts, [(1, 2), (2, 1), (3, 0)]);

    // With time to spare, the searches that were cut short go on.
    let tuned = Tuner { deadline: None, ..tuner }.run(&jobs, &mut |_| ()).unwrap();
    assert!(tuned.unfinished == 0 && tuned.entries.iter().all(|entry| entry.trials.len() == entry.space));
}

#[test]
fn a_run_survives_a_lost_device_and_a_workload_that_is_too_large() {
    let (gpu, folder) = (gpu(Switches { portable: true, ..Switches::default() }), tempfile::tempdir().unwrap());
    let (database, calibration) = (&Database(Some(folder.path().to_owned())), &Calibration::typical());
    let jobs = [job("map", 4, GRAPH), job("map", 40_000, GRAPH), job("map", 8, GRAPH)];
    let tuner = Tuner { gpu: &gpu, database, calibration, deadline: None, exhaustive: false, meter: None };
    let mut lose_it = |event: Event| {
        if event.trial == 1 {
            gpu.inject(crate::gpu::Fault::Loss, 0);
        }
    };
    let tuned = tuner.run(&jobs, &mut lose_it).unwrap();
    let failed: Vec<_> = tuned.entries[0].trials.iter().map(|trial| trial.samples.is_empty()).collect();
    assert_eq!(failed, [false, true, false, false]);
    assert_eq!(tuned.entries.len(), 2);
    assert!(tuned.skipped[0].contains("binds 134217728 at most"), "{:?}", tuned.skipped);
}

#[test]
fn a_failed_allocation_is_not_held_against_a_candidate() {
    let (gpu, folder) = (gpu(Switches::default()), tempfile::tempdir().unwrap());
    let (database, calibration) = (&Database(Some(folder.path().to_owned())), &Calibration::typical());
    let tuner = Tuner { gpu: &gpu, database, calibration, deadline: None, exhaustive: false, meter: None };
    let mut starve = |event: Event| {
        if event.trial == 1 {
            gpu.inject(crate::gpu::Fault::OutOfMemory, 0);
        }
    };
    let entry = tuner.run(&[job("map", 8, GRAPH)], &mut starve).unwrap().entries.remove(0);
    assert!(!gpu.withdraw() && !entry.is_cut_short() && entry.trials.iter().all(|trial| !trial.samples.is_empty()));
}

#[test]
fn an_entry_from_a_search_that_was_cut_short_is_not_an_exact_one() {
    let wanted = task("spmm", 64, GRAPH);
    let partial = Entry { space: 200, ..entry(&wanted, &[(rows(2), 1.0)]) };
    assert_eq!(look_up(vec![file(card(), [partial])], Vec::new(), &wanted), (Origin::PartialEntry, rows(2)));
}
