//! The `name = expression` pairs of an attribute.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use syn::parse::Parser;
use syn::{Error, Expr, Result};

pub(crate) struct Arguments {
    attribute: &'static str,
    values: BTreeMap<&'static str, Expr>,
}

impl Arguments {
    pub(crate) fn parse(
        attribute: &'static str,
        known: &[&'static str],
        tokens: TokenStream,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        let parser = syn::meta::parser(|argument| {
            let Some(&name) = known.iter().find(|name| argument.path.is_ident(name)) else {
                return Err(argument
                    .error(format!("#[{attribute}] takes only these arguments: {}", known.join(", "))));
            };
            let value = if name == "all" { syn::parse_quote!(()) } else { argument.value()?.parse()? };
            match values.insert(name, value) {
                Some(_) => Err(argument.error(format!("`{name}` is given twice"))),
                None => Ok(()),
            }
        });
        parser.parse2(tokens)?;
        Ok(Self { attribute, values })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Expr> {
        self.values.get(name)
    }

    pub(crate) fn required(&self, name: &str, example: &str) -> Result<&Expr> {
        self.get(name).ok_or_else(|| self.error(&format!("needs `{name}`, such as `{name} = {example}`")))
    }

    pub(crate) fn error(&self, problem: &str) -> Error {
        Error::new(Span::call_site(), format!("#[{}] {problem}", self.attribute))
    }
}
