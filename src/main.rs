//! The `stopsell` binary: the command line, with mimalloc as the global allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use mimalloc::MiMalloc;

/// mimalloc asks the kernel for huge pages, which saves most of the page faults and address lookups of a large log.
/// If an allocation fails, Rust would abort; this wrapper exits with status 2, like any other error.
struct ExitOnOomAllocator;

#[global_allocator]
static ALLOCATOR: ExitOnOomAllocator = ExitOnOomAllocator;

#[inline]
fn check_allocation(pointer: *mut u8) -> *mut u8 {
    if pointer.is_null() {
        let message = "error[log_too_large]: out of memory; a lower --max-memory reads the log in smaller passes";
        let _ = writeln!(std::io::stderr(), "{message}");
        std::process::exit(2);
    }
    pointer
}

// SAFETY: each method forwards its arguments to mimalloc's, which has the same contract, and returns its result.
unsafe impl GlobalAlloc for ExitOnOomAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check_allocation(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        check_allocation(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check_allocation(unsafe { MiMalloc.realloc(pointer, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

fn main() -> std::process::ExitCode {
    stopsell::cli::main(std::env::args_os()).into()
}
