//! The vocabulary that every Backstop layer shares.
