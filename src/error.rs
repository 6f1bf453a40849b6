//! The one error type of the library.

use std::fmt::Display;
use std::path::Path;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, model, graph or argument is missing, malformed or inconsistent.
    Input,
    /// A file could not be written.
    Io,
    /// No adapter matches the request.
    NoAdapter,
    /// The work needs more memory, or a larger buffer, than there is.
    OutOfMemory,
    /// The adapter or its driver failed, or dropped work.
    Device,
    /// The device is gone, as after a reset of its driver. A session's next run opens it again, unless it is the
    /// application's own.
    DeviceLost,
    /// The adapter did not finish within [`Options::timeout`](crate::Options::timeout).
    Timeout,
    /// A result overflowed its precision, or disagrees with the reference.
    Numeric,
    /// The caller ended the call early, as Python does on Ctrl-C.
    Interrupted,
    /// A fault in wgnn itself.
    Internal,
}

/// An error that names its place and its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call might succeed on another device.
    pub(crate) fn is_of_device(&self) -> bool {
        matches!(self.kind, ErrorKind::OutOfMemory | ErrorKind::Device | ErrorKind::DeviceLost | ErrorKind::Timeout)
    }
}

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an input error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!(Input, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};

/// No distance to such a point can be compared, so every back end refuses it.
pub(crate) fn point_not_finite() -> Error {
    error!(Numeric, "the model searches for the neighbours of a point that is NaN or infinite on this graph")
}

/// Prefixes an error with the place where it arose.
pub(crate) trait Place: Sized {
    fn at(self, place: impl Display) -> Self;

    fn in_file(self, path: &Path) -> Self {
        self.at(path.display())
    }
}

impl<T> Place for Result<T> {
    fn at(self, place: impl Display) -> Self {
        self.map_err(|error| Error::new(error.kind, format!("{place}: {}", error.message)))
    }
}
