#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc keeps freed memory for a second, and a burst of parking frees tens of MiB in that time.
const KEEP_FREED_MS: std::ffi::c_long = 100;

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread runs yet.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MS) };
    oncebox::main()
}
