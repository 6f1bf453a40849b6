//! NumPy's `.npy`: real arrays of any width, byte order and memory order.

use std::io::{self, Write};
use std::path::Path;

use half::f16;
use ndarray::{ArrayView2, ShapeBuilder};
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use super::write_atomically;
use crate::error::{Place, Result, ensure, error};
use crate::graph::MAX_COLUMNS;
use crate::matrix::Matrix;
use crate::process::mapping::MappedFile;
use crate::rounding;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit. A plain array needs about 120 bytes.
const MAX_HEADER: usize = 10_000;

/// An array of at most two dimensions whose bytes are all present.
#[derive(Clone)]
pub struct Array<'a> {
    pub shape: Vec<usize>,
    data: &'a [u8],
    kind: TypeChar,
    size: usize,
    big_endian: bool,
    by_column: bool,
}

impl<'a> Array<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (header, data) = split(bytes)?;
        let unsupported = || error!(Input, "expected real numbers, found the type {}", header.dtype().descr());
        let DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
        let (kind, size) = (element.type_char(), element.size_field() as usize);
        match (kind, size) {
            (TypeChar::Bool, 1) | (TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8) | (TypeChar::Float, 2 | 4 | 8) => {}
            _ => return Err(unsupported()),
        }
        let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
        ensure!(shape.len() <= 2, "expected one or two dimensions, found the shape {shape:?}");
        let promised = u128::from(header.len()) * size as u128;
        ensure!(
            promised == data.len() as u128,
            "the shape {shape:?} needs {promised} bytes of data, found {}; the file is truncated or damaged",
            data.len()
        );
        let (big_endian, by_column) = (element.endianness() == Endianness::Big, header.order() == Order::Fortran);
        Ok(Self { shape, data, kind, size, big_endian, by_column })
    }

    /// Values in memory, row by row.
    pub fn of_floats(shape: &[usize], values: &'a [f32]) -> Result<Self> {
        Self::in_memory(shape, bytemuck::cast_slice(values), TypeChar::Float, 4)
    }

    pub fn of_doubles(shape: &[usize], values: &'a [f64]) -> Result<Self> {
        Self::in_memory(shape, bytemuck::cast_slice(values), TypeChar::Float, 8)
    }

    pub fn of_integers(shape: &[usize], values: &'a [i64]) -> Result<Self> {
        Self::in_memory(shape, bytemuck::cast_slice(values), TypeChar::Int, 8)
    }

    fn in_memory(shape: &[usize], data: &'a [u8], kind: TypeChar, size: usize) -> Result<Self> {
        Self::little_endian(shape, data, kind, size)
            .map(|array| Self { big_endian: cfg!(target_endian = "big"), ..array })
    }

    pub(super) fn little_endian(shape: &[usize], data: &'a [u8], kind: TypeChar, size: usize) -> Result<Self> {
        ensure!(shape.len() <= 2, "expected one or two dimensions, found the shape {shape:?}");
        ensure!(shape.iter().product::<usize>() * size == data.len(), "the values do not have the shape {shape:?}");
        Ok(Self { shape: shape.to_vec(), data, kind, size, big_endian: false, by_column: false })
    }

    /// Of a matrix.
    pub(super) fn transposed(&self) -> Self {
        Self { shape: self.shape.iter().rev().copied().collect(), by_column: !self.by_column, ..*self }
    }

    /// A vector counts as a column.
    pub fn dimensions(&self) -> (usize, usize) {
        (self.shape.first().copied().unwrap_or(1), self.shape.get(1).copied().unwrap_or(1))
    }

    /// Exact for every integer that can number a node.
    fn get(&self, row: usize, column: usize) -> f64 {
        let (rows, width) = self.dimensions();
        let index = if self.by_column { column * rows + row } else { row * width + column };
        let bytes = self.data[index * self.size..][..self.size].iter();
        let shift_in = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = if self.big_endian { bytes.fold(0, shift_in) } else { bytes.rfold(0, shift_in) };
        let unused = 64 - 8 * self.size as u32;
        match (self.kind, self.size) {
            (TypeChar::Float, 2) => f16::from_bits(bits as u16).into(),
            (TypeChar::Float, 4) => f32::from_bits(bits as u32).into(),
            (TypeChar::Float, _) => f64::from_bits(bits),
            (TypeChar::Int, _) => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        }
    }

    /// Returns the values where they lie, if they are aligned and of the type `T`, which is `kind`.
    fn view<T: bytemuck::Pod>(&self, kind: TypeChar) -> Option<ArrayView2<'a, T>> {
        let is_native = (self.kind, self.size, self.big_endian) == (kind, size_of::<T>(), cfg!(target_endian = "big"));
        let values = bytemuck::try_cast_slice(self.data).ok().filter(|_| is_native)?;
        ArrayView2::from_shape(self.dimensions().set_f(self.by_column), values).ok()
    }

    pub(super) fn as_floats(&self) -> Option<ArrayView2<'a, f32>> {
        self.view(TypeChar::Float).filter(|view| (1..=MAX_COLUMNS).contains(&view.ncols()))
    }

    pub(super) fn as_integers(&self) -> Option<ArrayView2<'a, i64>> {
        self.view(TypeChar::Int)
    }

    pub fn is_boolean(&self) -> bool {
        self.kind == TypeChar::Bool
    }

    pub fn to_matrix(&self) -> Result<Matrix> {
        let (rows, width) = self.dimensions();
        let is_exact = |value: &i64| value.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS;
        if let Some(values) =
            self.as_integers().filter(|all| (1..=MAX_COLUMNS).contains(&width) && all.iter().all(is_exact))
        {
            return Matrix::from_view(values.mapv(|value| value as f32).view());
        }
        if matches!(self.kind, TypeChar::Int | TypeChar::Uint) && self.size > 2 && width > 0 {
            // PyTorch computes exactly with integers, so a difference of two timestamps would silently be another.
            for (row, column) in (0..rows).flat_map(|row| (0..width).map(move |column| (row, column))) {
                let value = self.get(row, column);
                ensure!(
                    value.abs() <= f64::from(1 << f32::MANTISSA_DIGITS),
                    "row {row}, column {column}: {value} is beyond the whole numbers that f32 holds exactly, \
                     which end at 2^24; subtract an offset, or store f32 if rounding does no harm"
                );
            }
        }
        let matrix = self.to_rounded_matrix()?;
        if (self.kind, self.size) == (TypeChar::Float, 8) && rows > 1 {
            for column in 0..width {
                rounding::check_column(rows, |row| self.get(row, column)).at(format_args!("column {column}"))?;
            }
        }
        Ok(matrix)
    }

    pub(super) fn to_rounded_matrix(&self) -> Result<Matrix> {
        let (rows, width) = self.dimensions();
        ensure!(
            (1..=MAX_COLUMNS).contains(&width),
            "expected at least one column and at most 2^24, found the shape {:?}",
            self.shape
        );
        if (self.kind, self.size, self.big_endian, self.by_column) == (TypeChar::Float, 4, false, false) {
            let values = self.data.as_chunks::<4>().0;
            return Matrix::from_fn(rows, width, |row, column| f32::from_le_bytes(values[row * width + column]));
        }
        Matrix::from_fn(rows, width, |row, column| self.get(row, column) as f32)
    }

    /// Every element, row by row.
    pub fn to_integers(&self) -> Result<Vec<i64>> {
        if (self.kind, self.size, self.big_endian, self.by_column) == (TypeChar::Int, 8, false, false) {
            return Ok(self.data.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect());
        }
        let width = self.dimensions().1;
        let integer = |index: usize| {
            let value = self.get(index / width, index % width);
            ensure!(value.fract() == 0.0, "element {index}: expected a whole number, found {value}");
            Ok(value as i64)
        };
        (0..self.data.len() / self.size).map(integer).collect()
    }
}

/// The matrix in a file whose bytes are its values as they are. Whatever is wrong with another, reading it will say.
pub fn mapped(path: &Path) -> Option<Matrix> {
    let map = MappedFile::open(path)?;
    let array = Array::parse(&map).ok()?;
    let (form, (rows, width)) = ((array.kind, array.size, array.big_endian, array.by_column), array.dimensions());
    (form == (TypeChar::Float, 4, cfg!(target_endian = "big"), false) && (1..=MAX_COLUMNS).contains(&width))
        .then_some(())?;
    Matrix::in_file(map, rows, width)
}

fn split(bytes: &[u8]) -> Result<(NpyHeader, &[u8])> {
    check_header(bytes)?;
    let mut data = bytes;
    let header = NpyHeader::from_reader(&mut data).map_err(|cause| error!(Input, "damaged .npy header: {cause}"))?;
    ensure!(
        !header.uses_pickled_array(),
        "it holds pickled objects, which are never loaded; save a numeric array, as with `array.astype(\"float32\")`"
    );
    Ok((header, data))
}

/// Refuses what the header's parser would allocate for, recurse on or overflow on.
fn check_header(bytes: &[u8]) -> Result<()> {
    let (length, text) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, a, b, text @ ..]) => (usize::from(u16::from_le_bytes([*a, *b])), text),
        Some([2 | 3, _, a, b, c, d, text @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, text),
        _ => return Err(error!(Input, "expected a .npy array, found no such header")),
    };
    ensure!(length <= MAX_HEADER, "the header claims {length} bytes; the limit is {MAX_HEADER}");
    let text = text.get(..length).ok_or_else(|| error!(Input, "the file is truncated inside its header"))?;
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= 2, "expected real numbers, found an array of records");
    let shape = text.iter().position(|&byte| byte == b'(').map_or(&text[..0], |start| &text[start..]);
    let shape = String::from_utf8_lossy(shape.split(|&byte| byte == b')').next().unwrap_or(shape));
    let lengths = shape.trim_start_matches('(').split(',').map(str::trim).filter(|length| !length.is_empty());
    let elements =
        lengths.map(str::parse::<u64>).try_fold(1u64, |product, length| product.checked_mul(length.ok()?.max(1)));
    ensure!(elements.is_some_and(|count| count < 1 << 48), "the header's shape {shape}) is not a possible one");
    Ok(())
}

/// NumPy's strings, of bytes or of Unicode.
pub fn texts(bytes: &[u8]) -> Result<Vec<String>> {
    let (header, data) = split(bytes)?;
    let element = if let DType::Plain(element) = header.dtype() { Some(element) } else { None };
    let letter_bytes = match element.as_ref().map(|element| (element.type_char(), element.endianness())) {
        Some((TypeChar::ByteStr, _)) => 1,
        Some((TypeChar::UnicodeStr, Endianness::Little)) => 4,
        _ => return Err(error!(Input, "expected text, found the type {}", header.dtype().descr())),
    };
    let size = element.map_or(0, |element| element.size_field()).saturating_mul(letter_bytes as u64);
    ensure!(
        size > 0 && u128::from(header.len()) * u128::from(size) == data.len() as u128,
        "the text is truncated or damaged"
    );
    let letter = |bytes: &[u8]| char::from_u32(bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
    let text =
        |bytes: &[u8]| bytes.chunks(letter_bytes).map(letter).take_while(|&letter| letter != Some('\0')).collect();
    data.chunks(size as usize).map(text).collect::<Option<_>>().ok_or_else(|| error!(Input, "the text is not Unicode"))
}

pub fn encode_texts(out: impl Write, texts: &[String]) -> io::Result<()> {
    let longest = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
    let element = DType::Plain(format!("<U{longest}").parse().map_err(io::Error::other)?);
    let mut writer = WriteOptions::<str>::new().dtype(element).shape(&[texts.len() as u64]).writer(out).begin_nd()?;
    texts.iter().try_for_each(|text| writer.push(text))?;
    writer.finish()
}

pub fn encode<T: AutoSerialize>(
    out: impl Write,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<_> = shape.iter().map(|&length| length as u64).collect();
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(values)?;
    writer.finish()
}

pub fn write_matrix(path: &Path, matrix: ArrayView2<f32>) -> Result<()> {
    write_atomically(path, |out| encode(out, matrix.shape(), matrix.iter().copied()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn byte_order_and_memory_order_are_followed() {
        let bytes = file(">i2", "True", "(2, 2)", &[0, 1, 255, 254, 1, 0, 0, 4]);
        assert_eq!(Array::parse(&bytes).unwrap().to_integers().unwrap(), [1, 256, -2, 4]);
        let bytes = file("<f2", "False", "(1,)", &f16::from_f32(-1.5).to_le_bytes());
        assert_eq!(Array::parse(&bytes).unwrap().to_matrix().unwrap().row(0), [-1.5]);
    }

    #[test]
    fn impossible_headers_are_refused() {
        for (bytes, cause) in [
            (file("<f4", "False", "(1000000000, 1000)", &[0; 8]), "truncated"),
            (file("<f4", "False", "(18446744073709551615, 3)", &[]), "not a possible one"),
            (file("|O", "False", "(1,)", &[0; 8]), "pickled"),
            (file("<c8", "False", "(1,)", &[0; 8]), "expected real numbers"),
            ([MAGIC, &[2, 0, 255, 255, 255, 255]].concat(), "the limit is"),
        ] {
            let message = Array::parse(&bytes).err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
