//! The child process that is ClickHouse. It ends when its standard input closes, so it cannot outlive its parent.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, OsString, c_char, c_int, c_void},
    io,
    os::unix::{ffi::OsStringExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, bail, ensure};
use libloading::Library;
use nix::{
    sys::{prctl, signal::Signal},
    unistd::Pid,
};

use super::locate::is_library;

type QueryCmdline = unsafe extern "C" fn(c_int, *mut *mut c_char) -> *mut c_void;
type ResultError = unsafe extern "C" fn(*mut c_void) -> *const c_char;

/// Runs `clickhouse local` with these arguments, from a library or a binary.
pub fn run(program: &Path, arguments: Vec<OsString>) -> anyhow::Result<()> {
    prctl::set_name(c"faultline-store")?;
    std::thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        // All that was acknowledged is on disk, and ClickHouse's exit handlers can hang.
        nix::sys::signal::kill(Pid::this(), Signal::SIGKILL).ok();
    });
    if is_library(program) { run_library(program, arguments) } else { run_binary(program, arguments) }
}

fn run_binary(binary: &Path, arguments: Vec<OsString>) -> anyhow::Result<()> {
    let mut command = Command::new(binary);
    command.arg("local").args(arguments).stdin(Stdio::null());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    let status = command.status().with_context(|| format!("cannot run {}", binary.display()))?;
    ensure!(status.success(), "{} ended with {status}", binary.display());
    Ok(())
}

fn run_library(path: &Path, arguments: Vec<OsString>) -> anyhow::Result<()> {
    let arguments = [OsString::from("clickhouse")].into_iter().chain(arguments);
    let arguments = arguments.map(|argument| CString::new(argument.into_vec())).collect::<Result<Vec<_>, _>>()?;
    let count = c_int::try_from(arguments.len())?;
    let mut pointers: Vec<_> = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]).collect();
    // SAFETY: the types are those of chdb.h. The library and the arguments are leaked, so they outlive its threads,
    // and the error is a C string that lives as long as the result, which is never freed.
    unsafe {
        let library =
            Box::leak(Box::new(Library::new(path).with_context(|| format!("cannot load {}", path.display()))?));
        let result = library.get::<QueryCmdline>("chdb_query_cmdline")?(count, pointers.as_mut_ptr());
        ensure!(!result.is_null(), "the engine gave no result");
        let error = library.get::<ResultError>("chdb_result_error")?(result);
        if !error.is_null() {
            bail!("{}", CStr::from_ptr(error).to_string_lossy());
        }
    }
    Ok(())
}
