//! Converts each `ErrorKind` to its exception class in `stopsell/errors.py`, with the message and diagnostic code.

use std::fmt::Display;

use pyo3::exceptions::PyValueError;
use pyo3::import_exception;
use pyo3::prelude::*;
use stopsell::ErrorKind;

import_exception!(stopsell.errors, SettingsError);
import_exception!(stopsell.errors, LogError);
import_exception!(stopsell.errors, FileError);
import_exception!(stopsell.errors, StateError);
import_exception!(stopsell.errors, RequestError);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for stopsell::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let arguments = (error.to_string(), error.code().name());
            match error.kind() {
                ErrorKind::Settings | ErrorKind::Conflict => SettingsError::new_err(arguments),
                ErrorKind::Log => LogError::new_err(arguments),
                ErrorKind::Io => FileError::new_err(arguments),
                ErrorKind::State => StateError::new_err(arguments),
                _ => RequestError::new_err(arguments),
            }
        })
    }
}

pub fn to_value_error(cause: impl Display) -> PyErr {
    PyValueError::new_err(cause.to_string())
}
