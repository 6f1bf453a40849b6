//! The one error type of the library, and how its messages name settings.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, model, graph or argument is missing, malformed or inconsistent.
    Input,
    /// A file could not be written.
    Io,
    /// No adapter matches the request, as when one whose [id](crate::AdapterInfo::id) was saved has gone.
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
    /// The caller ended the call early, through a [`Cancellation`](crate::Cancellation) or with Ctrl-C in Python.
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
    /// Creates an error, for code around the library that reports its own failures in the same way.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Makes every later error and warning of this process write settings as `spell` does. It takes a setting's key
    /// and the advised value, if any. Only the first call counts. It is for the command, and may change in any release.
    #[doc(hidden)]
    pub fn spell_settings_with(spell: fn(&str, Option<&Value>) -> String) {
        SPELLING.get_or_init(|| spell);
    }

    /// Returns the error with its place, if that is a field's `stored` name, as the user's own `name` for it.
    pub(crate) fn renamed(self, stored: &str, name: &str) -> Self {
        match self.message.strip_prefix(stored).filter(|rest| rest.starts_with(':')) {
            Some(rest) => Self::new(self.kind, format!("{name}{rest}")),
            None => self,
        }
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

type Spelling = fn(&str, Option<&Value>) -> String;

static SPELLING: OnceLock<Spelling> = OnceLock::new();

/// A setting that an error or a warning names, perhaps with the value that it advises.
///
/// It is displayed in backticks, as `columns` or `header=true`, unless [`Error::spell_settings_with`] has installed
/// another spelling. Finished messages are never searched for settings, so a user's own text cannot be taken for one.
pub(crate) struct Setting {
    key: &'static str,
    value: Option<Value>,
}

/// `key` is the name of the Rust method and of the Python keyword. Where two kinds of settings share a name, it has a
/// prefix that is not displayed, as in `training.output`.
pub(crate) fn setting(key: &'static str) -> Setting {
    Setting { key, value: None }
}

impl Setting {
    pub(crate) fn set_to(self, value: impl Into<Value>) -> Self {
        Self { value: Some(value.into()), ..self }
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.key.split_once('.').map_or(self.key, |(_, name)| name);
        match (SPELLING.get(), &self.value) {
            (Some(spell), value) => write!(f, "`{}`", spell(self.key, value.as_ref())),
            (None, Some(value)) => write!(f, "`{name}={value}`"),
            (None, None) => write!(f, "`{name}`"),
        }
    }
}

/// `what` is left out of a build with the feature `inference-only`.
pub(crate) fn left_out(what: &str) -> Error {
    error!(Input, "this is an inference-only build of wgnn, which has no {what}")
}

/// No distance to a point that is not finite can be compared, so every back end refuses it.
pub(crate) fn point_not_finite() -> Error {
    error!(Numeric, "the model searches for the neighbours of a point that is NaN or infinite on this graph")
}

pub(crate) fn overflow(value: f32, row: usize, column: usize) -> Error {
    error!(Numeric, "the output is {value} at row {row}, column {column}: the model overflows f32 on this graph")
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
