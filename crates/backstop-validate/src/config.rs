backstop_core::config! {
    /// The settings of a [`ValidateLayer`](crate::ValidateLayer).
    pub struct ValidateConfig {
        /// The most bytes of a plain body to hold. A larger one passes unjudged, unless the rules
        /// [fail it](crate::Judge::oversized). Default: 64 MiB.
        max_response_body: usize = 64 << 20,
        /// The most bytes of a stream to hold before its first output. The response then commits,
        /// and judging goes on. Default: 1 MiB.
        max_preamble: usize = 1 << 20,
        /// The largest event. A larger one fails the stream, as do more bytes in a row with no
        /// output than both this and `max_preamble`. Default: 32 MiB.
        max_event: usize = 32 << 20,
        /// The most bytes of large responses, those over 64 KiB, that the layer and its clones hold
        /// at once. They count until the caller reads them, and one that does not fit fails.
        /// Default: 1 GiB.
        max_held: usize = 1 << 30,
    }
}
