//! The elements of an XML document, with their lines.

use quick_xml::XmlVersion;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event as Raw};

use crate::error::{Result, ensure, error};
use crate::io::text::quoted;

pub struct Element<'a>(BytesStart<'a>);

pub enum Event<'a> {
    Open(Element<'a>),
    Close,
}

fn malformed(cause: impl std::fmt::Display) -> crate::Error {
    error!(Input, "not valid XML: {cause}")
}

impl Element<'_> {
    /// Without its namespace.
    pub fn name(&self) -> &str {
        self.0.local_name().into_inner()
    }

    pub fn get(&self, attribute: &str) -> Result<Option<String>> {
        let Some(found) = self.0.try_get_attribute(attribute).map_err(malformed)? else { return Ok(None) };
        Ok(Some(found.normalized_value(XmlVersion::Implicit1_0).map_err(malformed)?.into_owned()))
    }

    pub fn require(&self, attribute: &str) -> Result<String> {
        self.get(attribute)?
            .ok_or_else(|| error!(Input, "expected `{attribute}` in the element {}", quoted(self.name())))
    }
}

pub struct Reader<'a> {
    text: &'a str,
    reader: quick_xml::Reader<&'a [u8]>,
    depth: usize,
    /// Lines are counted up to this byte.
    counted: usize,
    line: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut reader = quick_xml::Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        Self { text, reader, depth: 0, counted: 0, line: 1 }
    }

    /// The line that has been reached.
    pub fn line(&mut self) -> usize {
        let reached = (self.reader.buffer_position() as usize).clamp(self.counted, self.text.len());
        self.line += memchr::memchr_iter(b'\n', &self.text.as_bytes()[self.counted..reached]).count();
        self.counted = reached;
        self.line
    }

    fn raw(&mut self) -> Result<Raw<'a>> {
        let event = self.reader.read_event().map_err(malformed)?;
        match event {
            Raw::Start(_) => self.depth += 1,
            Raw::End(_) => self.depth = self.depth.saturating_sub(1),
            Raw::Eof => {
                ensure!(self.depth == 0, "the file ends inside an element, so it is truncated");
            }
            _ => {}
        }
        Ok(event)
    }

    /// The next tag. Text between tags is passed over.
    pub fn next(&mut self) -> Result<Option<Event<'a>>> {
        loop {
            match self.raw()? {
                Raw::Start(element) => return Ok(Some(Event::Open(Element(element)))),
                Raw::End(_) => return Ok(Some(Event::Close)),
                Raw::Eof => return Ok(None),
                _ => {}
            }
        }
    }

    /// The next child of the element that is open, or `None` once that element closes.
    pub fn child(&mut self) -> Result<Option<Element<'a>>> {
        Ok(if let Some(Event::Open(element)) = self.next()? { Some(element) } else { None })
    }

    /// Reads to the end of the element that was just opened. Returns its own text, without that of its children.
    pub fn text(&mut self) -> Result<String> {
        let (depth, mut text) = (self.depth, String::new());
        while self.depth >= depth.max(1) {
            match self.raw()? {
                _ if self.depth != depth => {}
                Raw::Text(part) => text.push_str(&part.xml10_content()),
                Raw::CData(part) => text.push_str(&part.xml10_content()),
                Raw::GeneralRef(entity) => match entity.resolve_char_ref().map_err(malformed)? {
                    Some(letter) => text.push(letter),
                    None => text.push_str(
                        resolve_xml_entity(&entity.xml10_content()).ok_or_else(|| malformed("an unknown entity"))?,
                    ),
                },
                _ => {}
            }
        }
        Ok(text)
    }

    /// Passes over the rest of the element that was just opened.
    pub fn skip(&mut self) -> Result<()> {
        let depth = self.depth.max(1);
        while self.depth >= depth {
            self.raw()?;
        }
        Ok(())
    }
}
