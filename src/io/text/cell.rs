//! What a cell holds: a number, in the spelling of the rest of its file, or a node's id.

use super::{Place, Separator};
use crate::error::{Result, ensure, error, setting};
use crate::io::ReadOptions;

const MAX_NAME_BYTES: usize = 1024;

/// Short and printable, even if the file is not text.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

/// With either decimal mark. Words such as `nan` and `infinity` may be names, and do not count.
fn number_of(cell: &str) -> Option<f64> {
    let digits = cell.trim_start_matches(['-', '+', '−', '.', ',']);
    let respelled = || cell.replacen(',', ".", 1).replacen('−', "-", 1).parse().ok();
    digits.starts_with(|letter: char| letter.is_ascii_digit()).then(|| cell.parse().ok().or_else(respelled))?
}

fn truth_of(cell: &str) -> Option<f64> {
    ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)).map(|at| at as f64)
}

/// A number, or `true` or `false` as 1 or 0.
pub fn value_of(cell: &str) -> Option<f64> {
    number_of(cell).or_else(|| truth_of(cell))
}

pub fn is_number(cell: &str) -> bool {
    value_of(cell).is_some()
}

/// What a spreadsheet writes for a formula that failed, such as `#N/A` or `#DIV/0!`, in any language.
pub fn is_spreadsheet_error(cell: &str) -> bool {
    let Some(name) = cell.strip_prefix('#') else { return false };
    let is_shouted = !name.contains(|letter: char| letter.is_lowercase() || letter.is_whitespace());
    is_shouted && name.ends_with(['!', '?']) || ["N/A", "NA", "NV", "N/D", "N/B", "N/A N/A", "Н/Д"].contains(&name)
}

/// Whether the cell is empty, or holds what pandas, R, SQL or a spreadsheet writes for no value.
pub fn is_missing(cell: &str) -> bool {
    let marks = ["", "na", "n/a", "<na>", "nan", "-nan", "null", "none", "missing", "\\n", "?"];
    marks.iter().any(|mark| cell.eq_ignore_ascii_case(mark)) || is_spreadsheet_error(cell)
}

/// Reads the numbers of one file, which must agree on their decimal mark.
pub struct Numbers {
    empty: Option<f32>,
    /// The first cell with each mark, and its place.
    comma: Option<(Place, String)>,
    point: Option<(Place, String)>,
    /// Whether a comma cannot be there to group thousands.
    is_comma_decimal: bool,
}

impl Numbers {
    pub fn new(separator: Separator, options: &ReadOptions) -> Self {
        let is_comma_decimal = options.decimal_comma || separator == Separator::Semicolon;
        Self { empty: options.empty, comma: None, point: None, is_comma_decimal }
    }

    /// Returns a value that is finite in `f32`, not yet rounded.
    pub fn read(&mut self, line: Place, cell: &str) -> Result<f64> {
        let Some(value) = value_of(cell).filter(|&value| (value as f32).is_finite()) else {
            let found = format!("expected a finite number, found {}", quoted(cell));
            ensure!(is_missing(cell), "{found}");
            let cause = if cell.is_empty() { "the cell is empty" } else { &found };
            return self
                .empty
                .map(f64::from)
                .ok_or_else(|| error!(Input, "{cause}; {} reads such cells as 0", setting("empty").set_to(0)));
        };
        if let Some((whole, fraction)) = cell.trim_start_matches('-').split_once(',') {
            self.comma.get_or_insert_with(|| (line, quoted(cell)));
            self.is_comma_decimal |= fraction.len() != 3 || !(1..=3).contains(&whole.len()) || whole.starts_with('0');
        } else if self.point.is_none() && cell.contains('.') {
            self.point = Some((line, quoted(cell)));
        }
        Ok(value)
    }

    pub fn finish(self) -> Result<()> {
        match (self.comma, self.point) {
            (Some((line, comma)), Some((other, point))) => Err(error!(
                Input,
                "{line} has {comma} and {other} has {point}; save it with one decimal mark, and no grouping of thousands"
            )),
            (Some((line, comma)), None) if !self.is_comma_decimal => Err(error!(
                Input,
                "{line}: the comma in {comma} may be decimal, or group thousands; {} says the first",
                setting("decimal_comma").set_to(true)
            )),
            _ => Ok(()),
        }
    }
}

/// How a file names a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Number(u64),
    Name(String),
}

impl Id {
    /// `1.0` is the number 1. `007` is a name, so that it comes back as it was.
    pub fn of(cell: &str) -> Result<Self> {
        ensure!(!cell.is_empty(), "expected a node's id, found an empty cell");
        ensure!(!is_spreadsheet_error(cell), "expected a node's id, found the spreadsheet's error {}", quoted(cell));
        let (whole, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, ""));
        let is_plain = whole == "0" || whole.starts_with(|first| ('1'..='9').contains(&first));
        if let (Ok(number), true) = (whole.parse(), is_plain && fraction.bytes().all(|digit| digit == b'0')) {
            return Ok(Self::Number(number));
        }
        if let (Some((digits, _)), Some(value)) = (fraction.split_once(['e', 'E']), number_of(cell)) {
            // As `numpy.savetxt` writes every number, and as a spreadsheet writes long ones, without their last digits.
            let is_exact = value < 10f64.powi(digits.len().min(14) as i32 + 1);
            ensure!(is_exact, "the id {} has lost digits to its exponent; save ids as text", quoted(cell));
            if value >= 0.0 && value.fract() == 0.0 {
                return Ok(Self::Number(value as u64));
            }
        }
        // R writes 100000 as `1e+05`. A spreadsheet shortens numbers in this way from twelve digits on, and rounds them.
        if let Some(value) = number_of(cell).filter(|_| matches!(cell.as_bytes(), [_, b'e' | b'E', b'+', ..])) {
            ensure!(value < 1e11, "the id {} has lost digits to its exponent; save ids as text", quoted(cell));
            return Ok(Self::Number(value as u64));
        }
        // Names that differ only in such bytes would become one node.
        ensure!(!cell.contains(['\u{fffd}', '\0']), "{} is not UTF-8; save the file as UTF-8", quoted(cell));
        ensure!(cell.len() <= MAX_NAME_BYTES, "expected an id of at most {MAX_NAME_BYTES} bytes, found {}", cell.len());
        Ok(Self::Name(cell.to_owned()))
    }

    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
