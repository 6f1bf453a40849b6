//! Looks up each task's configuration. It never measures anything.

use std::sync::OnceLock;

use super::{AdapterFile, Calibration, CostModel, Database, Entry, Key, Sample, key};
use crate::error::Result;
use crate::gpu::Identity;
use crate::kernels::{Capabilities, Choice, Task, built_in_choice};
use crate::plan::{Advice, Chooser, Origin};

/// The largest [`key::distance`] at which an entry is still a better guide than a default.
const NEAR: f64 = 8.0;
/// The slowdown that is assumed for a configuration that an entry never tried.
const UNTRIED_SLOWDOWN: f64 = 1.5;

pub struct Advisor {
    adapter: Identity,
    driver: String,
    device: Capabilities,
    /// This adapter's files: the user's, and then the shipped one.
    pub own: Vec<AdapterFile>,
    /// The files of all other adapters, which are read only if they are needed.
    others: OnceLock<Vec<AdapterFile>>,
    database: Database,
    model: OnceLock<CostModel>,
}

impl Advisor {
    pub fn load(adapter: &Identity, driver: &str, device: &Capabilities, database: &Database) -> Self {
        let is_own = |key: &str| key == adapter.key();
        let own = database.stored(is_own).into_iter().chain(Database::shipped(is_own));
        let own = own.filter(|file| is_own(&file.adapter.key())).collect();
        Self {
            others: OnceLock::new(),
            database: database.clone(),
            ..Self::new(adapter, driver, device, own, Vec::new())
        }
    }

    /// Creates an advisor that uses only the given files.
    pub fn new(
        adapter: &Identity,
        driver: &str,
        device: &Capabilities,
        own: Vec<AdapterFile>,
        others: Vec<AdapterFile>,
    ) -> Self {
        let (adapter, driver, device) = (adapter.clone(), driver.to_owned(), device.clone());
        Self { adapter, driver, device, own, others: others.into(), database: Database(None), model: OnceLock::new() }
    }

    pub fn calibration(&self) -> Option<&Calibration> {
        self.own.iter().find_map(|file| file.calibration.as_ref())
    }

    /// Uses a calibration that was just measured, and that the database may not have been able to store.
    pub fn use_calibration(&mut self, calibration: Calibration) {
        self.own.insert(0, AdapterFile::new(self.adapter.clone()));
        self.own[0].calibration = Some(calibration);
    }

    pub fn model(&self) -> &CostModel {
        let samples = self.own.iter().flat_map(Sample::all_in);
        self.model.get_or_init(|| CostModel::new(self.calibration().cloned(), self.device.clone(), samples))
    }

    /// Returns this adapter's entries, the user's first so that they win ties.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.own.iter().flat_map(|file| &file.entries)
    }

    /// A stale entry serves as a hint while its winner is legal and no current entry fits.
    pub fn exact_entry(&self, task: &Task) -> Option<&Entry> {
        let key = Key::of(task);
        let fitting = self.entries().filter(|entry| entry.bucket() == key && entry.winner.is_legal(task, &self.device));
        fitting.min_by_key(|entry| entry.is_stale())
    }

    fn advice_from(&self, entry: &Entry, choice: &Choice, origin: Origin) -> Advice {
        let origin = if entry.is_current(choice) { origin } else { Origin::StaleEntry };
        Advice { choice: choice.clone(), origin, other_driver: entry.conditions.driver != self.driver }
    }

    /// Whether `choice` is legal and fits the task's shape. A team wider than the row, for example, does not fit.
    fn suits(&self, choice: &Choice, task: &Task) -> bool {
        choice.is_legal(task, &self.device) && choice.fits_shape(task)
    }

    fn nearest(&self, task: &Task) -> Option<Advice> {
        let doubt = |entry: &Entry| {
            f64::from(u8::from(entry.conditions.driver != self.driver) + 2 * u8::from(entry.is_stale()))
        };
        let mut near: Vec<_> = self
            .entries()
            .map(|entry| (key::distance(&entry.task, task), entry))
            .filter(|near| near.0 <= NEAR)
            .collect();
        near.sort_by(|a, b| (a.0 + doubt(a.1)).total_cmp(&(b.0 + doubt(b.1))));
        near.into_iter().find_map(|(_, entry)| {
            let is_good = |choice: &&Choice| entry.slowdown(choice).is_some_and(|slowdown| slowdown < 1.25);
            let choice = entry.ranked().filter(is_good).find(|choice| self.suits(choice, task))?;
            Some(self.advice_from(entry, choice, Origin::NearestEntry))
        })
    }

    /// The winner with the least total slowdown over a group's entries of this operation and width.
    fn group_default(&self, task: &Task, origin: Origin, is_member: impl Fn(&Identity) -> bool) -> Option<Advice> {
        let others = self.others.get_or_init(|| {
            let is_other = |key: &str| key != self.adapter.key();
            [self.database.stored(is_other), Database::shipped(is_other)].concat()
        });
        let files = self
            .own
            .iter()
            .chain(others)
            .filter(|file| file.adapter.class == self.adapter.class && is_member(&file.adapter));
        let is_alike =
            |entry: &&Entry| entry.task.op.name() == task.op.name() && entry.bucket().width == Key::of(task).width;
        let entries: Vec<_> = files.flat_map(|file| &file.entries).filter(is_alike).collect();
        let total = |choice: &Choice| {
            entries.iter().map(|entry| entry.slowdown(choice).unwrap_or(UNTRIED_SLOWDOWN)).sum::<f64>()
        };
        let winners = entries.iter().map(|entry| &entry.winner).filter(|choice| self.suits(choice, task));
        winners.min_by(|a, b| total(a).total_cmp(&total(b))).map(|choice| Advice::new(choice.clone(), origin))
    }

    fn by_model(&self, task: &Task) -> Option<Advice> {
        self.entries().find(|entry| entry.task.op.name() == task.op.name())?;
        let fitted = Choice::space(task, &self.device).into_iter().filter(|choice| self.model().is_fitted(choice));
        let best =
            fitted.map(|choice| (self.model().predict(task, &choice).ms, choice)).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, choice)| Advice::new(choice, Origin::Model))
    }
}

impl Chooser for Advisor {
    fn choose(&self, _: &str, task: &Task) -> Result<Advice> {
        let origin = |entry: &Entry| if entry.is_cut_short() { Origin::PartialEntry } else { Origin::ExactEntry };
        let found = (self.exact_entry(task).map(|entry| self.advice_from(entry, &entry.winner, origin(entry))))
            .or_else(|| self.nearest(task))
            .or_else(|| self.group_default(task, Origin::VendorDefault, |other| other.vendor == self.adapter.vendor))
            .or_else(|| self.group_default(task, Origin::ClassDefault, |_| true))
            .or_else(|| self.by_model(task));
        Ok(match found {
            Some(advice) => Advice { choice: advice.choice.simplest_for(task), ..advice },
            None => Advice::new(built_in_choice(task, &self.device)?, Origin::BuiltIn),
        })
    }
}
