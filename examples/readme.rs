//! Compiles the README's code as doctests.
#![cfg_attr(doctest, doc = include_str!("../README.md"))]
