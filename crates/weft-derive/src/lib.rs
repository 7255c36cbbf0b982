//! `#[derive(Data)]`, which the `weft` crate exports.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input};

/// Lets a struct travel between ranks. All of its fields must be `Data`, and it may have any `repr`.
#[proc_macro_derive(Data)]
pub fn derive_data(input: TokenStream) -> TokenStream {
    let DeriveInput { ident: name, generics, data, .. } = parse_macro_input!(input);
    let refuse = |why| Error::new(name.span(), why).to_compile_error().into();
    let Data::Struct(data) = data else {
        return refuse("only a struct can be Data, since other ranks may fill it with any bits");
    };
    if !generics.params.is_empty() {
        return refuse("Data cannot be derived for a generic struct");
    }
    let members = data.fields.members();
    // Each field's type is inferred from the field itself. Another macro may rewrite the struct after this
    // one has seen it, so the pattern also proves that no field was added.
    let (all, each) = (data.fields.members(), data.fields.members());
    quote! {
        const _: () = ::core::assert!(::core::mem::size_of::<#name>() != 0, "an empty struct cannot be Data");

        unsafe impl ::weft::Data for #name {
            type Item = Self;
            const ITEMS: usize = 1;

            #[inline]
            fn layout() -> &'static ::weft::derived::Layout {
                static LAYOUT: ::std::sync::LazyLock<::weft::derived::Layout> = ::std::sync::LazyLock::new(|| {
                    let _ = |#name { #(#all: _),* }: #name| ();
                    ::weft::derived::structure::<#name>(&[#(
                        ::weft::derived::field(::core::mem::offset_of!(#name, #members), |item: #name| item.#each)
                    ),*])
                });
                &LAYOUT
            }
        }
    }
    .into()
}
