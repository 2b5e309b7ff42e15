//! Wraps a function's body in a call to `forebay::attributes`, where all the behaviour is.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ItemFn, Result, ReturnType};

use crate::arguments::Arguments;

#[derive(Clone, Copy)]
pub(crate) enum Attribute {
    Cached,
    Put,
    Evict,
}

pub(crate) fn expand(
    attribute: Attribute,
    arguments: TokenStream,
    function: TokenStream,
) -> Result<TokenStream> {
    let arguments = match attribute {
        Attribute::Cached => Arguments::parse("cached", &["cache", "key", "condition", "unless"], arguments),
        Attribute::Put => Arguments::parse("cache_put", &["cache", "key", "condition", "unless"], arguments),
        Attribute::Evict => {
            Arguments::parse("cache_evict", &["cache", "key", "keys", "all", "condition"], arguments)
        }
    }?;
    let mut function: ItemFn =
        syn::parse2(function).map_err(|_| arguments.error("goes on a function with a body"))?;
    if function.sig.asyncness.is_none() {
        return Err(arguments.error("needs an `async fn`, since a cache may have to wait for Redis"));
    }
    let ReturnType::Type(_, output) = &function.sig.output else {
        return Err(arguments.error("needs a function that returns a `Result`, since a cache can fail"));
    };

    let cache = arguments.required("cache", "self.products")?;
    let key = || arguments.required("key", "id");
    let unless = arguments.get("unless").map_or(quote!(|_| false), |unless| quote!(|result| #unless));
    // Keys are taken first, since the body may consume the arguments that they come from.
    let (start, finish) = match attribute {
        Attribute::Cached => (call("cached", cache, key()?), Some(unless)),
        Attribute::Put => (call("put", cache, key()?), Some(unless)),
        Attribute::Evict => (eviction(&arguments, cache)?, None),
    };
    let condition = arguments.get("condition").map_or(quote!(true), |condition| quote!(#condition));
    let (body, finish) = (&function.block, finish.into_iter());
    let wrapped = quote_spanned!(Span::mixed_site()=> {
        let step = bool::then(#condition, || #start);
        let body = async { let output: #output = #body; output };
        match step {
            ::core::option::Option::Some(step) => step.around(body #(, #finish)*).await,
            ::core::option::Option::None => body.await,
        }
    });
    function.block = syn::parse2(wrapped)?;
    Ok(quote!(#function))
}

fn call(step: &str, cache: &Expr, key: &Expr) -> TokenStream {
    let step = syn::Ident::new(step, key.span());
    quote!(::forebay::attributes::#step(&(#cache), &(#key)))
}

fn eviction(arguments: &Arguments, cache: &Expr) -> Result<TokenStream> {
    match (arguments.get("key"), arguments.get("keys"), arguments.get("all")) {
        (Some(key), None, None) => Ok(quote!(::forebay::attributes::evict(&(#cache), [&(#key)]))),
        (None, Some(keys), None) => Ok(quote!(::forebay::attributes::evict(&(#cache), (#keys).iter()))),
        (None, None, Some(_)) => Ok(quote!(::forebay::attributes::evict_all(&(#cache)))),
        _ => Err(arguments.error("needs exactly one of `key = id`, `keys = ids` and `all`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misuse_is_told_what_to_do() {
        let good = "async fn f(id: u64) -> Result<u8, E> { Ok(1) }";
        let cases = [
            (Attribute::Cached, "key = id", good, "#[cached] needs `cache`, such as `cache = self.products`"),
            (Attribute::Put, "cache = c", good, "#[cache_put] needs `key`, such as `key = id`"),
            (
                Attribute::Cached,
                "cache = c, ttl = 5",
                good,
                "takes only these arguments: cache, key, condition, unless",
            ),
            (Attribute::Cached, "cache = c, cache = d", good, "`cache` is given twice"),
            (Attribute::Evict, "cache = c, key = id, all", good, "needs exactly one of"),
            (Attribute::Evict, "cache = c, all", "fn f() -> Result<(), E> { Ok(()) }", "needs an `async fn`"),
            (Attribute::Evict, "cache = c, all", "async fn f() {}", "returns a `Result`"),
            (Attribute::Evict, "cache = c, all", "struct S;", "goes on a function"),
        ];
        for (attribute, arguments, function, message) in cases {
            let error = expand(attribute, arguments.parse().unwrap(), function.parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}
