//! Joins WGSL files into a shader, and reads its bindings, overrides and uniforms back from naga.

use std::collections::BTreeMap;

use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, StorageAccess, TypeInner};

use crate::error::{Result, error};

/// A file in `shaders/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! source {
    ($name:literal) => {
        $crate::kernels::Source {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl")),
        }
    };
}

pub(crate) use source;

/// An FNV-1a hash over the code, without comments or spacing.
pub fn fingerprint(sources: &[Source]) -> u64 {
    let code = sources.iter().flat_map(|source| source.text.lines()).filter_map(|line| line.split("//").next());
    let bytes = code.flat_map(str::bytes).filter(|byte| !byte.is_ascii_whitespace());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Everything that a pipeline is compiled from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shader {
    pub name: &'static str,
    pub text: String,
    /// May hold names that the text does not declare.
    pub overrides: BTreeMap<String, u32>,
}

pub struct Binding {
    pub name: String,
    pub number: u32,
    pub writable: bool,
}

/// The interface of a shader's entry point. Binding 0 is its uniform, `params`.
pub struct Reflection {
    pub storage: Vec<Binding>,
    /// The members of `params`, each one word.
    pub params: Vec<String>,
    overrides: Vec<String>,
}

impl Shader {
    pub fn validate(&self) -> Result<(naga::Module, naga::valid::ModuleInfo)> {
        let invalid = |message: String| error!(Internal, "the shader {} is invalid: {message}", self.name);
        let module =
            naga::front::wgsl::parse_str(&self.text).map_err(|cause| invalid(cause.emit_to_string(&self.text)))?;
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
        Ok((module, info.map_err(|cause| invalid(cause.emit_to_string(&self.text)))?))
    }

    pub fn reflect(&self) -> Result<Reflection> {
        let (module, info) = self.validate()?;
        let overrides = module.overrides.iter().filter_map(|(_, constant)| constant.name.clone()).collect();
        let mut reflection = Reflection { storage: Vec::new(), params: Vec::new(), overrides };
        for (_, global) in
            module.global_variables.iter().filter(|(handle, _)| !info.get_entry_point(0)[*handle].is_empty())
        {
            match (global.space, &global.binding, &module.types[global.ty].inner) {
                (AddressSpace::Storage { access }, Some(binding), _) => reflection.storage.push(Binding {
                    name: global.name.clone().unwrap_or_default(),
                    number: binding.binding,
                    writable: access.contains(StorageAccess::STORE),
                }),
                (AddressSpace::Uniform, _, TypeInner::Struct { members, .. }) => {
                    reflection.params = members.iter().filter_map(|member| member.name.clone()).collect();
                }
                _ => {}
            }
        }
        Ok(reflection)
    }
}

impl Reflection {
    /// The overrides that the shader declares. naga refuses any other.
    pub fn constants<'a>(&self, shader: &'a Shader) -> Vec<(&'a str, f64)> {
        let declared = shader.overrides.iter().filter(|(name, _)| self.overrides.contains(name));
        declared.map(|(name, &value)| (name.as_str(), f64::from(value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_follows_the_code_and_not_its_comments() {
        let of = |text| fingerprint(&[Source { name: "", text }]);
        assert_eq!(of("let a = 1; // one\n"), of("// First.\r\n  let a=1;"));
        assert_ne!(of("let a = 1;"), of("let a = 2;"));
    }
}
