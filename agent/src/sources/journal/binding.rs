//! libsystemd's journal reader, loaded at run time so that the agent also starts where there is none.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr, slice,
    sync::OnceLock,
    time::Duration,
};

use libloading::Library;

const LIBRARY: &str = "libsystemd.so.0";
const LOCAL_ONLY: c_int = 1;

type Handle = *mut c_void;

/// `sd_id128_t`.
#[repr(C, align(8))]
#[derive(Default)]
struct Id([u8; 16]);

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: libsystemd has no initialiser with preconditions, the signatures are those of
            // sd-journal.h, and the pointers are kept beside the library that they point into.
            unsafe {
                let library = Library::new(LIBRARY)?;
                Ok(Api { $($name: *library.get(concat!("sd_journal_", stringify!($name)))?,)* _library: library })
            }
        }
    };
}

functions! {
    open(*mut Handle, c_int) -> c_int;
    open_directory(*mut Handle, *const c_char, c_int) -> c_int;
    close(Handle);
    get_fd(Handle) -> c_int;
    wait(Handle, u64) -> c_int;
    seek_head(Handle) -> c_int;
    seek_realtime_usec(Handle, u64) -> c_int;
    seek_cursor(Handle, *const c_char) -> c_int;
    next(Handle) -> c_int;
    get_cursor(Handle, *mut *mut c_char) -> c_int;
    get_realtime_usec(Handle, *mut u64) -> c_int;
    get_monotonic_usec(Handle, *mut u64, *mut Id) -> c_int;
    restart_data(Handle);
    enumerate_data(Handle, *mut *const u8, *mut usize) -> c_int;
}

/// The library, if the node has it.
pub fn api() -> Option<&'static Api> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    API.get_or_init(|| load().ok()).as_ref()
}

/// When an entry was written.
pub struct Stamp {
    pub realtime_micros: u64,
    pub monotonic_micros: u64,
    pub boot: u128,
}

/// An open journal. The raw handle keeps it on one thread, as the library demands.
pub struct Journal {
    api: &'static Api,
    handle: Handle,
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

impl Journal {
    /// Opens a folder of journal files, or the system's.
    pub fn open(api: &'static Api, folder: Option<&Path>) -> io::Result<Self> {
        let folder = folder.map(|folder| CString::new(folder.as_os_str().as_bytes())).transpose()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointers outlive the calls.
        checked(unsafe {
            match &folder {
                Some(folder) => (api.open_directory)(&mut handle, folder.as_ptr(), 0),
                None => (api.open)(&mut handle, LOCAL_ONLY),
            }
        })?;
        let journal = Self { api, handle };
        // SAFETY: the handle is open. This starts its inotify watches, which must precede any reading.
        checked(unsafe { (api.get_fd)(handle) })?;
        Ok(journal)
    }

    pub fn seek_head(&mut self) -> io::Result<()> {
        // SAFETY: the handle is open.
        checked(unsafe { (self.api.seek_head)(self.handle) }).map(drop)
    }

    pub fn seek_time(&mut self, realtime_micros: u64) -> io::Result<()> {
        // SAFETY: the handle is open.
        checked(unsafe { (self.api.seek_realtime_usec)(self.handle, realtime_micros) }).map(drop)
    }

    /// Moves to just before the entry, or before the nearest if it is gone.
    pub fn seek_cursor(&mut self, cursor: &str) -> io::Result<()> {
        let cursor = CString::new(cursor)?;
        // SAFETY: the handle is open, and the string outlives the call.
        checked(unsafe { (self.api.seek_cursor)(self.handle, cursor.as_ptr()) }).map(drop)
    }

    /// Moves to the next entry, if there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        // SAFETY: the handle is open.
        Ok(checked(unsafe { (self.api.next)(self.handle) })? > 0)
    }

    /// Waits for a change, and takes up new and rotated files.
    pub fn wait(&mut self, longest: Duration) -> io::Result<()> {
        // SAFETY: the handle is open.
        match checked(unsafe { (self.api.wait)(self.handle, longest.as_micros() as u64) }) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }

    pub fn cursor(&mut self) -> io::Result<String> {
        let mut cursor = ptr::null_mut();
        // SAFETY: on success the library has allocated a C string, which is the caller's to free.
        unsafe {
            checked((self.api.get_cursor)(self.handle, &mut cursor))?;
            let text = CStr::from_ptr(cursor).to_string_lossy().into_owned();
            nix::libc::free(cursor.cast());
            Ok(text)
        }
    }

    pub fn stamp(&mut self) -> io::Result<Stamp> {
        let (mut realtime_micros, mut monotonic_micros, mut boot) = (0, 0, Id::default());
        // SAFETY: the handle is open, and the pointers outlive the calls.
        unsafe {
            checked((self.api.get_realtime_usec)(self.handle, &mut realtime_micros))?;
            checked((self.api.get_monotonic_usec)(self.handle, &mut monotonic_micros, &mut boot))?;
        }
        Ok(Stamp { realtime_micros, monotonic_micros, boot: u128::from_be_bytes(boot.0) })
    }

    /// Visits each `NAME=value` of the entry. The library cuts a compressed value at about 64 KiB.
    pub fn fields(&mut self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let (mut data, mut length) = (ptr::null(), 0);
        // SAFETY: the data stays valid until the next call on the handle, which `visit` cannot make.
        unsafe {
            (self.api.restart_data)(self.handle);
            while checked((self.api.enumerate_data)(self.handle, &mut data, &mut length))? > 0 {
                visit(slice::from_raw_parts(data, length));
            }
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.api.close)(self.handle) }
    }
}
