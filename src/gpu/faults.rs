//! Failures that tests bring about. Without the feature `fault-injection`, none ever strikes.

use super::Gpu;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    OutOfMemory,
    /// The device is really destroyed.
    Loss,
    /// A submission is reported as finished, and none of it has run.
    DroppedWork,
}

#[cfg(feature = "fault-injection")]
pub struct Injection {
    fault: Fault,
    chances_left: u32,
}

#[cfg(feature = "fault-injection")]
impl Gpu {
    /// Lets `chances_left` chances for the fault pass, and then takes the next.
    pub fn inject(&self, fault: Fault, chances_left: u32) {
        *super::locked(&self.injection) = Some(Injection { fault, chances_left });
    }

    /// Takes an injected fault back, and says whether it had yet to strike.
    pub fn withdraw(&self) -> bool {
        super::locked(&self.injection).take().is_some()
    }

    pub(super) fn strikes(&self, fault: Fault) -> bool {
        let mut injection = super::locked(&self.injection);
        match injection.as_mut().filter(|injection| injection.fault == fault) {
            Some(Injection { chances_left: 0, .. }) => injection.take().is_some(),
            Some(Injection { chances_left, .. }) => {
                *chances_left -= 1;
                false
            }
            None => false,
        }
    }
}

#[cfg(not(feature = "fault-injection"))]
impl Gpu {
    pub(super) fn strikes(&self, _: Fault) -> bool {
        false
    }
}
