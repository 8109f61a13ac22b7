//! Defers the signals that end the process until a report is complete, and removes temporary files first.

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::report::atomic_output::clean_up_and_exit;

/// What terminals, job schedulers and resource limits send.
const TERMINATING_SIGNALS: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU];

pub fn install_signal_handlers() {
    let Ok(mut signals) = Signals::new(TERMINATING_SIGNALS.into_iter().filter(|signal| !is_ignored(*signal))) else {
        return;
    };
    std::thread::spawn(move || {
        for signal in &mut signals {
            clean_up_and_exit(|| _ = emulate_default_handler(signal));
        }
    });
}

/// Whether the parent process made this one ignore `signal`, as `nohup` does. A handler would undo that.
#[expect(unsafe_code, reason = "no safe interface reads a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With a null new action, the call only writes to `action`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
