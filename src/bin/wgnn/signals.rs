//! Removes half-written files when a signal ends the command, and prints what it had finished.

use std::sync::{Mutex, OnceLock, PoisonError};

static SIGTERM_MESSAGE: OnceLock<&str> = OnceLock::new();

static UNFINISHED_OUTPUT: Mutex<String> = Mutex::new(String::new());

/// Sets what is written to standard output if a signal ends the command.
pub fn print_if_ended(text: String) {
    *UNFINISHED_OUTPUT.lock().unwrap_or_else(PoisonError::into_inner) = text;
}

/// Sets what is written to standard error if `SIGTERM` ends the command. The first message stays.
pub fn print_on_sigterm(message: &'static str) {
    SIGTERM_MESSAGE.get_or_init(|| message);
}

/// Must be called before any other thread starts, since threads inherit the signals that their parent blocks.
#[cfg(unix)]
pub fn clean_up_on_termination() {
    use std::io::Write;
    use std::mem::zeroed;
    use std::ptr::{null, null_mut};

    // SAFETY: zeros are valid for these plain C structures, and every pointer is to one that outlives its call.
    unsafe {
        let mut signals: libc::sigset_t = zeroed();
        libc::sigemptyset(&mut signals);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            let mut action: libc::sigaction = zeroed();
            // One that is ignored, as under `nohup`, stays so.
            if libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                libc::sigaddset(&mut signals, signal);
            }
        }
        let wait = move || {
            let mut signal = 0;
            while libc::sigwait(&signals, &mut signal) != 0 {}
            if let (libc::SIGTERM, Some(message)) = (signal, SIGTERM_MESSAGE.get()) {
                // Another thread may hold the lock of Rust's standard error.
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            }
            // The lock is kept, so the command cannot go on to print its whole output too.
            let unfinished = UNFINISHED_OUTPUT.lock().unwrap_or_else(PoisonError::into_inner);
            if !unfinished.is_empty() {
                let _ = writeln!(std::io::stdout(), "{unfinished}");
            }
            // The signal itself ends the process, so that the shell sees it.
            wgnn::unstable::remove_temporaries_and(|| {
                libc::signal(signal, libc::SIG_DFL);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
                libc::raise(signal);
            });
            // The first process of a container is not ended by a signal's default action.
            libc::_exit(128 + signal);
        };
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, null_mut());
        if std::thread::Builder::new().name("signals".to_owned()).spawn(wait).is_err() {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
        }
    }
}

#[cfg(not(unix))]
pub fn clean_up_on_termination() {}
