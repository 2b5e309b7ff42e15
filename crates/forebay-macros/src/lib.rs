//! The caching attributes of Forebay. Use them through the `forebay` crate, which documents them.

mod arguments;
mod expand;

use proc_macro::TokenStream;

use expand::Attribute;

fn apply(attribute: Attribute, arguments: TokenStream, function: TokenStream) -> TokenStream {
    let expanded = expand::expand(attribute, arguments.into(), function.clone().into());
    // The function stays, so that its callers do not bury the one error under many.
    expanded
        .map_or_else(|error| [error.into_compile_error().into(), function].into_iter().collect(), Into::into)
}

/// Arguments: `cache` and `key`, and optionally `condition` and `unless`.
#[proc_macro_attribute]
pub fn cached(arguments: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Cached, arguments, function)
}

/// Arguments: `cache` and `key`, and optionally `condition` and `unless`.
#[proc_macro_attribute]
pub fn cache_put(arguments: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Put, arguments, function)
}

/// Arguments: `cache`, one of `key`, `keys` and `all`, and optionally `condition`.
#[proc_macro_attribute]
pub fn cache_evict(arguments: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Evict, arguments, function)
}
